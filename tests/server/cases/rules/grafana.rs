//! The rules for attributes and for long spans, in LogQL and TraceQL.

use super::*;

conformance!(
    logql_reads_a_missing_label_under_its_other_name,
    logql_reads_a_label_whatever_else_the_rows_hold,
    traceql_reaches_into_arrays_and_maps_and_knows_old_names,
    traceql_finds_a_span_while_it_runs,
);

#[track_caller]
fn answer(server: &Server, query: Query) -> Value {
    let (status, body) = server.fetch(&query.to_string());
    assert_eq!(status, 200, "{query}: {body}");
    serde_json::from_str(&body).unwrap()
}

/// The places of the [`numbered`] logs that pass some stages of LogQL.
#[track_caller]
pub(super) fn lines_found(server: &Server, stages: &str) -> Vec<u64> {
    let query = Query::new("/loki/api/v1/query_range").with("start", T0).with("end", T0 + HOUR);
    let found = answer(server, query.with("query", format!("{{service_name=\"shop\"}} {stages}")));
    let lines = items(&found["data"]["result"]).iter().flat_map(|stream| items(&stream["values"]));
    let place = |line: &Value| (line[0].as_str().unwrap().parse::<u64>().unwrap() - T0) / SECOND;
    let mut places = Vec::from_iter(lines.map(place));
    places.sort();
    places
}

/// The numbers of the traces that TraceQL finds in an hour after [`T0`], in rising order.
#[track_caller]
fn searched(server: &Server, hour: u64, condition: &str) -> Vec<u64> {
    let start = (T0 + hour * HOUR) / SECOND;
    let query = Query::new("/tempo/api/search").with("start", start).with("end", start + 3599);
    let found = answer(server, query.with("q", format!("{{ {condition} }}")));
    let number = |it: &Value| u64::from_str_radix(it["traceID"].as_str().unwrap(), 16).unwrap();
    let mut numbers = Vec::from_iter(items(&found["traces"]).iter().map(number));
    numbers.sort();
    numbers
}

fn logql_reads_a_missing_label_under_its_other_name(engine: Engine) {
    let (new, old) = ("http.response.status_code", "http.status_code");
    let lists = [
        vec![attr(new, 503)],
        vec![attr(old, "503")],
        vec![attr(new, 200), attr(old, 503)],
        vec![],
    ];
    stored_then_sealed(engine, &[&numbered(lists.map(|it| log_with("", it)))], |server| {
        assert_eq!(lines_found(server, "| http_response_status_code >= 500"), [1, 2]);
        assert_eq!(lines_found(server, "| http_status_code=\"503\""), [1, 2, 3]);
        assert_eq!(lines_found(server, "| http_response_status_code!=\"503\""), [3, 4]);
    });
}

/// Both keys have too many values for a stream, and only some logs have the first.
fn logql_reads_a_label_whatever_else_the_rows_hold(engine: Engine) {
    let own = |n: i64| [attr("a", n), attr("b", n)][n as usize % 2..].to_vec();
    let logs = numbered((1..=1200).map(|n| log_with("", own(n))));
    stored_then_sealed(engine, &[&logs], |server| {
        assert_eq!(lines_found(server, "| drop c | b >= 1199"), [1199, 1200]);
    });
}

fn traceql_reaches_into_arrays_and_maps_and_knows_old_names(engine: Engine) {
    let teams = |names: &[&str]| attr("teams", Vec::from_iter(names.iter().copied().map(any)));
    let lists = [
        vec![teams(&["red"]), attr("http.response.status_code", 503)],
        vec![teams(&["green", "red"]), attr("http.status_code", "502")],
        vec![teams(&["green"]), attr("http.status_code", 200), attr("code", "503")],
        vec![attr("cart", vec![attr("id", 5)]), attr("db.system", "redis")],
    ];
    let spans = records((1..).zip(lists).map(|(number, it)| request(number, "call", it)));
    let rows: [(&str, &[u64]); 11] = [
        (r#"span.teams = "red""#, &[1, 2]),
        (r#".teams =~ "gr.*""#, &[2, 3]),
        (r#"span.teams != "red""#, &[3]),
        (r#"span.teams !~ "g.*""#, &[1]),
        ("span.cart.id = 5", &[4]),
        ("span.cart.id != nil", &[4]),
        ("span.http.response.status_code >= 500", &[1, 2]),
        ("span.http.response.status_code = 502", &[2]),
        ("span.http.status_code = 503 || span.http.status_code = 200", &[1, 3]),
        ("span.code >= 500", &[]),
        (r#".db.system.name = "redis""#, &[4]),
    ];
    stored_then_sealed(engine, &[&spans], |server| {
        assert_rows(rows.map(|(it, traces)| (it.into(), searched(server, 0, it), traces.to_vec())));
    });
}

fn traceql_finds_a_span_while_it_runs(engine: Engine) {
    let job = Span { end_time_unix_nano: T0 + 150 * MINUTE, ..span(1) };
    stored_then_sealed(engine, &[&records([job, span(2)])], |server| {
        let by_hour = [0, 1, 2, 3].map(|hour| searched(server, hour, "name = \"work\""));
        assert_eq!(by_hour, [&[1, 2][..], &[1], &[1], &[]]);
    });
}
