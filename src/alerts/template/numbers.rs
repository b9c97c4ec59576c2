//! Numbers for people, spelt as by Prometheus's `humanize` functions.

use chrono::DateTime;

/// Spells a number as Go's `%.4g` does.
fn four_figures(value: f64) -> String {
    let scientific = format!("{value:.3e}");
    let Some((digits, exponent)) = scientific.split_once('e') else {
        return if value == f64::INFINITY {
            "+Inf".into()
        } else {
            scientific.replace("inf", "Inf")
        };
    };
    let shortest = |text: &str| text.parse().unwrap_or(value).to_string();
    match exponent.parse().unwrap_or(0) {
        -4..4 => shortest(&scientific),
        exponent => format!("{}e{exponent:+03}", shortest(digits)),
    }
}

/// Divides a number by `base` for as long as it is that large, and spells it with its prefix.
fn scaled_down(mut value: f64, base: f64, prefixes: [&str; 8]) -> String {
    let mut own = "";
    for prefix in prefixes {
        if value.is_finite() && value.abs() >= base {
            (value, own) = (value / base, prefix);
        }
    }
    four_figures(value) + own
}

pub fn metric(mut value: f64) -> String {
    let mut own = "";
    for prefix in ["m", "u", "n", "p", "f", "a", "z", "y"] {
        if value != 0.0 && value.abs() < 1.0 {
            (value, own) = (value * 1000.0, prefix);
        }
    }
    scaled_down(value, 1000.0, ["k", "M", "G", "T", "P", "E", "Z", "Y"]) + own
}

pub fn binary(value: f64) -> String {
    scaled_down(value, 1024.0, ["ki", "Mi", "Gi", "Ti", "Pi", "Ei", "Zi", "Yi"])
}

pub fn percentage(ratio: f64) -> String {
    four_figures(100.0 * ratio) + "%"
}

pub fn duration(seconds: f64) -> String {
    let (sign, whole) = (if seconds < 0.0 { "-" } else { "" }, seconds.abs() as u64);
    match [whole / 86_400, whole / 3600 % 24, whole / 60 % 60, whole % 60] {
        _ if !seconds.is_finite() => four_figures(seconds),
        [0, 0, 0, _] => metric(seconds) + "s",
        [0, 0, minutes, seconds] => format!("{sign}{minutes}m {seconds}s"),
        [0, hours, minutes, seconds] => format!("{sign}{hours}h {minutes}m {seconds}s"),
        [days, hours, minutes, seconds] => format!("{sign}{days}d {hours}h {minutes}m {seconds}s"),
    }
}

pub fn timestamp(unix_seconds: f64) -> String {
    match DateTime::from_timestamp_millis((unix_seconds * 1e3) as i64)
        .filter(|_| unix_seconds.is_finite())
    {
        Some(time) => {
            let exact = time.format("%Y-%m-%d %H:%M:%S%.3f").to_string();
            format!("{} +0000 UTC", exact.trim_end_matches('0').trim_end_matches('.'))
        }
        None => four_figures(unix_seconds),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_edges_are_spelt_as_go_does() {
        let values = [0.0, 1234567.0, 0.00012, -999.99, 1e30, f64::NAN, f64::NEG_INFINITY];
        assert_eq!(values.map(metric), ["0", "1.235M", "120u", "-1000", "1e+06Y", "NaN", "-Inf"]);
        assert_eq!(
            [0.0, 0.1, 61.0, -90061.5].map(duration),
            ["0s", "100ms", "1m 1s", "-1d 1h 1m 1s"]
        );
        assert_eq!([1e-7, 0.12345, 123.0].map(percentage), ["1e-05%", "12.35%", "1.23e+04%"]);
        assert_eq!(
            [60.0, 0.5].map(timestamp),
            ["1970-01-01 00:01:00 +0000 UTC", "1970-01-01 00:00:00.5 +0000 UTC"]
        );
    }
}
