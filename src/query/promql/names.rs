//! OpenTelemetry's names and units, as Prometheus spells them by default.

use crate::model::{Metric, MetricKind};

/// A metric's name in PromQL, without the suffix of a histogram's or a summary's part.
pub fn metric_name(metric: &Metric) -> String {
    fn words(text: &str) -> impl Iterator<Item = &str> {
        let pieces = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != ':');
        pieces.filter(|word| !word.is_empty())
    }
    if metric.is_verbatim {
        return metric.name.clone();
    }
    let mut name = Vec::from_iter(words(&metric.name));
    let (main, per) = metric.unit.split_once('/').unwrap_or((&metric.unit, ""));
    let [main, per] =
        [main, per].map(|side| if side.contains(['{', '}']) { "" } else { side.trim() });
    let main = unit_name(main);
    if !name.contains(&main) {
        name.extend(words(main));
    }
    if words(per).next().is_some() {
        name.extend(["per"].into_iter().chain(words(period_name(per))));
    }
    let suffix = match metric.kind {
        MetricKind::Sum if metric.monotonic => Some("total"),
        MetricKind::Gauge if metric.unit == "1" => Some("ratio"),
        _ => None,
    };
    name.retain(|word| Some(*word) != suffix);
    name.extend(suffix);
    let name = name.join("_");
    if name.starts_with(|letter: char| letter.is_ascii_digit()) || name.is_empty() {
        format!("_{name}")
    } else {
        name
    }
}

pub fn unit_name(unit: &str) -> &str {
    const NAMES: [(&str, &str); 26] = [
        ("ns", "nanoseconds"),
        ("us", "microseconds"),
        ("ms", "milliseconds"),
        ("s", "seconds"),
        ("min", "minutes"),
        ("h", "hours"),
        ("d", "days"),
        ("By", "bytes"),
        ("KiBy", "kibibytes"),
        ("MiBy", "mebibytes"),
        ("GiBy", "gibibytes"),
        ("TiBy", "tibibytes"),
        ("KBy", "kilobytes"),
        ("MBy", "megabytes"),
        ("GBy", "gigabytes"),
        ("TBy", "terabytes"),
        ("m", "meters"),
        ("V", "volts"),
        ("A", "amperes"),
        ("J", "joules"),
        ("W", "watts"),
        ("g", "grams"),
        ("Cel", "celsius"),
        ("Hz", "hertz"),
        ("%", "percent"),
        ("1", ""),
    ];
    NAMES.iter().find(|(short, _)| *short == unit).map_or(unit, |(_, name)| name)
}

fn period_name(period: &str) -> &str {
    match period {
        "s" => "second",
        "m" => "minute",
        "h" => "hour",
        "d" => "day",
        "w" => "week",
        "mo" => "month",
        "y" => "year",
        other => other,
    }
}

/// Formats a bound, a quantile or a value for a label.
pub fn decimal(number: f64) -> String {
    match number {
        f64::INFINITY => "+Inf".into(),
        f64::NEG_INFINITY => "-Inf".into(),
        _ => number.to_string(),
    }
}
