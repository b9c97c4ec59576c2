//! What a log query does to each line.

use std::sync::Arc;

use super::formats;
use super::line_labels::{ERROR, ERROR_DETAILS, LineLabels};
use crate::model::{Batch, TextTest};

use crate::query::languages::{Matcher, Operator, duration};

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
    Number { name: String, operator: Operator, operand: f64, unit: Unit },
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
    let mut entry = LineLabels::of_row(batch, row);
    for stage in stages {
        let mut add = |fields: formats::Fields| {
            fields.iter().for_each(|(name, it)| entry.add_parsed(name, it))
        };
        match stage {
            Stage::Json => match formats::json(&batch.body_text(row)) {
                Some(fields) => add(fields),
                None => entry.fail("JSONParserErr", "the line is no JSON object"),
            },
            Stage::Logfmt => add(formats::logfmt(&batch.body_text(row))),
            Stage::Filter(condition) => condition.holds(&mut entry).then_some(())?,
            Stage::Drop(matchers) | Stage::Keep(matchers) => {
                for labels in [&mut entry.stream, &mut entry.metadata, &mut entry.parsed] {
                    let is_named = |name: &str| {
                        matchers.iter().any(|it| it.name == name && it.accepts(labels.get(name)))
                    };
                    *labels = labels.only(|name| match stage {
                        Stage::Drop(_) => !is_named(name),
                        _ => is_named(name) || [ERROR, ERROR_DETAILS].contains(&name),
                    });
                }
            }
        }
    }
    Some(entry)
}

impl LabelFilter {
    /// Whether a line passes. A value that is no number passes, and marks its line with an error.
    pub fn holds(&self, entry: &mut LineLabels) -> bool {
        match self {
            Self::Text(Matcher { name, test: TextTest::Equal(id), negated })
                if name == "trace_id" =>
            {
                // A 64-bit id is shown padded.
                let own = entry.tested(name);
                (own == id || own.strip_prefix("0000000000000000") == Some(id)) != *negated
            }
            Self::Text(matcher) => matcher.accepts(entry.tested(&matcher.name)),
            Self::Number { name, .. } if entry.tested(name).is_empty() => false,
            Self::Number { name, operator, operand, unit } => match unit.read(entry.tested(name)) {
                Some(value) => operator.compare(&value, operand) == Some(true),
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
