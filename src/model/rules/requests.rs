//! Which spans are requests, which have failed, and what their endpoints are called.

use super::{masks, synonyms};
use crate::model::Descriptor;
use crate::model::attribute::List;

const ROUTE: &str = "http.route";
const METHOD: &str = "http.request.method";
pub const HTTP_STATUS: &str = "http.response.status_code";
pub const RPC_STATUSES: [&str; 2] = ["rpc.grpc.status_code", "rpc.response.status_code"];

const UNMATCHED: &str = "(unmatched)";
/// The longest path in an endpoint's name. Each distinct one is a stream.
const PATH_BYTES_MAX: usize = 200;

/// The gRPC codes that the semantic conventions count as a server's errors.
const RPC_ERRORS: [(&str, &str); 6] = [
    ("2", "unknown"),
    ("4", "deadline_exceeded"),
    ("12", "unimplemented"),
    ("13", "internal"),
    ("14", "unavailable"),
    ("15", "data_loss"),
];

/// The attributes that have few values and that these rules read. They are kept in the stream.
pub fn stream_keys() -> impl Iterator<Item = &'static str> {
    let keys = [ROUTE, METHOD, HTTP_STATUS].into_iter().chain(RPC_STATUSES);
    keys.flat_map(|key| synonyms::of(key).chain([key]))
}

pub fn is_request(Descriptor { span, flags, .. }: &Descriptor) -> bool {
    const SERVER: i32 = 2;
    const CLIENT: i32 = 3;
    const PRODUCER: i32 = 4;
    const CONSUMER: i32 = 5;
    const PARENT_IS_KNOWN: u32 = 0x100;
    const PARENT_IS_REMOTE: u32 = 0x200;
    match span.kind {
        SERVER => span.root || flags & (PARENT_IS_KNOWN | PARENT_IS_REMOTE) != PARENT_IS_KNOWN,
        CONSUMER => true,
        CLIENT | PRODUCER => false,
        _ => span.root,
    }
}

pub fn has_failed(descriptor: &Descriptor, attributes: List) -> bool {
    const OK: i32 = 1;
    const ERROR: i32 = 2;
    let is_rpc_error = |code: String| {
        RPC_ERRORS.iter().any(|(number, name)| code == *number || code.eq_ignore_ascii_case(name))
    };
    match descriptor.span.status {
        OK => false,
        ERROR => true,
        _ => {
            http_status(attributes) >= Some(500.0)
                || RPC_STATUSES.into_iter().filter_map(|key| attributes.text(key)).any(is_rpc_error)
        }
    }
}

fn http_status(attributes: List) -> Option<f64> {
    attributes.text(HTTP_STATUS)?.parse().ok()
}

/// How a request's endpoint is named.
pub enum Naming {
    Named(String),
    /// The endpoint is named by this method and [`path`], which a stream leaves to its rows.
    ByPath {
        method: String,
    },
}

pub fn naming(span_name: &str, attributes: List) -> Naming {
    const METHODS: [&str; 11] = [
        "GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH", "QUERY",
        "HTTP",
    ];
    let last_word = span_name.strip_prefix("HTTP ").unwrap_or(span_name);
    let method = attributes.text(METHOD);
    let is_bare = METHODS.contains(&last_word) || method.as_deref() == Some(last_word);
    let is_raw_path = span_name.contains('/')
        && !span_name.contains(['{', '<', '*'])
        && !span_name.contains("/:");
    // The last is how Gin's and Echo's instrumentation names such a span.
    let lacks_route = is_bare || is_raw_path || span_name.ends_with(" route not found");
    Naming::Named(match (attributes.text(ROUTE), method) {
        (Some(route), Some(method)) => format!("{method} {route}"),
        (Some(route), None) => route,
        _ if lacks_route && http_status(attributes) == Some(404.0) => UNMATCHED.into(),
        (None, method) if is_bare => {
            return Naming::ByPath { method: method.unwrap_or_else(|| last_word.into()) };
        }
        _ => masks::name(span_name),
    })
}

/// The path that a request was sent to, with its ids masked.
pub fn path(attributes: List) -> Option<String> {
    let of_url = |url: String| {
        let after_scheme = url.split_once("://").map_or(&*url, |(_, rest)| rest);
        let path = after_scheme.find(['/', '?', '#']).map(|start| &after_scheme[start..]);
        path.filter(|path| path.starts_with('/')).unwrap_or("/").to_owned()
    };
    let mut path = masks::name(
        &attributes.text("url.path").or_else(|| attributes.text("url.full").map(of_url))?,
    );
    path.truncate((0..=PATH_BYTES_MAX).rfind(|end| path.is_char_boundary(*end)).unwrap_or(0));
    Some(path)
}
