//! Translates a pipeline to a storage filter that selects exactly its lines, using conditions that
//! indexes and rollups support wherever it can.

use super::label::{Label, Reading};
use super::line_labels::{self, ERROR, LEVEL, LEVELS, LineLabels, SERVICE, is_error};
use super::pipeline::{self, LabelFilter, LineFilter, Pipeline, Stage, Unit};
use crate::model::rules::verbatim;
use crate::model::{
    Batch, Columns, Comparison, Field, Filter, Owner, Predicate, Quantity, Relation, Selection,
    Signal, Stream, TextTest, TimeRange,
};
use crate::query::languages::Matcher;

/// Holds for the lines that no filter among some stages refuses.
#[derive(Debug)]
struct Stages(Vec<Stage>);

impl Pipeline {
    pub fn selection(&self, range: TimeRange) -> Selection {
        let mut filters = Vec::from_iter(self.matchers.iter().map(of_stream));
        filters.extend(self.lines.iter().map(of_line));
        for (index, stage) in self.stages.iter().enumerate() {
            let Stage::Filter(condition) = stage else { continue };
            let (filter, so_far) =
                (of_condition(condition, &self.stages[..index]), &self.stages[..=index]);
            let misread = any_of(&misreadings(so_far));
            filters.push(match condition.names().any(is_error) && !misread.leaves().is_empty() {
                false => filter,
                // Only the stages themselves can tell which error a line with a bad number has.
                true => Filter::Or(vec![
                    misread.clone().negated().and(filter),
                    misread.and(Filter::opaque(Stages(so_far.into()))),
                ]),
            });
        }
        Selection { signal: Signal::Logs, range, filter: Filter::And(filters) }
    }

    /// The stages from the first that may change a label.
    pub fn late_stages(&self) -> &[Stage] {
        let is_early = |stage: &&Stage| matches!(stage, Stage::Filter(it) if !it.can_fail());
        &self.stages[self.stages.iter().take_while(is_early).count()..]
    }

    /// Fields that are all empty for a line that leaves the pipeline with no error.
    pub fn signs_of_errors(&self) -> Vec<Field> {
        let drops_errors = |stage: &Stage| {
            let is_any_error =
                |it: &Matcher| it.name == ERROR && it.negated && it.test.sole_value() == Some("");
            matches!(stage, Stage::Drop(all) if all.iter().any(is_any_error))
        };
        let parses = self.stages.iter().any(|stage| matches!(stage, Stage::Json));
        let mut signs = misreadings(&self.stages);
        signs.extend(parses.then(|| Label::field(ERROR, &self.stages, Reading::Shown)));
        if self.stages.last().is_some_and(drops_errors) { Vec::new() } else { signs }
    }
}

/// A field for each comparison with a number, which is empty unless the label is no such number.
fn misreadings(stages: &[Stage]) -> Vec<Field> {
    let mut fields = Vec::new();
    for (index, stage) in stages.iter().enumerate() {
        let Stage::Filter(condition) = stage else { continue };
        fields.extend(condition.leaves().into_iter().filter_map(|leaf| match leaf {
            LabelFilter::Number { name, unit, .. } => {
                Some(Label::field(name, &stages[..index], Reading::Unreadable(*unit)))
            }
            _ => None,
        }));
    }
    fields
}

/// Holds where one of `fields` is not empty.
pub fn any_of(fields: &[Field]) -> Filter {
    Filter::Or(fields.iter().map(|field| Filter::equals(field.clone(), "").negated()).collect())
}

fn of_stream(matcher: &Matcher) -> Filter {
    if matcher.name == SERVICE {
        return matcher.on_field(Field::Service);
    }
    let on_resource = |key: &str| matcher.on_field(Field::attribute(Owner::Resource, key));
    let of_otlp = match line_labels::stream_key(&matcher.name) {
        Some(key) => on_resource(key),
        None if matcher.accepts("") => Filter::ANYTHING,
        None => Filter::NOTHING,
    };
    let is_verbatim =
        Filter::equals(Field::attribute(Owner::Scope, verbatim::KEY), verbatim::VALUE);
    let of_loki = is_verbatim.clone().and(on_resource(&matcher.name));
    Filter::Or(vec![is_verbatim.negated().and(of_otlp), of_loki])
}

/// Rules out each run of levels that the matcher refuses.
fn of_level(matcher: &Matcher) -> Filter {
    let bounds = LEVELS.iter().skip(1).map(|(_, least)| Some(*least)).chain([None]);
    let refused = LEVELS.iter().zip(bounds).filter(|((name, _), _)| !matcher.accepts(name));
    let outside = refused.map(|((_, least), next)| {
        let below_next = next.map(|next| Filter::min_severity(next).negated());
        Filter::min_severity(*least).and(below_next).negated()
    });
    let least = LEVELS.iter().find(|(name, _)| matcher.accepts(name)).map(|(_, least)| *least);
    Filter::And(outside.collect()).and(least.filter(|least| *least > 0).map(Filter::min_severity))
}

fn of_line(filter: &LineFilter) -> Filter {
    let of_test = |test: &TextTest| match test {
        TextTest::Contains(text) if text.is_empty() => Filter::ANYTHING,
        _ => Filter::Compare(Field::Body, Comparison::Text(test.clone())),
    };
    let any = match &filter.any_of[..] {
        [test] => of_test(test),
        tests => Filter::Or(tests.iter().map(of_test).collect()),
    };
    if filter.negated { any.negated() } else { any }
}

/// The filter for a condition that follows the stages `before`.
fn of_condition(condition: &LabelFilter, before: &[Stage]) -> Filter {
    let each = |all: &[LabelFilter]| all.iter().map(|it| of_condition(it, before)).collect();
    let test = |name, test| {
        Filter::Compare(Label::field(name, before, Reading::Tested), Comparison::Text(test))
    };
    let matcher = match condition {
        LabelFilter::All(all) => return Filter::And(each(all)),
        LabelFilter::Any(any) => return Filter::Or(each(any)),
        LabelFilter::Number { name, relation, operand, unit } => {
            let read: Option<fn(&str) -> Option<f64>> = match unit {
                Unit::None => None,
                Unit::Duration => Some(|text| Unit::Duration.read(text)),
                Unit::Bytes => Some(|text| Unit::Bytes.read(text)),
            };
            return test(
                name,
                TextTest::Quantity(Quantity { relation: *relation, operand: *operand, read }),
            );
        }
        LabelFilter::Text(matcher) => matcher,
    };
    let is_kept = !before.iter().any(Stage::removes_labels);
    let is_as_sent = before.iter().all(|stage| matches!(stage, Stage::Filter(_)));
    let hint = match (matcher.name.as_str(), matcher.required(), &matcher.test) {
        (SERVICE, ..) if is_kept => return of_stream(matcher),
        (LEVEL, ..) if is_kept => return of_level(matcher),
        _ if !is_as_sent || matcher.negated || matcher.accepts("") => None,
        ("trace_id", _, TextTest::OneOf(ids)) => {
            let ids = Vec::from_iter(ids.iter().filter_map(|id| id.parse().ok()));
            Some(Filter::trace_ids(&ids))
        }
        // An underscore may stand for any sign, or for a step into a map.
        (name, Some(value), _) if !name.contains('_') && !["flags", "key"].contains(&name) => {
            let field = Field::attribute(Owner::RecordAndResource, name);
            Comparison::untyped(Relation::Equal, value).map(|equal| Filter::Compare(field, equal))
        }
        _ => None,
    };
    let holds = test(&matcher.name, matcher.test.clone());
    Filter::ANYTHING.and(hint).and(if matcher.negated { holds.negated() } else { holds })
}

impl Predicate for Stages {
    fn on_stream(&self, _: &Stream) -> Option<bool> {
        None
    }

    fn columns(&self) -> Columns {
        LineLabels::columns()
    }

    fn on_row(&self, batch: &Batch, row: usize) -> bool {
        pipeline::run(&self.0, batch, row).is_some()
    }
}
