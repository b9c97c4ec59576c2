//! The in-memory types of telemetry and of queries on it.

mod accumulator;
mod aggregate;
pub mod attribute;
mod batch;
mod buckets;
mod budget;
mod comparison;
mod deadline;
pub mod details;
mod digest;
mod exception;
mod field;
mod filter;
mod ids;
pub mod json;
mod labels;
mod locus;
pub mod logfmt;
mod mask;
mod numbers;
mod phrase;
mod planner;
mod points;
mod recurring;
mod row_filter;
pub mod rules;
mod samples;
mod scan;
pub mod searched;
mod select;
mod series;
mod sharing;
mod signal;
mod sketch;
mod stream;
mod stream_table;
pub mod template;
pub mod text;
mod throws;
pub mod time;
pub mod value;

pub use accumulator::{Accumulator, Durations, Exceptions, MeasureState, Values};
pub use aggregate::{Aggregate, Aggregation, Group, Measure, Outputs, Rank};
pub use batch::{Batch, Column, Columns, Position, RequestHash, RowId};
pub use buckets::{BucketRun, Layout, Place, Shape};
pub use budget::{ByteBudget, Repeats, SHOWN_ROW_BYTES};
pub use comparison::{Comparison, Quantity, Relation, TextTest};
pub use deadline::{Deadline, Stopped};
pub use digest::{Dependencies, Digest};
pub use exception::{Exception, ExceptionFilter};
pub use field::{Field, FieldValue, Owner, Record, SPAN_KINDS, SPAN_STATUSES, TraceOutline};
pub use filter::{Filter, Predicate, Selection};
pub use ids::{SpanId, TraceId};
pub use labels::{Label, Labels, METRIC_NAME, label_name};
pub use locus::{Computation, Computed, Locus, Part, Stored};
pub use mask::Mask;
pub use numbers::Numbers;
pub use phrase::{Phrase, Phrases};
pub use planner::{IndexHint, Level};
pub use points::Points;
pub use recurring::RecurringMap;
pub use row_filter::{Probe, RowCheck, RowFilter};
pub use rules::fingerprint::Fingerprint;
pub use samples::{ABSENT, Parts, Samples, is_absent};
pub use scan::{Direction, Page, Scan};
pub use select::{Depth, Metric, Selected, SeriesFilter, SeriesSelection, SeriesVisitor};
pub use series::{Series, SeriesTable, SeriesTableBuilder};
pub use sharing::StreamReader;
pub use signal::{PerSignal, Signal};
pub use sketch::Sketch;
pub use stream::*;
pub use stream_table::{Factors, StreamPairs, StreamTable};
pub use text::Texts;
pub use throws::{SAMPLE_KEYS, ThrowCounter, Throws};
pub use time::{Nanos, TimeRange};
pub use value::{Attributes, Value};

/// Lets serde leave out what a reader assumes anyway.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
