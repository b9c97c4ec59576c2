//! The rules that need no set-up.

use std::ops::Range;

use super::*;

conformance!(each_outage_is_one_message_and_all_else_is_quiet);

/// A service's requests, one every five seconds of `minutes` from `start`.
fn requests(
    service: &str,
    start: u64,
    minutes: Range<i64>,
    shape: impl Fn(i64, Span) -> Span,
) -> Vec<Record> {
    let request = |second: i64| {
        let time = start.saturating_add_signed(second * SECOND as i64);
        let id = [service.as_bytes()[0], service.as_bytes()[1]]
            .into_iter()
            .fold(time, |id, byte| id.rotate_left(8) ^ u64::from(byte));
        let (trace_id, span_id) = (u128::from(id).to_be_bytes().into(), id.to_be_bytes().into());
        let (start_time_unix_nano, end_time_unix_nano) = (time, time + 50 * MILLISECOND);
        shape(
            second / 60,
            Span {
                trace_id,
                span_id,
                start_time_unix_nano,
                end_time_unix_nano,
                kind: 2,
                ..span(1)
            },
        )
    };
    let seconds = (60 * minutes.start..60 * minutes.end).step_by(5);
    records_from(&origin(vec![attr("service.name", service)]), seconds.map(request))
}

fn throwing(kind: &str, span: Span) -> Span {
    let attributes = vec![attr("exception.type", kind), attr("exception.message", "no such card")];
    let event = Event {
        name: "exception".into(),
        time_unix_nano: span.start_time_unix_nano,
        attributes,
        ..Default::default()
    };
    Span { events: vec![event], ..span }
}

fn failed(span: Span) -> Span {
    Span { status: Some(Status { code: 2, ..Default::default() }), ..span }
}

fn each_outage_is_one_message_and_all_else_is_quiet(engine: Engine) {
    let (mut server, hook, mail) = (Server::start(engine), Inbox::webhook(), Inbox::mail());
    let letters = json!({"kind": "email", "url": format!("smtp://{}", mail.address), "from": "a@example.com", "to": ["b@example.com"]});
    server.admin("PUT", "channels/mail", letters);
    server.admin(
        "PUT",
        "builtin-rules/ServiceErrors",
        json!({"services": {"legacy": {"enabled": false}, "flaky": {"threshold": 0.6}}}),
    );
    // Far enough ahead that the restart below is over by then.
    let start = real_now().next_multiple_of(MINUTE) + 10 * MINUTE;
    let store = |service, minutes, shape: &dyn Fn(i64, Span) -> Span| {
        server.store(&requests(service, start, minutes, shape))
    };
    // A bad deploy, which its caller notices a little later. Another exception has always been there.
    store("cart", -90..90, &|minute, span| match minute {
        2..7 => failed(throwing("CardError", span)),
        _ => {
            if minute % 30 == 0 {
                throwing("Timeout", span)
            } else {
                span
            }
        }
    });
    store("gateway", -90..90, &|minute, span| {
        if (3..7).contains(&minute) { failed(span) } else { span }
    });
    store("mail", -90..15, &|_, span| span);
    store("search", -90..90, &|minute, span| Span {
        end_time_unix_nano: span.end_time_unix_nano + u64::from(minute >= 25) * SECOND,
        ..span
    });
    // Neither a nightly job, nor one error in a hundred, nor what has been tuned away is an alert.
    store("nightly", -1500..-1435, &|_, span| span);
    store("nightly", -60..2, &|_, span| span);
    store("sound", -90..90, &|_, span| {
        if span.start_time_unix_nano % (500 * SECOND) == 0 { failed(span) } else { span }
    });
    // Nor is half a minute of failures, though it is a tenth of five.
    store("blip", -90..90, &|_, span| {
        let is_down = (start + MINUTE..start + 95 * SECOND).contains(&span.start_time_unix_nano);
        if is_down { failed(span) } else { span }
    });
    store("legacy", -90..90, &|_, span| failed(span));
    store("flaky", -90..90, &|_, span| {
        if span.start_time_unix_nano % (10 * SECOND) == 0 { failed(span) } else { span }
    });
    server.stop();
    let speed = if engine == CLICKHOUSE { 20 } else { 30 };
    let clock = Clock { since: real_now() - (start - real_now()) / (speed - 1), speed };
    server.set_flags(&format!(
        "{} --notify {} --public-url https://otel.example",
        clock.flag(),
        hook.url()
    ));
    server.resume();

    let mut expected = vec![
        "firing cart/ServiceErrors gateway/ServiceErrors cart/NewException",
        "resolved cart/ServiceErrors gateway/ServiceErrors",
        "firing mail/ServiceSilent",
    ];
    (0..3).for_each(|index| drop(hook.nth(index)));
    assert_eq!(gists(&hook), expected);
    server.store(&requests("mail", start, 16..90, |_, span| span));
    expected.extend(["resolved mail/ServiceSilent", "firing search/ServiceSlow"]);
    (3..5).for_each(|index| drop(hook.nth(index)));
    assert_eq!(gists(&hook), expected);

    let first = &hook.nth(0).json()["alerts"];
    fields!(value: "100%", threshold: "10%").assert(&first[0]["annotations"]);
    assert_eq!(first[2]["annotations"]["summary"], "CardError: no such card");
    assert_has(
        first[0]["generatorURL"].as_str().unwrap(),
        &["https://otel.example/#/endpoints?service=cart&from=20", "&to=20"],
    );
    assert_has(&mail.nth(0).head, &["Subject: [FIRING] cart: ServiceErrors", "To: b@example.com"]);
    assert_has(
        &mail.nth(0).body,
        &[
            "Since 20",
            "value 100%, threshold 10%",
            "https://otel.example/#/exceptions?service=cart&open=",
        ],
    );
    assert_has(&mail.nth(4).body, &["search: ServiceSlow", "value 1.0", "threshold 15"]);
    assert_eq!(mail.all().len(), 5);
    assert_eq!(items(&server.get("alerts/history")["alerts"]).len(), 4);
}

#[test]
fn a_stop_of_this_server_is_no_silence_of_others() {
    let (mut server, hook, start) = (Server::start(Engine("sqlite")), Inbox::webhook(), real_now());
    ["cart", "mail"]
        .into_iter()
        .for_each(|it| server.store(&requests(it, start, -90..-20, |_, span| span)));
    server.stop();
    let clock = Clock::times(30);
    server.set_flags(&format!("{} --notify {}", clock.flag(), hook.url()));
    server.resume();
    eventually("silence has been looked for", || {
        let rules = server.get("alerts/rules");
        let silence =
            items(&rules["builtin"]).iter().find(|rule| rule["name"] == "ServiceSilent").unwrap();
        silence["evaluation"].is_object().then_some(())
    });
    server.store(&requests("cart", start, 0..90, |_, span| span));
    assert_eq!(gist(&hook.nth(0)), "firing mail/ServiceSilent");

    server.admin(
        "PUT",
        "builtin-rules/ServiceSilent",
        json!({"services": {"mail": {"enabled": false}}}),
    );
    assert_eq!(gist(&hook.nth(1)), "resolved mail/ServiceSilent");
    assert_eq!(server.get("alerts/history")["alerts"][0]["withdrawn"], true);
}

#[test]
fn the_server_tells_of_its_own_troubles() {
    let (dir, hook) = (tempfile::tempdir().unwrap(), Inbox::webhook());
    let (mut server, replica) = (Server::start(Engine("sqlite")), dir.path().join("replica"));
    server.store(&sample(Signal::Logs, 0));
    server.stop();
    std::fs::write(server.sealed_partitions(Signal::Logs)[0].join("data.sqlite"), "").unwrap();
    std::fs::create_dir(&replica).unwrap();
    std::fs::write(replica.join("foreign"), "").unwrap();
    let places = format!("--replicate-to {} --notify {}", replica.display(), hook.url());
    server.set_flags(&format!("{} {places} --disk-reserve 1TiB", Clock::times(60).flag()));
    server.resume();
    eventually("all four are told", || {
        server.post("/v1/logs", &[("content-type", "application/json")], "{").unwrap();
        let told = gists(&hook).concat();
        ["DataDamaged", "ReplicaBehind", "IngestStopped", "TelemetryRefused"]
            .iter()
            .all(|it| told.contains(it))
            .then_some(())
    });
}
