//! Filters: the expressions that select a query's rows.
//!
//! A filter is evaluated in two steps. [`Filter::for_stream`] decides all that a stream can, once,
//! and leaves a [`RowFilter`] with the rest, which is usually nothing.

use std::fmt::Debug;
use std::sync::Arc;

use super::text::Needle;
use super::{
    Batch, Columns, Comparison, ExceptionFilter, Field, IndexHint, Record, Relation, RowCheck,
    RowFilter, Signal, Stream, TextTest, TimeRange, TraceId, Value,
};

#[derive(Clone, Debug)]
pub struct Selection {
    pub signal: Signal,
    pub range: TimeRange,
    pub filter: Filter,
}

#[derive(Clone, Debug)]
pub enum Filter {
    And(Vec<Filter>),
    Or(Vec<Filter>),
    Not(Box<Filter>),
    /// Holds if the comparison accepts one of the field's values, so never if the field has none.
    Compare(Field, Comparison),
    /// A custom predicate. No rollup serves it, nor an index unless it gives a hint, so add any comparison that it implies.
    Opaque(Arc<dyn Predicate>),
}

/// A condition on something that is no [`Field`], such as a label that LogQL parses from a line.
pub trait Predicate: Debug + Send + Sync {
    /// The answer for all of a stream's rows, or `None` if it depends on the row.
    fn on_stream(&self, stream: &Stream) -> Option<bool>;

    /// The columns that [`Self::on_row`] looks at.
    fn columns(&self) -> Columns {
        Columns::NONE
    }

    /// The answer for a row whose stream did not decide it.
    fn on_row(&self, _batch: &Batch, _row: usize) -> bool {
        false
    }

    /// Whether the answer may depend on more of a source than its service.
    fn reads_sources(&self) -> bool {
        true
    }

    /// What an index can look up to rule rows out.
    fn index_hint(&self) -> Option<IndexHint<'_>> {
        None
    }
}

impl Filter {
    pub const ANYTHING: Self = Self::And(Vec::new());
    pub const NOTHING: Self = Self::Or(Vec::new());

    /// Holds where a boolean field is true.
    pub fn is(field: Field) -> Self {
        Self::Compare(field, Comparison::Typed(Relation::Equal, Value::Bool(true)))
    }

    /// Holds where the field is shown as `text`.
    pub fn equals(field: Field, text: impl Into<String>) -> Self {
        Self::Compare(field, Comparison::Text(TextTest::Equal(text.into())))
    }

    pub fn at_least(field: Field, least: i64) -> Self {
        Self::Compare(field, Comparison::Typed(Relation::GreaterOrEqual, Value::Int(least)))
    }

    pub fn at_most(field: Field, most: i64) -> Self {
        Self::Compare(field, Comparison::Typed(Relation::LessOrEqual, Value::Int(most)))
    }

    pub fn service(name: String) -> Self {
        Self::equals(Field::Service, name)
    }

    pub fn endpoint(name: String) -> Self {
        Self::is(Field::IsEndpoint).and(Self::equals(Field::Name, name))
    }

    /// Holds for the spans that have this name, or are an endpoint of this name.
    pub fn span_name(name: String) -> Self {
        Self::Or(vec![Self::equals(Field::SpanName, &name), Self::endpoint(name)])
    }

    pub fn min_severity(least: u8) -> Self {
        Self::at_least(Field::Severity, least.into())
    }

    pub fn metrics(names: impl IntoIterator<Item = String>) -> Self {
        Self::Compare(Field::Name, Comparison::Text(TextTest::OneOf(names.into_iter().collect())))
    }

    pub fn body_contains(needle: Needle) -> Self {
        Self::Compare(Field::Body, Comparison::Text(TextTest::ContainsInAnyCase(needle)))
    }

    pub fn trace_ids(ids: &[TraceId]) -> Self {
        let ids = Arc::new(ids.iter().copied().collect());
        Self::Compare(Field::TraceId, Comparison::AmongTraceIds(ids))
    }

    pub fn opaque(predicate: impl Predicate + 'static) -> Self {
        Self::Opaque(Arc::new(predicate))
    }

    pub fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }

    pub fn and(self, other: impl Into<Option<Self>>) -> Self {
        match (self, other.into()) {
            (filter, None) => filter,
            (Self::And(mut filters), Some(other)) => {
                filters.push(other);
                Self::And(filters)
            }
            (filter, Some(other)) => Self::And(vec![filter, other]),
        }
    }

    /// The answer for every row that `record` may stand for, or `None` if more must be known.
    pub fn evaluate(&self, record: Record) -> Option<bool> {
        // One `decisive` answer settles a list, whatever else is unknown.
        let join = |filters: &[Self], decisive: bool| {
            let mut answer = Some(!decisive);
            for filter in filters {
                match filter.evaluate(record) {
                    Some(holds) if holds == decisive => return Some(decisive),
                    Some(_) => {}
                    None => answer = None,
                }
            }
            answer
        };
        match self {
            Self::And(filters) => join(filters, false),
            Self::Or(filters) => join(filters, true),
            Self::Not(filter) => filter.evaluate(record).map(|holds| !holds),
            // A stream has the keys of its rows' attributes, even where it lacks their values.
            Self::Compare(field, Comparison::Exists) if field.row_attribute().is_some() => {
                let (key, stream) = field.row_attribute().zip(record.stream)?;
                field
                    .any(record, &mut |_| true)
                    .or(key.is_gap_in(&stream.attributes.0).then_some(true))
            }
            Self::Compare(field, comparison) => field.any(record, &mut |it| comparison.accepts(it)),
            Self::Opaque(predicate) => predicate
                .on_stream(record.stream?)
                .or_else(|| record.row.map(|(batch, row)| predicate.on_row(batch, row))),
        }
    }

    /// The matching rows of a batch that has the filter's columns.
    pub fn rows_in(&self, batch: &Batch) -> impl Iterator<Item = usize> {
        let mut by_stream = Vec::from_iter(batch.streams.iter().map(|_| None));
        (0..batch.len()).filter(move |row| {
            let left = &mut by_stream[batch.stream[*row] as usize];
            let left = left.get_or_insert_with(|| self.for_stream(batch.stream_of(*row)));
            left.as_ref().is_some_and(|left| left.matches(batch, *row))
        })
    }

    /// Whether each row matches, in a batch that has the filter's columns.
    pub fn matches_in(&self, batch: &Batch) -> Vec<bool> {
        let mut matches = vec![false; batch.len()];
        self.rows_in(batch).for_each(|row| matches[row] = true);
        matches
    }

    /// The checks left for each of a stream's rows, or `None` if none of them can match.
    pub fn for_stream(&self, stream: &Stream) -> Option<RowFilter<'_>> {
        let check = match self {
            Self::And(filters) => {
                let mut checks = Vec::new();
                for filter in filters {
                    checks.extend(filter.for_stream(stream)?.0);
                }
                return Some(RowFilter(checks));
            }
            Self::Or(filters) => {
                let mut open = Vec::new();
                for left in filters.iter().filter_map(|filter| filter.for_stream(stream)) {
                    if left.is_trivial() {
                        return Some(left);
                    }
                    open.push(left);
                }
                if open.len() <= 1 {
                    return open.pop();
                }
                RowCheck::Or(open)
            }
            Self::Not(filter) => match filter.for_stream(stream) {
                None => return Some(RowFilter::default()),
                Some(left) if left.is_trivial() => return None,
                Some(left) => RowCheck::Not(left),
            },
            // A chart of metrics tests the name of every series in a partition, so this is hot.
            Self::Compare(Field::Name, Comparison::Text(test)) => {
                return test.passes(&stream.key.name).then(RowFilter::default);
            }
            Self::Compare(field, comparison) => match self.evaluate(Record::of_stream(stream)) {
                Some(holds) => return holds.then(RowFilter::default),
                None => RowCheck::of(field, comparison, stream),
            },
            Self::Opaque(predicate) => match predicate.on_stream(stream) {
                Some(holds) => return holds.then(RowFilter::default),
                None => RowCheck::Opaque(&**predicate),
            },
        };
        Some(RowFilter(vec![check]))
    }
}

impl Selection {
    /// The rows that the filter selects, and that have one of `exceptions`.
    pub fn of_exceptions(&self, exceptions: ExceptionFilter) -> Self {
        let (signal, range) = (self.signal, exceptions.row_times());
        Self { signal, range, filter: self.filter.clone().and(Filter::opaque(exceptions)) }
    }

    /// The selected spans that started before the range, and ran into it.
    pub fn running_at_start(&self) -> Self {
        let Self { signal, range, filter } = self.clone();
        let filter = filter.and(Filter::at_least(Field::End, range.from));
        Self { signal, range: TimeRange { from: 0, to: range.from }, filter }
    }
}
