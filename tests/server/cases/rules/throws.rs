//! How often an exception counts, and what its group shows.

use serde_json::json;

use super::*;

conformance!(
    a_throw_counts_once_in_each_trace_and_service,
    a_throw_counts_in_the_longest_of_its_stacks,
    many_throws_are_counted_within_a_percent,
    a_group_is_found_by_any_of_its_messages,
    a_group_is_found_by_the_message_of_a_shorter_record,
    a_group_has_an_example_trace_if_any_has_one,
);

const STACK: &str = "Error: no\n    at charge (/srv/till.js:3:9)";

fn in_trace(number: u64, log: LogRecord) -> LogRecord {
    LogRecord { trace_id: span(number).trace_id, time_unix_nano: T0 + number * SECOND + 1, ..log }
}

fn counts(server: &Server, service: &str) -> Value {
    let query = Query::first_day("exceptions").with("service", service);
    server.column(query, "exceptions", "count")
}

fn a_throw_counts_once_in_each_trace_and_service(engine: Engine) {
    let error = || thrown("Error", "no", STACK);
    let passing = |number| throwing(error(), child_of(&span(1), span(number)));
    let twice = throwing(error(), throwing(error(), span(2)));
    let other = throwing(thrown("Timeout", "", ""), passing(4));
    let spans = records([throwing(error(), span(1)), passing(3), other, passing(2 * 3600), twice]);
    let by_field = [error(), vec![attr("trace_id", format!("{:032x}", 2))]].concat();
    let logs = records([
        in_trace(1, log_with("", error())),
        LogRecord { time_unix_nano: T0 + HOUR, ..log_with("", by_field) },
        log_with("outside", error()),
        log_with("any trace", error()),
    ]);
    stored_then_sealed(engine, &[&spans, &logs, &of_service("gateway", [passing(5)])], |server| {
        assert_eq!(
            [counts(server, "shop"), counts(server, "gateway")],
            [json!([4, 1]), json!([1])]
        );
        let hourly = |route| server.get(Query::first_day(route).with("step", "1h"));
        let at_first = |count: usize| Expect::Points([(T0 / MILLISECOND, count.into())].into());
        fields!(points: at_first(4), last_seen: rfc3339(T0 + 2 * HOUR))
            .assert(&hourly("exceptions")["exceptions"][0]);
        fields!(totals: fields!(exceptions: 6), series: fields!(exceptions: at_first(6)))
            .assert(&hourly("overview"));
    });
}

fn a_throw_counts_in_the_longest_of_its_stacks(engine: Engine) {
    let python = |functions: &[&str]| {
        let frames =
            functions.iter().map(|it| format!("  File \"/srv/{it}.py\", line 4, in {it}\n"));
        format!(
            "Traceback (most recent call last):\n{}KeyError: 'tin'\n",
            String::from_iter(frames)
        )
    };
    let dotnet = |functions: &[&str]| {
        let frames =
            functions.iter().map(|it| format!("\n   at Shop.{it}() in /src/{it}.cs:line 4"));
        format!("KeyError: tin{}", String::from_iter(frames.rev()))
    };
    let go = |functions: &[&str]| {
        let frames = functions.iter().map(|it| format!("main.{it}()\n\t/srv/{it}.go:4 +0x1d\n"));
        format!("goroutine 7 [running]:\n{}", String::from_iter(frames.rev()))
    };
    // A language, the longest stack, a shorter one, and the one that is logged.
    let rows = [
        ("Python", python(&["app", "view", "tier"]), python(&["tier"]), python(&["view", "tier"])),
        (".NET", dotnet(&["app", "view", "tier"]), dotnet(&["tier"]), dotnet(&["view", "tier"])),
        ("Go", go(&["app", "view", "tier"]), go(&["app", "view"]), String::new()),
    ];
    let (mut spans, mut logs) = (Vec::new(), Vec::new());
    for (language, longest, shorter, logged) in &rows {
        let event = |stack, span| throwing(thrown("KeyError", "'tin'", stack), span);
        for trace in 1..=3 {
            let inner = event(shorter, child_of(&span(trace), span(10 + trace)));
            spans.extend(of_service(language, [inner, event(longest, span(trace))]));
            // Python's logs have the message without its quotes.
            let message = if *language == "Python" { "tin" } else { "'tin'" };
            logs.extend(of_service(
                language,
                [in_trace(trace, log_with("", thrown("KeyError", message, logged)))],
            ));
        }
        // This one was caught further in, and went no further.
        spans.extend(of_service(language, [event(shorter, span(4))]));
    }
    stored_then_sealed(engine, &[&spans, &logs], |server| {
        for (language, longest, shorter, _) in &rows {
            let _context = Context(language.to_string());
            let query = Query::first_day("exceptions").with("service", language);
            Expect::List(vec![
                fields!(count: 3, stacktrace: &**longest),
                fields!(count: 1, stacktrace: &**shorter),
            ])
            .assert(&server.get(query)["exceptions"]);
        }
        assert_eq!(server.get(Query::first_day("overview"))["totals"]["exceptions"], 12);
    });
}

/// A throw's records lie in different requests, and so in different partitions.
fn many_throws_are_counted_within_a_percent(engine: Engine) {
    const THROWS: u64 = 40_000;
    let mut server = Server::with_flags(engine, "--partition-size 2MiB");
    let error =
        |trace: u64| thrown(if trace.is_multiple_of(4) { "Rare" } else { "Common" }, "", "");
    let recorded = |trace| throwing(error(trace), span(trace));
    for traces in Vec::from_iter(1..=THROWS).chunks(4000) {
        let every = |nth| traces.iter().copied().filter(move |trace| trace.is_multiple_of(nth));
        server.store(&records(every(1).map(recorded)));
        server.store(&records(every(3).map(|it| Span { span_id: vec![1; 8], ..recorded(it) })));
        server.store(&records(every(5).map(|it| in_trace(it, log_with("", error(it))))));
    }
    for _ in ["open", "sealed"] {
        let about = |count: u64| Expect::near(count as f64, count as f64 / 100.0);
        let overview = server.get(Query::first_day("overview"));
        about(THROWS).assert(&overview["totals"]["exceptions"]);
        about(THROWS).assert(&sum(&overview["series"]["exceptions"]).into());
        Expect::List(vec![about(THROWS / 4 * 3), (THROWS / 4).into()])
            .assert(&counts(&server, "shop"));
        let [from, to] = [1001, 17_001].map(|second| rfc3339(T0 + second * SECOND));
        let part = Query::new("overview").with("from", from).with("to", to);
        assert_eq!(server.get(part)["totals"]["exceptions"], 16_000);
        server.restart();
    }
}

fn a_group_is_found_by_any_of_its_messages(engine: Engine) {
    // The rarest is the oldest.
    let messages = ["stolen", "expired", "frozen", "blocked", "foreign", "unknown", "empty"];
    let times = (1..).zip(messages).flat_map(|(count, message)| vec![message; count]);
    let mut logs = Vec::from_iter(times.map(|it| log_with("", thrown("Error", it, STACK))));
    logs.push(log_with("", thrown("Timeout", "", "")));
    stored_then_sealed(engine, &[&numbered(logs)], |server| {
        let all = || Query::first_day("exceptions");
        let listed = |counts: &[usize]| {
            json!(Vec::from_iter(
                counts.iter().map(|&n| json!({"message": messages[n - 1], "count": n}))
            ))
        };
        let only = |messages: Value| {
            let group = fields!(count: 28, message: "empty", messages: messages);
            fields!(total: 1, exceptions: Expect::List(vec![group]))
        };
        only(listed(&[7, 6, 5, 4, 3, 1])).assert(&server.get(all().with("q", "STOLEN")));
        only(listed(&[7, 6, 5, 4, 3])).assert(&server.get(all().with("q", "blocked")));
        let first = server.get(all())["exceptions"][0].take();
        fields!(messages: Value::Null).assert(&first);
        let alone = all().with("fingerprint", first["fingerprint"].as_str().unwrap());
        only(listed(&[7, 6, 5, 4, 3])).assert(&server.get(alone));
        assert_eq!(server.get(all().with("q", "till.js"))["total"], 0);
    });
}

fn a_group_is_found_by_the_message_of_a_shorter_record(engine: Engine) {
    let inner = "  File \"/srv/tier.py\", line 4, in tier\n";
    let whole = format!("  File \"/srv/app.py\", line 9, in app\n{inner}");
    let spans = records([throwing(thrown("KeyError", "in the span", &whole), span(1))]);
    let logs = records([in_trace(1, log_with("", thrown("KeyError", "in the log", inner)))]);
    stored_then_sealed(engine, &[&spans, &logs], |server| {
        let found = server.get(Query::first_day("exceptions").with("q", "the log"));
        Expect::List(vec![fields!(count: 1, stacktrace: &*whole)]).assert(&found["exceptions"]);
    });
}

fn a_group_has_an_example_trace_if_any_has_one(engine: Engine) {
    let spans =
        records([1, 2].map(|number| throwing(thrown("Error", "early", STACK), span(number))));
    let late =
        |kind| LogRecord { time_unix_nano: T0 + HOUR, ..log_with("", thrown(kind, "late", "")) };
    let newest = LogRecord { attributes: thrown("Error", "late", STACK), ..late("") };
    stored_then_sealed(engine, &[&spans, &records([newest, late("Untraced")])], |server| {
        Expect::List(vec![
            fields!(count: 3, message: "late", trace_id: format!("{:032x}", 2)),
            fields!(count: 1, trace_id: Value::Null),
        ])
        .assert(&server.get(Query::first_day("exceptions"))["exceptions"]);
    });
}
