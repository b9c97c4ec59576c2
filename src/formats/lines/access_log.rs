//! Reads a line of an access log, in the common or combined format of nginx and Apache.

use std::sync::LazyLock;

use chrono::DateTime;
use regex::Regex;

use super::entry::Entry;

static LINE: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = r#""((?:[^"\\]|\\.)*)""#;
    // A virtual host may come first.
    let start = r"^(?:[^ ]+:[0-9]+ )??([^ ]+) [^ ]+ ([^ ]+) \[([^\]]{26})\]";
    let pattern = format!(r"{start} {quoted} ([0-9]{{3}}) ([0-9]+|-)(?: {quoted} {quoted})?");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Fills in an entry if its body is such a line, and gives whether it is. The body stays whole.
pub fn read(entry: &mut Entry) -> bool {
    let line = if entry.body.contains("] \"") { entry.body.clone() } else { return false };
    let Some(found) = LINE.captures(&line) else { return false };
    let [client, user, time, request, status, bytes, referrer, agent] =
        std::array::from_fn(|index| found.get(index + 1).map_or("", |group| group.as_str()));
    let time = DateTime::parse_from_str(time, "%d/%b/%Y:%H:%M:%S %z").ok();
    entry.time = time.and_then(|it| it.timestamp_nanos_opt()).filter(|it| *it > 0).or(entry.time);
    entry.set_level(match status.as_bytes()[0] {
        b'5' => "error",
        b'4' => "warn",
        _ => "info",
    });
    if let [method, target, protocol] = Vec::from_iter(request.splitn(4, ' '))[..] {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        entry.add_text("http.request.method", method);
        entry.add_text("url.path", path);
        entry.add_text("url.query", query);
        entry.add_text("network.protocol.version", protocol.trim_start_matches("HTTP/"));
    }
    entry.add_number("http.response.status_code", status);
    entry.add_number("http.response.body.size", bytes);
    entry.add_text("client.address", client);
    entry.add_text("user.name", user);
    entry.add_text("http.request.header.referer", referrer);
    entry.add_text("user_agent.original", agent);
    true
}
