//! Which spans are requests, which have failed, and how many each stands for.

use super::pattern;
use super::values::first_text;
use crate::otlp::*;

const GRPC_SERVER_ERRORS: [(&str, &str); 6] = [
    ("2", "UNKNOWN"),
    ("4", "DEADLINE_EXCEEDED"),
    ("12", "UNIMPLEMENTED"),
    ("13", "INTERNAL"),
    ("14", "UNAVAILABLE"),
    ("15", "DATA_LOSS"),
];

pub fn is_request(span: &Span) -> bool {
    let has_parent = !span.parent_span_id.is_empty();
    let has = |flag: SpanFlags| span.flags & flag as u32 != 0;
    let is_local = has(SpanFlags::ContextHasIsRemoteMask) && !has(SpanFlags::ContextIsRemoteMask);
    match span.kind() {
        SpanKind::Server => !(has_parent && is_local),
        SpanKind::Consumer => true,
        SpanKind::Internal | SpanKind::Unspecified => !has_parent,
        SpanKind::Client | SpanKind::Producer => false,
    }
}

pub fn has_failed(span: &Span) -> bool {
    let is_server_error = |key| {
        let code = first_text(&span.attributes, key).unwrap_or_default().to_uppercase();
        GRPC_SERVER_ERRORS.iter().any(|(number, name)| code == *number || code == *name)
    };
    match span.status.clone().unwrap_or_default().code() {
        StatusCode::Error => true,
        StatusCode::Ok => false,
        StatusCode::Unset => {
            http_status(span) >= Some(500)
                || is_server_error("rpc.grpc.status_code")
                || is_server_error("rpc.response.status_code")
        }
    }
}

pub fn http_status(span: &Span) -> Option<i64> {
    first_text(&span.attributes, "http.response.status_code")?.parse().ok()
}

pub fn duration(span: &Span) -> u64 {
    span.end_time_unix_nano.saturating_sub(span.start_time_unix_nano)
}

pub fn ran_during(span: &Span, range: &std::ops::Range<u64>) -> bool {
    let start = span.start_time_unix_nano;
    start < range.end && start + duration(span) >= range.start
}

/// The requests that a span stands for. A threshold is the share that is dropped, written as the
/// digits of a hexadecimal fraction.
pub fn weight(span: &Span) -> f64 {
    let threshold = pattern!("(?:^|,) *ot=(?:[^,]*;)?th:([0-9a-f]{1,14})(?:$|[;,])");
    let Some(found) = threshold.captures(&span.trace_state) else { return 1.0 };
    let whole = 16_u64.pow(found[1].len() as u32);
    let kept = whole - u64::from_str_radix(&found[1], 16).unwrap();
    (whole as f64 / kept as f64).min(1e6)
}
