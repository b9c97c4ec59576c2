//! The name of a request's endpoint.

use regex::Captures;

use super::requests::{http_status, is_request};
use super::values::first_text;
use super::{EMAIL, UUID, pattern};
use crate::otlp::Span;

/// `None` for a span that is no request.
pub fn endpoint_name(span: &Span) -> Option<String> {
    is_request(span).then(|| name(span))
}

fn name(span: &Span) -> String {
    let get = |key| first_text(&span.attributes, key);
    let (name, method) = (&span.name, get("http.request.method"));
    if let Some(route) = get("http.route") {
        return method.map_or(route.clone(), |method| format!("{method} {route}"));
    }
    let is_bare = pattern!("^(HTTP|(HTTP )?(GET|POST|PUT|DELETE))$").is_match(name);
    let is_raw_path = name.contains('/') && !pattern!("[{<*]|/:").is_match(name);
    if http_status(span) == Some(404) && (is_bare || is_raw_path) {
        return "(unmatched)".into();
    }
    let path_of = |url: String| pattern!("^https?://[^/]*").replace(&url, "").into_owned();
    match get("url.path").or(get("url.full").map(path_of)) {
        Some(path) if is_bare => {
            let last_word = name.rsplit(' ').next().unwrap();
            format!("{} {}", method.as_deref().unwrap_or(last_word), masked(&path))
        }
        _ => masked(name),
    }
}

fn masked(name: &str) -> String {
    let name = Vec::from_iter(name.split(' ').map(masked_path)).join(" ");
    let name = pattern!(UUID).replace_all(&name, "{id}");
    let run = |run: &Captures| if is_id(&run[0]) { "{id}".to_owned() } else { run[0].into() };
    pattern!("[A-Za-z0-9]+").replace_all(&name, run).into()
}

/// Leaves a word alone that is no path.
fn masked_path(word: &str) -> String {
    if !word.contains('/') {
        return word.into();
    }
    let segments = word.split(['?', '#']).next().unwrap().split('/');
    let id = pattern!(&format!("^([0-9]+|{EMAIL})$"));
    Vec::from_iter(segments.map(|it| if id.is_match(it) { "{id}" } else { it })).join("/")
}

fn is_id(run: &str) -> bool {
    let digits = run.chars().filter(char::is_ascii_digit).count();
    let is_hex = run.chars().all(|it| it.is_ascii_hexdigit());
    (digits == run.len() && digits >= 4)
        || (digits > 0 && (is_hex && run.len() >= 8 || run.len() >= 16))
}
