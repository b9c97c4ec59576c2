//! What a log query does to each line.

use std::sync::Arc;

use super::formats;
use super::line_labels::{LineLabels, is_error};
use crate::model::{Batch, Relation, TextTest};
use crate::query::languages::{Matcher, duration};

#[derive(Debug, Default)]
pub struct Pipeline {
    pub matchers: Vec<Matcher>,
    /// The line filters. No stage changes the line, so their places among the stages do not matter.
    pub lines: Vec<LineFilter>,
    pub stages: Arc<[Stage]>,
}

#[derive(Clone, Debug)]
pub struct LineFilter {
    pub any_of: Vec<TextTest>,
    pub negated: bool,
}

#[derive(Clone, Debug)]
pub enum Stage {
    Json,
    Logfmt,
    Filter(LabelFilter),
    /// Drops each label that its matcher accepts.
    Drop(Vec<Matcher>),
    Keep(Vec<Matcher>),
}

#[derive(Clone, Debug)]
pub enum LabelFilter {
    Text(Matcher),
    Number { name: String, relation: Relation, operand: f64, unit: Unit },
    All(Vec<LabelFilter>),
    Any(Vec<LabelFilter>),
}

#[derive(Clone, Copy, Debug)]
pub enum Unit {
    None,
    Duration,
    Bytes,
}

/// A row's labels after `stages`, unless one of those refuses it.
pub fn run(stages: &[Stage], batch: &Batch, row: usize) -> Option<LineLabels> {
    apply(stages, LineLabels::of_row(batch, row), &batch.body_text(row))
}

/// The labels that `stages` make of a line's, unless one of them refuses it.
pub fn apply(stages: &[Stage], mut entry: LineLabels, line: &str) -> Option<LineLabels> {
    for stage in stages {
        match stage {
            Stage::Json => match formats::json(line) {
                Some(fields) => entry.add_parsed(fields),
                None => entry.fail("JSONParserErr", "the line is no JSON object"),
            },
            Stage::Logfmt => entry.add_parsed(formats::logfmt(line)),
            Stage::Filter(condition) => condition.holds(&mut entry).then_some(())?,
            Stage::Drop(matchers) | Stage::Keep(matchers) => {
                for labels in [&mut entry.stream, &mut entry.metadata, &mut entry.parsed] {
                    let is_named = |name: &str| {
                        matchers.iter().any(|it| it.name == name && it.accepts(labels.get(name)))
                    };
                    *labels = labels.only(|name| match stage {
                        Stage::Drop(_) => !is_named(name),
                        _ => is_named(name) || is_error(name),
                    });
                }
            }
        }
    }
    Some(entry)
}

impl Stage {
    /// Whether the stage may take a label other than an error from a line.
    pub fn removes_labels(&self) -> bool {
        match self {
            Self::Drop(matchers) => !matchers.iter().all(|matcher| is_error(&matcher.name)),
            _ => matches!(self, Self::Keep(_)),
        }
    }
}

impl LabelFilter {
    /// Whether a line passes. A value that is no number passes, and marks its line with an error.
    pub fn holds(&self, entry: &mut LineLabels) -> bool {
        match self {
            Self::Text(matcher) => matcher.accepts(entry.tested(&matcher.name)),
            Self::Number { name, .. } if entry.tested(name).is_empty() => false,
            Self::Number { name, relation, operand, unit } => match unit.read(entry.tested(name)) {
                Some(value) => relation.holds(&value, operand),
                None => {
                    entry.fail("LabelFilterErr", &format!("{name} is no number of that kind"));
                    true
                }
            },
            Self::All(all) => all.iter().all(|condition| condition.holds(entry)),
            Self::Any(any) => any.iter().any(|condition| condition.holds(entry)),
        }
    }

    /// The filter's single conditions, without the operators that join them.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::All(all) | Self::Any(all) => all.iter().flat_map(Self::leaves).collect(),
            leaf => vec![leaf],
        }
    }

    /// The names of the labels that the filter reads.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.leaves().into_iter().filter_map(|leaf| match leaf {
            Self::Text(Matcher { name, .. }) | Self::Number { name, .. } => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn can_fail(&self) -> bool {
        self.leaves().iter().any(|leaf| matches!(leaf, Self::Number { .. }))
    }

    /// The filter for a matcher. A trace's 64-bit id is shown padded, and is found either way.
    pub fn text(mut matcher: Matcher) -> Self {
        if let (TextTest::Equal(id), "trace_id") = (&matcher.test, &*matcher.name) {
            matcher.test = TextTest::OneOf([format!("0000000000000000{id}"), id.clone()].into());
        }
        Self::Text(matcher)
    }
}

impl Unit {
    pub const ALL: [Self; 3] = [Self::None, Self::Duration, Self::Bytes];

    pub fn read(self, text: &str) -> Option<f64> {
        match self {
            Self::None => text.parse().ok(),
            Self::Duration if text == "0" => Some(0.0),
            Self::Duration => match text.strip_prefix('-') {
                Some(text) => duration(text).map(|nanos| -nanos as f64),
                None => duration(text).map(|nanos| nanos as f64),
            },
            Self::Bytes => text.parse::<bytesize::ByteSize>().ok().map(|size| size.0 as f64),
        }
    }
}
