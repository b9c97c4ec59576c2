//! Short ways to write the records of a case.

use std::rc::Rc;

use super::*;

/// 2024-03-09T00:00:00Z: a fixed past, so that no answer depends on when the suite runs.
pub const T0: u64 = 1_709_942_400 * SECOND;

pub trait IntoAny {
    fn into_any(self) -> AnyValue;
}

macro_rules! into_any {
    ($($source:ty => $convert:expr),+ $(,)?) => {$(
        impl IntoAny for $source {
            fn into_any(self) -> AnyValue {
                AnyValue { value: $convert(self).into() }
            }
        }
    )+};
}

into_any! {
    AnyValue => |any: AnyValue| any.value,
    &str => |text: &str| Any::StringValue(text.into()),
    String => Any::StringValue,
    bool => Any::BoolValue,
    i64 => Any::IntValue,
    f64 => Any::DoubleValue,
    Vec<u8> => Any::BytesValue,
    Vec<AnyValue> => |values| Any::ArrayValue(ArrayValue { values }),
    Vec<KeyValue> => |values| Any::KvlistValue(KeyValueList { values }),
}

pub fn any(value: impl IntoAny) -> AnyValue {
    value.into_any()
}

pub fn attr(key: &str, value: impl IntoAny) -> KeyValue {
    KeyValue { key: key.into(), value: Some(any(value)), key_strindex: 0 }
}

pub fn origin(attributes: Vec<KeyValue>) -> Rc<Origin> {
    let resource = Some(Resource { attributes, ..Default::default() });
    Rc::new(Origin { resource, ..Default::default() })
}

/// Records of the service `shop`.
pub fn records(items: impl IntoIterator<Item = impl Into<Item>>) -> Vec<Record> {
    records_from(&origin(vec![attr("service.name", "shop")]), items)
}

pub fn records_from(
    origin: &Rc<Origin>,
    items: impl IntoIterator<Item = impl Into<Item>>,
) -> Vec<Record> {
    items.into_iter().map(|item| Record { origin: origin.clone(), item: item.into() }).collect()
}

impl From<Span> for Item {
    fn from(span: Span) -> Self {
        Self::Span(span)
    }
}

impl From<LogRecord> for Item {
    fn from(log: LogRecord) -> Self {
        Self::Log(log)
    }
}

impl From<Metric> for Item {
    fn from(metric: Metric) -> Self {
        Self::Point(metric)
    }
}

/// The root of trace `number`, which starts that many seconds after [`T0`] and lasts 10 ms.
pub fn span(number: u64) -> Span {
    Span {
        trace_id: u128::from(number).to_be_bytes().into(),
        span_id: number.to_be_bytes().into(),
        name: "work".into(),
        start_time_unix_nano: T0 + number * SECOND,
        end_time_unix_nano: T0 + number * SECOND + 10 * MILLISECOND,
        ..Default::default()
    }
}

/// A log at [`T0`].
pub fn log(body: impl IntoAny) -> LogRecord {
    LogRecord { time_unix_nano: T0, body: Some(any(body)), ..Default::default() }
}

/// A point that many minutes after [`T0`].
pub fn number(minute: u64, value: f64) -> NumberDataPoint {
    let value = Some(Number::AsDouble(value));
    NumberDataPoint { time_unix_nano: T0 + minute * MINUTE, value, ..Default::default() }
}

pub fn metric(name: &str, data: Data) -> Metric {
    Metric { name: name.into(), data: Some(data), ..Default::default() }
}

pub fn gauge(name: &str, point: NumberDataPoint) -> Metric {
    metric(name, Data::Gauge(Gauge { data_points: vec![point] }))
}

pub fn counter(name: &str, aggregation_temporality: i32, point: NumberDataPoint) -> Metric {
    let data_points = vec![point];
    metric(name, Data::Sum(Sum { data_points, aggregation_temporality, is_monotonic: true }))
}

pub fn histogram(name: &str, aggregation_temporality: i32, point: HistogramDataPoint) -> Metric {
    metric(name, Data::Histogram(Histogram { data_points: vec![point], aggregation_temporality }))
}

pub fn exponential(name: &str, temporality: i32, point: ExponentialHistogramDataPoint) -> Metric {
    let data =
        ExponentialHistogram { data_points: vec![point], aggregation_temporality: temporality };
    metric(name, Data::ExponentialHistogram(data))
}

/// Three valid records of a signal, different for each `batch`.
pub fn sample(signal: Signal, batch: u64) -> Vec<Record> {
    let numbers = 3 * batch + 1..=3 * batch + 3;
    match signal {
        Signal::Traces => records(numbers.map(span)),
        Signal::Logs => records(numbers.map(|n| log(format!("line {n}")))),
        Signal::Metrics => records(numbers.map(|n| gauge("load", number(0, n as f64)))),
    }
}

/// Logs with bodies of about 200 bytes that start with `label` and a colon.
pub fn bulk_logs(label: &str, count: usize) -> Request {
    Request::of(&records((0..count).map(|line| log(format!("{label}: {line:0200}")))))
}

/// Logs of about that many bytes in all, which do not compress.
pub fn noise(random: &mut impl rand::Rng, bytes: usize) -> Vec<Record> {
    let one = |_| {
        let mut blob = vec![0; 12 << 10];
        random.fill_bytes(&mut blob);
        LogRecord { attributes: vec![attr("blob", blob)], ..log("noise") }
    };
    records((0..bytes.div_ceil(16 << 10)).map(one))
}
