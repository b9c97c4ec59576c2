//! The part of a filter that a stream leaves to its rows.

use std::hash::{Hash, Hasher};

use foldhash::HashSet;

use super::attribute::Gaps;
use super::comparison::Number;
use super::{
    Batch, Column, Columns, Comparison, Field, Locus, Nanos, Predicate, Relation, Stream, TextTest,
    TraceId, Value, searched,
};

/// Checks that must all pass.
#[derive(Debug, Default, Hash)]
pub struct RowFilter<'a>(pub Vec<RowCheck<'a>>);

/// One check on a row. Common comparisons have their own variants, which read a column directly.
#[derive(Debug)]
pub enum RowCheck<'a> {
    Or(Vec<RowFilter<'a>>),
    Not(RowFilter<'a>),
    Duration(Relation, Nanos),
    Body(&'a TextTest),
    Searched(&'a TextTest),
    TraceIds(&'a HashSet<TraceId>),
    At(Probe<'a>),
    Opaque(&'a dyn Predicate),
}

/// A comparison of the values that a field has at one locus.
#[derive(Debug)]
pub struct Probe<'a> {
    pub field: &'a Field,
    pub locus: Locus,
    pub comparison: &'a Comparison,
    /// A text that the row's attributes hold if it passes. Others then fail without parsing.
    required: &'a str,
}

impl<'a> RowCheck<'a> {
    /// The check for a comparison that `stream` has left undecided.
    pub(super) fn of(field: &'a Field, comparison: &'a Comparison, stream: &Stream) -> Self {
        let at = |locus, required| Self::At(Probe { field, locus, comparison, required });
        if let Some(key) = field.row_attribute() {
            let in_body = field.looks_in_bodies_of(stream).then(|| at(Locus::Body, ""));
            let own = |name: &str| at(Locus::Attribute(name.into()), required_text(comparison));
            return match (key.gaps_in(&stream.attributes.0), in_body) {
                (Gaps::Sole(name), None) => own(name),
                (Gaps::Sole(name), Some(in_body)) => {
                    Self::Or([own(name), in_body].map(|it| RowFilter(vec![it])).into())
                }
                (Gaps::None, Some(in_body)) => in_body,
                _ => at(Locus::Row, ""),
            };
        }
        match (field, comparison) {
            (Field::Duration, Comparison::Typed(relation, Value::Int(nanos))) => {
                Self::Duration(*relation, *nanos)
            }
            (Field::Body, Comparison::Text(test)) => Self::Body(test),
            (Field::Searched, Comparison::Text(test)) => Self::Searched(test),
            (Field::TraceId, Comparison::AmongTraceIds(ids)) => Self::TraceIds(ids),
            _ => at(field.locate(stream), ""),
        }
    }

    pub fn columns(&self) -> Columns {
        match self {
            Self::Or(filters) => filters.iter().fold(Columns::NONE, |all, it| all | it.columns()),
            Self::Not(filter) => filter.columns(),
            Self::Duration(..) => Columns::of(&[Column::Duration]),
            Self::Body(_) => Columns::of(&[Column::Body]),
            Self::Searched(_) => Field::Searched.columns(),
            Self::TraceIds(_) => Columns::of(&[Column::TraceId]),
            Self::At(Probe { field, locus, .. }) => field.columns_at(locus),
            Self::Opaque(predicate) => predicate.columns(),
        }
    }

    /// Whether the row passes. `batch` must have [`Self::columns`].
    #[inline]
    pub fn matches(&self, batch: &Batch, row: usize) -> bool {
        match self {
            Self::Or(filters) => filters.iter().any(|filter| filter.matches(batch, row)),
            Self::Not(filter) => !filter.matches(batch, row),
            Self::Duration(relation, nanos) => relation.holds(&batch.elapsed(row), nanos),
            Self::Body(test) => test.passes(&batch.body_text(row)),
            Self::Searched(test) => searched::any_in_row(batch, row, &mut |it| test.passes(it)),
            Self::TraceIds(ids) => ids.contains(&batch.trace_id[row]),
            Self::At(Probe { field, locus, comparison, required }) => {
                (required.is_empty() || batch.own_attributes(row).contains(required))
                    && field.any_at(locus, (batch, row), &mut |it| comparison.accepts(it))
            }
            Self::Opaque(predicate) => predicate.on_row(batch, row),
        }
    }
}

/// The start of the only text that `comparison` accepts, as far as it is stored as it is.
fn required_text(comparison: &Comparison) -> &str {
    // Numbers, lists and maps have several spellings, and escapes change a text's.
    let is_literal = |text: &&str| Number::parse(text).is_none() && !text.starts_with(['[', '{']);
    let text = comparison.sole_string().filter(is_literal).unwrap_or_default();
    &text[..text.find(|letter| matches!(letter, ..' ' | '"' | '\\')).unwrap_or(text.len())]
}

/// Hashes the addresses of the filter's parts, which tells apart what streams leave of one filter.
impl Hash for RowCheck<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        match self {
            Self::Or(filters) => filters.hash(state),
            Self::Not(filter) => filter.hash(state),
            Self::Duration(relation, nanos) => (*relation as u8, nanos).hash(state),
            Self::Body(test) | Self::Searched(test) => std::ptr::hash(*test, state),
            Self::TraceIds(ids) => std::ptr::hash(*ids, state),
            Self::At(probe) => (std::ptr::from_ref(probe.comparison), &probe.locus).hash(state),
            Self::Opaque(predicate) => std::ptr::from_ref(*predicate).addr().hash(state),
        }
    }
}

impl RowFilter<'_> {
    /// Whether every row passes.
    pub fn is_trivial(&self) -> bool {
        self.0.is_empty()
    }

    /// The columns that the checks read. They may be fewer than the whole filter's.
    pub fn columns(&self) -> Columns {
        self.0.iter().fold(Columns::NONE, |all, check| all | check.columns())
    }

    /// Whether the row passes. `batch` must have [`Self::columns`].
    #[inline]
    pub fn matches(&self, batch: &Batch, row: usize) -> bool {
        self.0.iter().all(|check| check.matches(batch, row))
    }
}
