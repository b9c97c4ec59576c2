//! Turns one of Prometheus's native histograms into an OTLP point.
//!
//! An exponential one keeps its schema as its scale. One with custom bounds becomes explicit.

use prost::Message;

use super::series::STALE;
use super::{FormatError, Result};
use crate::model::NO_RECORDED_VALUE;
use crate::otlp::output::Output;
use crate::otlp::schema::{
    buckets, exponential_histogram_data_point as exponential, histogram_data_point as explicit,
    metric,
};
use crate::otlp::wire::Tag;

const CUSTOM_SCHEMA: i32 = -53;
/// The most buckets from one side's first to its last. OTLP also lists the empty ones between.
const BUCKETS_MAX: usize = 40_000;
const MESSAGE_BYTES_MAX: usize = 1 << 20;
const TOO_WIDE: &str = "the histogram spans over 40000 buckets; lower its resolution";
const NOT_WHOLE: &str = "the histogram's counts are negative, or not whole numbers";
const MISFIT: &str = "the histogram's spans do not fit its counts";

type Checked<T> = std::result::Result<T, &'static str>;

/// The message of both versions of remote write. It has whole counts or floats, but not both.
#[derive(Message)]
struct Sent {
    #[prost(uint64, tag = "1")]
    count: u64,
    #[prost(double, tag = "2")]
    float_count: f64,
    #[prost(double, tag = "3")]
    sum: f64,
    #[prost(sint32, tag = "4")]
    schema: i32,
    #[prost(double, tag = "5")]
    zero_threshold: f64,
    #[prost(uint64, tag = "6")]
    zero_count: u64,
    #[prost(double, tag = "7")]
    float_zero_count: f64,
    #[prost(message, repeated, tag = "8")]
    negative_spans: Vec<Span>,
    #[prost(sint64, repeated, tag = "9")]
    negative_deltas: Vec<i64>,
    #[prost(double, repeated, tag = "10")]
    negative_counts: Vec<f64>,
    #[prost(message, repeated, tag = "11")]
    positive_spans: Vec<Span>,
    #[prost(sint64, repeated, tag = "12")]
    positive_deltas: Vec<i64>,
    #[prost(double, repeated, tag = "13")]
    positive_counts: Vec<f64>,
    #[prost(int64, tag = "15")]
    timestamp: i64,
    #[prost(double, repeated, tag = "16")]
    bounds: Vec<f64>,
}

/// Consecutive buckets, and how far they lie after the span before.
#[derive(Message)]
struct Span {
    #[prost(sint32, tag = "1")]
    offset: i32,
    #[prost(uint32, tag = "2")]
    length: u32,
}

#[derive(Default)]
pub struct Histogram {
    sent: Sent,
    count: u64,
    zero_count: u64,
    positive: Side,
    negative: Side,
}

/// Every bucket from the first that was sent to the last.
#[derive(Default)]
struct Side {
    first: i32,
    counts: Vec<u64>,
}

impl Histogram {
    /// Reads a message. The inner error says why only this histogram cannot be stored.
    pub fn read(message: &[u8]) -> Result<Checked<Self>> {
        if message.len() > MESSAGE_BYTES_MAX {
            return Ok(Err(TOO_WIDE));
        }
        Sent::decode(message).map(Self::of).map_err(|it| FormatError::Malformed(it.to_string()))
    }

    fn of(sent: Sent) -> Checked<Self> {
        if sent.sum.to_bits() == STALE.to_bits() {
            return Ok(Self { sent, ..Self::default() });
        }
        let mut positive =
            Side::of(&sent.positive_spans, &sent.positive_deltas, &sent.positive_counts)?;
        match sent.schema {
            CUSTOM_SCHEMA => positive.fill(sent.bounds.len() + 1)?,
            -4..=8 => {}
            _ => return Err("the histogram's schema is not -53, nor from -4 to 8"),
        }
        Ok(Self {
            count: sent.count.max(whole(sent.float_count)?),
            zero_count: sent.zero_count.max(whole(sent.float_zero_count)?),
            positive,
            negative: Side::of(&sent.negative_spans, &sent.negative_deltas, &sent.negative_counts)?,
            sent,
        })
    }

    pub fn millis(&self) -> i64 {
        self.sent.timestamp
    }

    /// The tags of its metric's data, and of its point's attributes.
    pub fn tags(&self) -> (Tag, Tag) {
        match self.sent.schema {
            CUSTOM_SCHEMA => (metric::HISTOGRAM, explicit::ATTRIBUTES),
            _ => (metric::EXPONENTIAL_HISTOGRAM, exponential::ATTRIBUTES),
        }
    }

    /// Writes the point's fields. Both kinds number their count, sum and flags alike.
    pub fn write(&self, point: &mut Output) {
        let Sent { sum, schema, zero_threshold, ref bounds, .. } = self.sent;
        if sum.to_bits() == STALE.to_bits() {
            return point.varint_field(explicit::FLAGS, NO_RECORDED_VALUE.into());
        }
        point.fixed64_field(explicit::COUNT, self.count);
        point.fixed64_field(explicit::SUM, sum.to_bits());
        if schema == CUSTOM_SCHEMA {
            point.message(explicit::BUCKET_COUNTS, |list| {
                self.positive.counts.iter().for_each(|count| list.fixed(count.to_le_bytes()));
            });
            return point.message(explicit::EXPLICIT_BOUNDS, |list| {
                bounds.iter().for_each(|bound| list.fixed(bound.to_le_bytes()));
            });
        }
        point.varint_field(exponential::SCALE, zigzag(schema));
        point.fixed64_field(exponential::ZERO_COUNT, self.zero_count);
        point.fixed64_field(exponential::ZERO_THRESHOLD, zero_threshold.to_bits());
        let sides =
            [(exponential::POSITIVE, &self.positive), (exponential::NEGATIVE, &self.negative)];
        for (tag, Side { first, counts }) in sides.into_iter().filter(|it| !it.1.counts.is_empty())
        {
            point.message(tag, |side| {
                // Prometheus's buckets end at their index, and OTLP's start there.
                side.varint_field(buckets::OFFSET, zigzag(first.saturating_sub(1)));
                side.message(buckets::BUCKET_COUNTS, |list| {
                    counts.iter().for_each(|count| list.varint(*count));
                });
            });
        }
    }
}

impl Side {
    fn of(spans: &[Span], deltas: &[i64], floats: &[f64]) -> Checked<Self> {
        let totals = deltas.iter().scan(0_i64, |total, delta| {
            *total = total.wrapping_add(*delta);
            Some(u64::try_from(*total).map_err(|_| NOT_WHOLE))
        });
        let mut sent = totals.chain(floats.iter().copied().map(whole));
        let (first, mut counts) = (spans.first().map_or(0, |first| first.offset), Vec::new());
        for (index, Span { offset, length }) in spans.iter().enumerate() {
            let gap = if index == 0 { 0 } else { usize::try_from(*offset).map_err(|_| MISFIT)? };
            if counts.len() as u64 + gap as u64 + u64::from(*length) > BUCKETS_MAX as u64 {
                return Err(TOO_WIDE);
            }
            counts.resize(counts.len() + gap, 0);
            for _ in 0..*length {
                counts.push(sent.next().ok_or(MISFIT)??);
            }
        }
        sent.next().map_or(Ok(Self { first, counts }), |_| Err(MISFIT))
    }

    /// Adds the empty buckets before and after, so that the counts are those of all `buckets`.
    fn fill(&mut self, buckets: usize) -> Checked<()> {
        let first = usize::try_from(self.first).ok().filter(|it| it + self.counts.len() <= buckets);
        self.counts.splice(..0, vec![0; first.ok_or(MISFIT)?]);
        self.counts.resize(buckets, 0);
        Ok(())
    }
}

fn whole(count: f64) -> Checked<u64> {
    (count as u64 as f64 == count).then_some(count as u64).ok_or(NOT_WHOLE)
}

fn zigzag(number: i32) -> u64 {
    ((number << 1) ^ (number >> 31)).cast_unsigned().into()
}
