//! How many requests a sampled span stands for.

/// A span is kept if its trace's 56 random bits are at least the threshold.
const THRESHOLD_DIGITS: usize = 14;
const RANDOM_VALUES: u64 = 1 << (4 * THRESHOLD_DIGITS);
/// The greatest weight. It keeps one span from filling a sketch's counts.
const WEIGHT_MAX: f64 = 1e6;

/// The rejection threshold in a W3C trace state such as `ot=th:c;rv:…,other=…`, or 0 if it has none.
pub fn threshold(trace_state: &str) -> u64 {
    let own = trace_state.split(',').find_map(|member| member.trim().strip_prefix("ot="));
    let digits = own.and_then(|own| own.split(';').find_map(|field| field.strip_prefix("th:")));
    let is_valid = |digits: &&str| {
        digits.len() <= THRESHOLD_DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let value = |digits: &str| {
        Some(u64::from_str_radix(digits, 16).ok()? << (4 * (THRESHOLD_DIGITS - digits.len())))
    };
    digits.filter(is_valid).and_then(value).unwrap_or(0)
}

pub fn weight(threshold: u64) -> f64 {
    (RANDOM_VALUES as f64 / RANDOM_VALUES.saturating_sub(threshold) as f64).min(WEIGHT_MAX)
}
