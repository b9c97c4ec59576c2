//! Aggregations: requests for counts, sums and sketches by group and time bucket.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::rules::severity;
use super::text::Needle;
use super::{
    Accumulator, Column, Columns, Exception, ExceptionFilter, Field, Filter, GroupKey, Nanos,
    Record, Selection, Stream, time,
};

#[derive(Clone, Debug)]
pub struct Aggregation {
    pub selection: Selection,
    pub measure: Measure,
    pub by: Vec<Field>,
    /// The field whose numbers [`Measure::Numbers`] measures.
    pub of: Option<Field>,
    pub outputs: Outputs,
    /// The width of a time bucket. Without one, every row falls in the bucket 0.
    pub step: Option<Nanos>,
    /// How long after each multiple of the step a bucket starts.
    pub phase: Nanos,
    /// If given, the only groups to keep apart. All others are pooled in the default group, whose
    /// `last_time` is only a bound, and whose `sum` may be rounded like that of all groups.
    pub apart: Option<HashSet<Group>>,
    /// If given, too many groups are no error: the lowest by this rank are pooled in the default
    /// group. The others may then lack some rows too, so ask again with them `apart`, which pools
    /// no more. It takes no step.
    pub top: Option<Rank>,
    /// If given, only so many groups are wanted: the highest by this rank, and among equals the first by
    /// their [texts](Group::texts). They are exact. A severity is the last of its range. It takes no step.
    pub leaders: Option<(usize, Rank)>,
    /// If given, groups by name are left out unless the name contains this text. Likewise, only
    /// the exceptions that mention it count.
    pub search: Option<Needle>,
    /// Whether each group's newest cell gets an example of its exception.
    pub examples: bool,
    /// If given, the engine fails with `TooLarge` at once rather than read over about this many rows.
    pub rows_max: Option<usize>,
    /// If given, the engine fails with `TooLarge` rather than hold over about this many cells.
    pub cells_max: Option<usize>,
}

/// The parts of each cell that the caller will read, beside its counts. Others may be left wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outputs {
    pub times: bool,
    pub sum: bool,
    pub percentiles: bool,
}

impl Outputs {
    pub const ALL: Self = Self { times: true, sum: true, percentiles: true };
    pub const COUNTS: Self = Self { times: false, sum: false, percentiles: false };
}

/// Orders groups: the greater comes first, and ties go by name.
pub type Rank = fn(&Accumulator) -> u64;

/// What an [`Accumulator`] keeps beside its count. A time that a measure does not call exact need
/// only bound those of the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// Only the count, with an exact last time.
    Count,
    /// Spans' errors and durations, with an exact last time.
    Durations,
    /// Counts the exceptions in spans or logs rather than the rows, with exact first and last
    /// times. The range and the buckets apply to the exceptions' own times.
    Exceptions,
    /// The values of the points that have one. Of distributions, only the count means anything.
    Values,
    /// The numbers that a field's first values are, or spell. Rows with none do not count.
    Numbers,
}

impl Measure {
    /// The columns that the measure reads.
    pub fn columns(self) -> Columns {
        Columns::of(match self {
            Self::Count | Self::Numbers => &[],
            Self::Durations => &[Column::Duration],
            Self::Exceptions => return Exception::columns(),
            Self::Values => &[Column::Value],
        })
    }
}

/// The values that some rows share for an aggregation's fields. What is not grouped by is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Group {
    pub key: GroupKey,
    /// The text of each field that has no other place here, in order.
    pub labels: Vec<String>,
    /// The exception's fingerprint.
    pub id: u64,
}

impl Field {
    /// Whether grouping by the field gives a group one of its [labels](Group::labels).
    pub fn is_label(&self) -> bool {
        use Field::*;
        !matches!(self, Service | Name | IsEndpoint | Severity | Fingerprint)
    }
}

impl Group {
    /// The text that the group has for each of the `fields` that it is by.
    pub fn texts(&self, fields: &[Field]) -> Vec<String> {
        let mut others = self.labels.iter();
        let text = |field: &Field| match field {
            Field::Service => self.key.service.to_string(),
            Field::Name => self.key.name.to_string(),
            Field::Severity => severity::range_name(self.key.severity).into(),
            _ => others.next().cloned().unwrap_or_default(),
        };
        fields.iter().map(text).collect()
    }

    /// The group for rows that a search leaves out. It never appears in an aggregate.
    pub fn unwanted() -> Self {
        Self { id: u64::MAX, ..Self::default() }
    }
}

/// A *cell* for each group and time bucket that has rows, by group and then by the bucket's start.
pub type Aggregate = BTreeMap<Group, BTreeMap<Nanos, Accumulator>>;

impl Aggregation {
    pub fn new(selection: Selection, measure: Measure) -> Self {
        let (by, step, phase, apart, top, search, examples, rows_max) = Default::default();
        let (of, outputs, leaders, cells_max) = (None, Outputs::ALL, None, None);
        Self {
            selection,
            measure,
            by,
            of,
            outputs,
            step,
            phase,
            apart,
            top,
            leaders,
            search,
            examples,
            rows_max,
            cells_max,
        }
    }

    pub fn for_outputs(self, outputs: Outputs) -> Self {
        Self { outputs, ..self }
    }

    /// Whether it asks for a top or for leaders.
    pub fn is_ranked(&self) -> bool {
        self.top.is_some() || self.leaders.is_some()
    }

    /// The fields that are grouped by, and then the one that is measured.
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.by.iter().chain(&self.of)
    }

    pub fn by(self, fields: impl Into<Vec<Field>>) -> Self {
        Self { by: fields.into(), ..self }
    }

    pub fn every(self, step: Nanos) -> Self {
        Self { step: Some(step), ..self }
    }

    #[inline]
    pub fn bucket_of(&self, time: Nanos) -> Nanos {
        self.step.map_or(0, |step| time::floor(time - self.phase, step) + self.phase)
    }

    /// The selection, narrowed to the rows that the measure applies to.
    pub fn measured_rows(&self) -> Selection {
        let measurable = match self.measure {
            Measure::Count | Measure::Durations | Measure::Numbers => None,
            Measure::Exceptions => return self.selection.of_exceptions(self.exceptions()),
            Measure::Values => Some(Filter::is(Field::IsRecorded)),
        };
        Selection { filter: self.selection.filter.clone().and(measurable), ..self.selection }
    }

    /// The exceptions that count.
    pub fn exceptions(&self) -> ExceptionFilter {
        let Selection { signal, range, .. } = self.selection;
        ExceptionFilter { text: self.search.clone(), ..ExceptionFilter::within(signal, range) }
    }

    /// The columns that the measure and the group fields are read from.
    pub fn columns(&self) -> Columns {
        self.fields().fold(self.measure.columns(), |all, field| all | field.columns())
    }

    /// The group of all of `stream`'s rows, where no field that is grouped by needs the row.
    pub fn group_of(&self, stream: &Stream) -> Group {
        self.group_of_record(Record::of_stream(stream), 0)
    }

    /// The group of a record, or of its exception with `fingerprint`.
    pub fn group_of_record(&self, record: Record, fingerprint: u64) -> Group {
        self.pooled(self.own_group_of(record, fingerprint))
    }

    /// `group` itself if it is kept apart, and otherwise the default group.
    pub fn pooled(&self, group: Group) -> Group {
        match &self.apart {
            Some(apart) if group.id != Group::unwanted().id && !apart.contains(&group) => {
                Group::default()
            }
            _ => group,
        }
    }

    /// A record's group before any pooling. Labels that need more of the record may be wrong.
    pub fn own_group_of(&self, record: Record, fingerprint: u64) -> Group {
        let (mut group, key) = (Group::default(), record.key);
        for field in &self.by {
            match field {
                Field::Service => group.key.service = key.service.clone(),
                Field::Name => {
                    if self.search.as_ref().is_some_and(|text| !text.is_in(&key.name)) {
                        return Group::unwanted();
                    }
                    group.key.name = key.name.clone();
                    group.key.endpoint = key.endpoint;
                    group.key.metric_kind = key.metric_kind;
                }
                Field::IsEndpoint => group.key.endpoint = key.endpoint,
                Field::Severity => group.key.severity = key.severity,
                Field::Fingerprint => group.id = fingerprint,
                _ => {
                    let first = field.values(record).into_iter().next().unwrap_or_default();
                    group.labels.push(first.to_text().into_owned());
                }
            }
        }
        group
    }
}
