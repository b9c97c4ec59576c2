//! Decodes metrics and their data points.

use std::cell::OnceCell;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::values::Values;
use super::{Origin, Rejection, Request, Result, row_time};
use crate::model::details::{self, Buckets, Double, Exemplar, Hex, PointDetails};
use crate::model::{
    Descriptor, MetricDescriptor, MetricKind, NO_RECORDED_VALUE, NumberKind, Source,
};
use crate::otlp::DecodeError;
use crate::otlp::schema::{
    buckets, exemplar, exponential_histogram_data_point as exponential,
    histogram_data_point as explicit, metric, number_data_point as number, sum,
    summary_data_point as summary, value_at_quantile,
};
use crate::otlp::wire::{Fields, Tag};

/// What a metric's points have in common, as it lies on the wire.
#[derive(Default)]
struct Metric<'a> {
    message: &'a [u8],
    /// The metric's name, description and unit.
    texts: [&'a [u8]; 3],
    kind: MetricKind,
    temporality: i32,
    monotonic: bool,
    /// The hash of all that its descriptor is made from.
    hash: u128,
    /// The metric's `Gauge`, `Sum` or the like.
    data: &'a [u8],
    /// The descriptor, which only a new stream needs.
    descriptor: OnceCell<Result<Descriptor>>,
}

#[derive(Default)]
struct Point {
    time: u64,
    start_time: u64,
    flags: u32,
    value: f64,
    number: NumberKind,
    bounds: Vec<Double>,
    /// What only some points have. It is boxed, so that a plain number does not pay for it.
    details: Option<Box<PointDetails>>,
}

impl Request<'_> {
    pub(super) fn metric(
        &mut self,
        origin: &Origin,
        message: &[u8],
    ) -> std::result::Result<(), DecodeError> {
        let metric = self.metric_header(message)?;
        // All five kinds of metric use the same field numbers for their points and temporality.
        Fields(metric.data).each(sum::DATA_POINTS).try_for_each(|record| {
            self.record(origin, record?, |this, source, record| this.point(source, &metric, record))
        })
    }

    fn metric_header<'w>(
        &mut self,
        message: &'w [u8],
    ) -> std::result::Result<Metric<'w>, DecodeError> {
        let (mut header, mut fields) = (Metric { message, ..Metric::default() }, Fields(message));
        let Metric { texts: [name, description, unit], kind, data, .. } = &mut header;
        self.key.clear();
        while let Some(tag) = fields.tag()? {
            match tag {
                metric::NAME => *name = fields.bytes()?,
                metric::DESCRIPTION => *description = fields.bytes()?,
                metric::UNIT => *unit = fields.bytes()?,
                metric::METADATA => self.key_bytes(fields.bytes()?),
                metric::GAUGE => (*kind, *data) = (MetricKind::Gauge, fields.bytes()?),
                metric::SUM => (*kind, *data) = (MetricKind::Sum, fields.bytes()?),
                metric::HISTOGRAM => (*kind, *data) = (MetricKind::Histogram, fields.bytes()?),
                metric::EXPONENTIAL_HISTOGRAM => {
                    (*kind, *data) = (MetricKind::ExponentialHistogram, fields.bytes()?);
                }
                metric::SUMMARY => (*kind, *data) = (MetricKind::Summary, fields.bytes()?),
                _ => {
                    self.decoded.unknown_fields = true;
                    fields.skip(tag)?;
                }
            }
        }
        let timeless = matches!(header.kind, MetricKind::Gauge | MetricKind::Summary);
        let mut fields = Fields(if timeless { &[] } else { header.data });
        while let Some(tag) = fields.tag()? {
            match tag {
                sum::AGGREGATION_TEMPORALITY => header.temporality = fields.int32()?,
                sum::IS_MONOTONIC if header.kind == MetricKind::Sum => {
                    header.monotonic = fields.varint()? != 0;
                }
                _ => fields.skip(tag)?,
            }
        }
        for text in header.texts {
            let text = self.values.text(text);
            self.key_bytes(text.as_bytes());
        }
        self.key_numbers([header.kind as u32, header.temporality as u32, header.monotonic.into()]);
        Ok(Metric { hash: xxh3_128(&self.key), ..header })
    }

    #[inline]
    fn point(&mut self, source: &Arc<Source>, metric: &Metric, record: &[u8]) -> Result<()> {
        let mut point = Point::default();
        let attributes = match metric.kind {
            MetricKind::Gauge | MetricKind::Sum => {
                self.fields(record, number::ATTRIBUTES, &mut point, Point::number_field)?
            }
            MetricKind::Histogram => {
                self.fields(record, explicit::ATTRIBUTES, &mut point, Point::explicit_field)?
            }
            MetricKind::ExponentialHistogram => {
                self.fields(record, exponential::ATTRIBUTES, &mut point, Point::exponential_field)?
            }
            MetricKind::Summary => {
                self.fields(record, summary::ATTRIBUTES, &mut point, Point::summary_field)?
            }
        };
        point.validate(metric.kind)?;
        let time = row_time(point.time)?;
        let details = point.details.as_deref().map(details::to_stored).unwrap_or_default();
        self.check_size(details.len())?;

        self.key.extend(point.bounds.iter().flat_map(|bound| bound.0.to_le_bytes()));
        self.key_numbers([point.bounds.len() as u32, point.flags, point.number as u32]);
        self.key.extend_from_slice(&metric.hash.to_le_bytes());
        let stream = self.stream(source, (record, attributes), |_| {
            let mut descriptor = Descriptor { flags: point.flags, ..metric.describe()? };
            descriptor.metric.number = point.number;
            descriptor.metric.bounds.clone_from(&point.bounds);
            Ok(descriptor)
        })?;

        let batch = &mut self.decoded.batch;
        batch.time.push(time);
        batch.stream.push(stream);
        batch.start_time.push(point.start_time as i64);
        batch.value.push(point.value);
        batch.details.push(&details);
        Ok(())
    }

    /// Reads the fields that all points have, and hands the others to `field`. Gives `attributes`.
    #[inline(always)]
    fn fields(
        &mut self,
        record: &[u8],
        attributes: Tag,
        point: &mut Point,
        field: impl Fn(&mut Point, Tag, &mut Fields, &mut Values) -> Result<()>,
    ) -> Result<Tag> {
        let mut fields = Fields(record);
        while let Some(tag) = fields.tag()? {
            match tag {
                number::TIME_UNIX_NANO => point.time = fields.fixed64()?,
                number::START_TIME_UNIX_NANO => point.start_time = fields.fixed64()?,
                _ if tag == attributes => self.key_bytes(fields.bytes()?),
                _ => field(point, tag, &mut fields, &mut self.values)?,
            }
        }
        Ok(attributes)
    }
}

impl Metric<'_> {
    fn describe(&self) -> Result<Descriptor> {
        let describe = || {
            let (mut values, &Self { kind, temporality, monotonic, .. }) =
                (Values::default(), self);
            let [name, description, unit] = self.texts.map(|text| values.string(text));
            let metadata = values.attributes(Fields(self.message).each(metric::METADATA))?;
            let rest = MetricDescriptor { kind, temporality, monotonic, ..<_>::default() };
            let metric = MetricDescriptor { unit, description, metadata, ..rest };
            Ok(Descriptor { name, metric, ..Descriptor::default() })
        };
        self.descriptor.get_or_init(describe).clone()
    }
}

impl Point {
    fn details(&mut self) -> &mut PointDetails {
        self.details.get_or_insert_default()
    }

    #[inline]
    fn number_field(&mut self, tag: Tag, fields: &mut Fields, values: &mut Values) -> Result<()> {
        match tag {
            number::AS_DOUBLE => {
                (self.number, self.value) = (NumberKind::Double, fields.double()?);
                self.details.iter_mut().for_each(|details| details.exact_int = None);
            }
            number::AS_INT => {
                let int = fields.fixed64()? as i64;
                (self.number, self.value) = (NumberKind::Int, int as f64);
                let exact = Some(int).filter(|int| self.value as i128 != i128::from(*int));
                if exact.is_some() || self.details.is_some() {
                    self.details().exact_int = exact;
                }
            }
            number::FLAGS => self.flags = fields.uint32()?,
            number::EXEMPLARS => self.exemplar(fields.bytes()?, values)?,
            _ => fields.skip(tag)?,
        }
        Ok(())
    }

    fn explicit_field(&mut self, tag: Tag, fields: &mut Fields, values: &mut Values) -> Result<()> {
        match tag {
            explicit::COUNT => self.count(fields.fixed64()?),
            explicit::SUM => self.details().sum = Some(Double(fields.double()?)),
            explicit::MIN => self.details().min = Some(Double(fields.double()?)),
            explicit::MAX => self.details().max = Some(Double(fields.double()?)),
            explicit::BUCKET_COUNTS | explicit::BUCKET_COUNTS_UNPACKED => {
                list(tag, fields, values, &mut self.details().counts, Fields::fixed64)?;
            }
            explicit::EXPLICIT_BOUNDS | explicit::EXPLICIT_BOUNDS_UNPACKED => {
                list(tag, fields, values, &mut self.bounds, |fields| fields.double().map(Double))?;
            }
            explicit::FLAGS => self.flags = fields.uint32()?,
            explicit::EXEMPLARS => self.exemplar(fields.bytes()?, values)?,
            _ => fields.skip(tag)?,
        }
        Ok(())
    }

    fn exponential_field(
        &mut self,
        tag: Tag,
        fields: &mut Fields,
        values: &mut Values,
    ) -> Result<()> {
        match tag {
            exponential::COUNT => self.count(fields.fixed64()?),
            exponential::SUM => self.details().sum = Some(Double(fields.double()?)),
            exponential::MIN => self.details().min = Some(Double(fields.double()?)),
            exponential::MAX => self.details().max = Some(Double(fields.double()?)),
            exponential::SCALE => self.details().scale = fields.sint32()?,
            exponential::ZERO_COUNT => self.details().zero_count = fields.fixed64()?,
            exponential::ZERO_THRESHOLD => self.details().zero_threshold = Double(fields.double()?),
            exponential::POSITIVE => side(fields.bytes()?, values, &mut self.details().positive)?,
            exponential::NEGATIVE => side(fields.bytes()?, values, &mut self.details().negative)?,
            exponential::FLAGS => self.flags = fields.uint32()?,
            exponential::EXEMPLARS => self.exemplar(fields.bytes()?, values)?,
            _ => fields.skip(tag)?,
        }
        Ok(())
    }

    fn summary_field(&mut self, tag: Tag, fields: &mut Fields, values: &mut Values) -> Result<()> {
        match tag {
            summary::COUNT => self.count(fields.fixed64()?),
            summary::SUM => self.details().sum = Some(Double(fields.double()?)),
            summary::QUANTILE_VALUES => {
                values.count_item()?;
                self.details().quantiles.push(quantile(fields.bytes()?)?);
            }
            summary::FLAGS => self.flags = fields.uint32()?,
            _ => fields.skip(tag)?,
        }
        Ok(())
    }

    fn count(&mut self, count: u64) {
        self.value = count as f64;
        self.details().exact_count = (self.value as u128 != u128::from(count)).then_some(count);
    }

    fn exemplar(&mut self, message: &[u8], values: &mut Values) -> Result<()> {
        values.count_item()?;
        let mut fields = Fields(message);
        let attributes = values.attributes(fields.each(exemplar::FILTERED_ATTRIBUTES))?;
        let mut new = Exemplar { attributes, ..Exemplar::default() };
        while let Some(tag) = fields.tag()? {
            match tag {
                exemplar::TIME_UNIX_NANO => new.time = fields.fixed64()?,
                exemplar::AS_DOUBLE => {
                    (new.int, new.double) = (None, Some(Double(fields.double()?)))
                }
                exemplar::AS_INT => (new.int, new.double) = (Some(fields.fixed64()? as i64), None),
                exemplar::TRACE_ID => new.trace_id = Hex(fields.bytes()?.to_vec()),
                exemplar::SPAN_ID => new.span_id = Hex(fields.bytes()?.to_vec()),
                _ => fields.skip(tag)?,
            }
        }
        self.details().exemplars.push(new);
        Ok(())
    }

    #[inline]
    fn validate(&self, kind: MetricKind) -> Result<()> {
        let valueless = !kind.is_distribution() && self.number == NumberKind::Absent;
        let buckets = self.details.as_ref().map_or(0, |details| details.counts.len());
        let increasing = self.bounds.is_sorted_by(|a, b| a.0 < b.0)
            && self.bounds.first().is_none_or(|bound| !bound.0.is_nan());
        let reason = if self.time == 0 {
            "the point has no time"
        } else if self.flags & NO_RECORDED_VALUE != 0 {
            // The point's other contents are not read.
            return Ok(());
        } else if valueless {
            "the point has no value"
        } else if buckets != self.bounds.len() + 1 && (buckets, self.bounds.len()) != (0, 0) {
            "a histogram needs one more bucket count than it has bounds"
        } else if !increasing {
            "a histogram's bounds must increase"
        } else {
            return Ok(());
        };
        Err(Rejection::Record(reason))
    }
}

/// Reads one occurrence of a repeated number, which is a packed list or a single one.
fn list<'w, T>(
    tag: Tag,
    fields: &mut Fields<'w>,
    values: &mut Values,
    into: &mut Vec<T>,
    read: impl Fn(&mut Fields<'w>) -> std::result::Result<T, DecodeError>,
) -> Result<()> {
    let mut elements = Fields(fields.value(tag)?);
    while !elements.0.is_empty() {
        values.count_item()?;
        into.push(read(&mut elements)?);
    }
    Ok(())
}

fn side(message: &[u8], values: &mut Values, side: &mut Option<Buckets>) -> Result<()> {
    let side = side.get_or_insert_default();
    let mut fields = Fields(message);
    while let Some(tag) = fields.tag()? {
        match tag {
            buckets::OFFSET => side.offset = fields.sint32()?,
            buckets::BUCKET_COUNTS | buckets::BUCKET_COUNTS_UNPACKED => {
                list(tag, &mut fields, values, &mut side.counts, Fields::varint)?;
            }
            _ => fields.skip(tag)?,
        }
    }
    Ok(())
}

fn quantile(message: &[u8]) -> Result<(Double, Double)> {
    let (mut quantile, mut value) = Default::default();
    let mut fields = Fields(message);
    while let Some(tag) = fields.tag()? {
        match tag {
            value_at_quantile::QUANTILE => quantile = Double(fields.double()?),
            value_at_quantile::VALUE => value = Double(fields.double()?),
            _ => fields.skip(tag)?,
        }
    }
    Ok((quantile, value))
}
