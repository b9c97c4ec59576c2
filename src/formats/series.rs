//! Writes Prometheus's series as OTLP metrics.
//!
//! `job` and `instance` become the resource's service and its instance, and every other label an
//! attribute of the points. Series that follow each other share their resource and their metric.

use super::labels::LABELS_MAX;
use super::native::Histogram;
use super::{Metered, Reserve, Result, Transcoded, write_verbatim_scope};
use crate::model::rules::verbatim;
use crate::model::time::MILLISECOND;
use crate::model::{NO_RECORDED_VALUE, SERVICE_KEY};
use crate::otlp::output::{Open, Output};
use crate::otlp::schema::{
    export_metrics_service_request as request, metric, number_data_point as number, resource,
    resource_metrics, scope_metrics, sum,
};
use crate::otlp::wire::Tag;

/// The NaN by which Prometheus marks the end of a series.
pub const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);
const CUMULATIVE: u64 = 2;
/// The ends of counters' names, and of the counters that make up a classic histogram or a summary.
const COUNTER_SUFFIXES: [&[u8]; 4] = [b"_total", b"_bucket", b"_count", b"_sum"];

pub type Label<'a> = (&'a [u8], &'a [u8]);

/// What a sender says of a metric.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Metadata<'a> {
    /// Whether it is a counter. Its name decides if this is not known.
    pub is_counter: Option<bool>,
    pub help: &'a [u8],
    pub unit: &'a [u8],
}

pub struct Series<'a> {
    name: &'a [u8],
    /// The series' `job` and `instance`.
    target: [&'a [u8]; 2],
    labels: &'a [Label<'a>],
    label_bytes: usize,
    metadata: Metadata<'a>,
}

pub struct SeriesWriter<'a> {
    output: Metered<'a>,
    /// The messages that are open: a resource and its scope, and a metric and its data.
    resource: Option<[Open; 2]>,
    metric: Option<[Open; 2]>,
    target: [Vec<u8>; 2],
    name: Vec<u8>,
    data: Tag,
    result: Transcoded,
}

impl<'a> Series<'a> {
    /// Describes a series, or says why it cannot be stored.
    pub fn new(
        labels: &'a [Label<'a>],
        metadata: Metadata<'a>,
    ) -> std::result::Result<Self, &'static str> {
        let mut series = Self { name: b"", target: [b""; 2], labels, label_bytes: 0, metadata };
        for (name, value) in labels {
            match *name {
                b"__name__" => series.name = value,
                b"job" => series.target[0] = value,
                b"instance" => series.target[1] = value,
                _ => series.label_bytes += name.len() + value.len(),
            }
        }
        match series.name {
            _ if labels.len() > LABELS_MAX => Err("the series has over 256 labels"),
            b"" => Err("the series has no __name__"),
            _ => Ok(series),
        }
    }

    fn is_counter(&self) -> bool {
        let by_name = || COUNTER_SUFFIXES.iter().any(|suffix| self.name.ends_with(suffix));
        self.metadata.is_counter.unwrap_or_else(by_name)
    }
}

impl<'a> SeriesWriter<'a> {
    pub fn new(reserve: Reserve<'a>) -> Self {
        let (resource, metric, target, name, data, result) = Default::default();
        Self { output: Metered::new(reserve), resource, metric, target, name, data, result }
    }

    pub fn reject(&mut self, reason: &'static str, count: u64) {
        *self.result.rejected.entry(reason).or_default() += count;
    }

    #[inline]
    pub fn sample(&mut self, series: &Series, millis: i64, value: f64) -> Result<()> {
        let data = if series.is_counter() { metric::SUM } else { metric::GAUGE };
        self.point(series, (data, number::ATTRIBUTES), millis, |point| {
            match value.to_bits() == STALE.to_bits() {
                true => point.varint_field(number::FLAGS, NO_RECORDED_VALUE.into()),
                false => point.fixed64_field(number::AS_DOUBLE, value.to_bits()),
            }
        })
    }

    pub fn histogram(&mut self, series: &Series, message: &[u8]) -> Result<()> {
        match Histogram::read(message)? {
            Ok(histogram) => {
                self.result.histograms += 1;
                self.point(series, histogram.tags(), histogram.millis(), |it| histogram.write(it))
            }
            Err(reason) => {
                self.reject(reason, 1);
                Ok(())
            }
        }
    }

    #[inline]
    fn point(
        &mut self,
        series: &Series,
        (data, attributes): (Tag, Tag),
        millis: i64,
        write: impl FnOnce(&mut Output),
    ) -> Result<()> {
        let Ok(millis @ 1..) = u64::try_from(millis) else {
            self.reject("the sample's time is not after 1970", 1);
            return Ok(());
        };
        self.output.account(series.label_bytes)?;
        self.enter(series, data);
        self.output.out.message(sum::DATA_POINTS, |point| {
            for (name, value) in series.labels {
                if !matches!(*name, b"__name__" | b"job" | b"instance") && !value.is_empty() {
                    point.text_pair(attributes, name, value);
                }
            }
            point.fixed64_field(number::TIME_UNIX_NANO, millis.saturating_mul(MILLISECOND as u64));
            write(point);
        });
        Ok(())
    }

    /// Opens the series' resource and metric, unless the last point had the same.
    #[inline]
    fn enter(&mut self, series: &Series, data: Tag) {
        if self.resource.is_none() || self.target != series.target {
            self.close_all();
            self.open_resource(series.target);
        }
        if self.metric.is_some() && (self.data, &self.name[..]) == (data, series.name) {
            return;
        }
        let (out, Metadata { help, unit, .. }) = (&mut self.output.out, series.metadata);
        close(out, &mut self.metric);
        let open = out.open_field(scope_metrics::METRICS);
        let texts =
            [(metric::NAME, series.name), (metric::DESCRIPTION, help), (metric::UNIT, unit)];
        texts
            .into_iter()
            .filter(|it| !it.1.is_empty())
            .for_each(|(tag, text)| out.field(tag, text));
        out.text_pair(metric::METADATA, verbatim::KEY.as_bytes(), verbatim::VALUE.as_bytes());
        self.metric = Some([out.open_field(data), open]);
        if data != metric::GAUGE {
            out.varint_field(sum::AGGREGATION_TEMPORALITY, CUMULATIVE);
        }
        if data == metric::SUM {
            out.varint_field(sum::IS_MONOTONIC, 1);
        }
        series.name.clone_into(&mut self.name);
        self.data = data;
    }

    fn open_resource(&mut self, target: [&[u8]; 2]) {
        let out = &mut self.output.out;
        let open = out.open_field(request::RESOURCE_METRICS);
        out.message(resource_metrics::RESOURCE, |out| {
            let pairs = [SERVICE_KEY, "service.instance.id"].into_iter().zip(target);
            for (key, value) in pairs.filter(|(_, value)| !value.is_empty()) {
                out.text_pair(resource::ATTRIBUTES, key.as_bytes(), value);
            }
        });
        self.resource = Some([out.open_field(resource_metrics::SCOPE_METRICS), open]);
        write_verbatim_scope(out);
        target.iter().zip(&mut self.target).for_each(|(new, old)| (*new).clone_into(old));
    }

    fn close_all(&mut self) {
        close(&mut self.output.out, &mut self.metric);
        close(&mut self.output.out, &mut self.resource);
    }

    pub fn finish(mut self) -> Transcoded {
        self.close_all();
        Transcoded { protobuf: self.output.out.finish(), ..self.result }
    }
}

/// Closes messages, the inner one first.
fn close(out: &mut Output, open: &mut Option<[Open; 2]>) {
    open.take().into_iter().flatten().for_each(|open| out.close(open));
}
