//! Rules of one's own: from their making to their recovery.

use super::*;

conformance!(
    each_kind_of_rule_fires_once_and_recovers,
    a_kill_while_firing_sends_no_second_message,
    a_preview_of_a_threshold_has_the_values_of_aggregate,
    a_change_is_refused_if_it_is_wrong_or_comes_second,
);

fn notifying(engine: Engine) -> (Server, Inbox, Clock) {
    let (hook, clock) = (Inbox::webhook(), Clock::times(10));
    (Server::with_flags(engine, &format!("{} --notify {}", clock.flag(), hook.url())), hook, clock)
}

fn each_kind_of_rule_fires_once_and_recovers(engine: Engine) {
    let (server, hook, clock) = notifying(engine);
    let line =
        LogRecord { time_unix_nano: clock.now(), severity_number: 17, ..log("disk timeout") };
    server.store(&records([line.clone(), line.clone(), LogRecord { severity_number: 9, ..line }]));
    clock.set_depth(&server, "shop", 12.0);
    let lines = |least: u64| json!({"expr": format!("sum by (service_name) (count_over_time({{service_name=~\".+\"}} |= \"timeout\" [1h])) >= {least}"), "for": "4s", "interval": "2s"});
    let errors = |operator: &str| json!({"aggregate": {"query": "signal=logs&measure=errors&by=service", "window": "1h", "operator": operator, "threshold": 1.5}, "interval": "2s"});
    let mute =
        server.admin("POST", "mutes", json!({"labels": {"service": "shop"}, "duration": "1d"}));
    for (name, rule) in [("Deep", deep_queue()), ("Lines", lines(3)), ("Errors", errors(">"))] {
        server.admin("PUT", &format!("rules/{name}"), rule);
    }
    assert!(firing(&server, 3).iter().all(|alert| alert["muted_until"] == mute["until"]));
    server.admin("DELETE", &format!("mutes/{}", mute["id"].as_str().unwrap()), Value::Null);

    assert_eq!(gist(&hook.nth(0)), "firing shop/Deep shop/Errors shop/Lines");
    let message = hook.nth(0).json();
    fields!(version: "4", receiver: "--notify").assert(&message);
    fields!(summary: "shop has 12 waiting", value: "12", threshold: "10")
        .assert(&message["alerts"][0]["annotations"]);
    fields!(value: "2", threshold: "1.5").assert(&message["alerts"][1]["annotations"]);
    let listed = |route: &str| {
        serde_json::from_str::<Value>(&server.fetch(&format!("/prometheus/api/v1/{route}")).1)
            .unwrap()
    };
    fields!(state: "firing", value: "1.2e1").assert(&listed("alerts")["data"]["alerts"][0]);
    fields!(name: "Lines", state: "firing", health: "ok", duration: 4)
        .assert(&listed("rules")["data"]["groups"][2]["rules"][0]);

    clock.set_depth(&server, "shop", 3.0);
    server.admin("PUT", "rules/Lines", lines(4));
    server.admin("PUT", "rules/Errors", errors("<"));
    assert_eq!(gist(&hook.nth(1)), "resolved shop/Deep shop/Errors shop/Lines");
    assert_eq!(items(&server.get("alerts/history?service=shop")["alerts"]).len(), 3);
    assert_eq!(items(&server.get("alerts/history?service=other")["alerts"]).len(), 0);
}

fn a_kill_while_firing_sends_no_second_message(engine: Engine) {
    let (mut server, hook, clock) = notifying(engine);
    server.admin("PUT", "rules/Deep", deep_queue());
    clock.set_depth(&server, "cart", 11.0);
    hook.nth(0);
    delivered(&server);
    // The next message is still waiting at the kill.
    hook.refuse(true);
    clock.set_depth(&server, "mail", 11.0);
    eventually("it is refused", || (hook.refused() > 0).then_some(()));
    let before = firing(&server, 2);

    server.crash_and_restart();
    hook.refuse(false);
    assert_eq!(firing(&server, 2), before);
    hook.nth(1);
    clock.set_depth(&server, "shop", 11.0);
    hook.nth(2);
    assert_eq!(gists(&hook), ["firing cart/Deep", "firing mail/Deep", "firing shop/Deep"]);
}

fn a_preview_of_a_threshold_has_the_values_of_aggregate(engine: Engine) {
    let server = Server::start(engine);
    let slow = |number: u64| Span {
        end_time_unix_nano: T0 + number * SECOND + number % 700 * MILLISECOND,
        ..span(number)
    };
    server.store(&records((1..1500).filter(|number| !(800..1100).contains(number)).map(slow)));
    let query = "measure=avg&by=service";
    let rule = json!({"aggregate": {"query": query, "window": "90s", "operator": ">", "threshold": 400}, "for": "2m"});
    let preview = server.get(
        Query::new("alerts/preview")
            .with("rule", rule)
            .with("from", T0 / SECOND)
            .with("to", T0 / SECOND + 1800),
    );

    let value_at = |minute: u64| {
        let (end, range) = (T0 / SECOND + 60 * minute, Query::new(&format!("aggregate?{query}")));
        let value = server.get(range.with("from", end - 90).with("to", end))["groups"][0]["value"]
            .as_f64()?;
        Some((1000 * end, Expect::float(value)))
    };
    Expect::Points((0..=30).filter_map(value_at).collect()).assert(&preview["lines"][0]["points"]);
    let time = |minute: u64| format!("2024-03-09T00:{minute:02}:00.000000000Z");
    let alerts = [(8, 10, 13), (19, 21, 24)].map(|(active, fired, ended)| fields!(active_at: time(active), fired_at: time(fired), ended_at: time(ended)));
    Expect::List(alerts.into()).assert(&preview["alerts"]);
}

fn a_change_is_refused_if_it_is_wrong_or_comes_second(engine: Engine) {
    let server = Server::start(engine);
    let threshold = |query: &str| json!({"aggregate": {"query": query, "window": "5m", "operator": ">", "threshold": 1}});
    for (route, body, cause) in [
        ("rules/a", json!({}), "`expr` or `aggregate`"),
        ("rules/a", json!({"expr": "sum("}), "malformed"),
        ("rules/a", json!({"expr": "up[5m]"}), "instant vector"),
        ("rules/a", json!({"expr": "{a=\"b\"} |= \"c\""}), "count_over_time"),
        ("rules/a", json!({"expr": "up", "for": "soon"}), "duration"),
        ("rules/a", json!({"expr": "up", "interval": "1ms"}), "interval"),
        ("rules/a", json!({"expr": "up", "four": "1m"}), "four"),
        ("rules/a", json!({"expr": "up", "labels": {"a b": "c"}}), "letters"),
        ("rules/a", json!({"expr": "up", "annotations": {"summary": "{{ nope }}"}}), "nope"),
        ("rules/a", threshold("signal=logs&measure=p95"), "`of`"),
        ("rules/a", threshold("bye=service"), "`bye`"),
        ("rules/a%2Fb", deep_queue(), "name"),
        ("rules/ServiceSlow", deep_queue(), "built-in"),
        ("builtin-rules/ServiceErrors", json!({"all": {"threshold": 10}}), "at most 1"),
        ("builtin-rules/DiskFilling", json!({"services": {"a": {}}}), "no services"),
        ("channels/a", json!({"kind": "slack", "url": "file:///etc/hosts"}), "https://"),
        ("channels/a", json!({"kind": "telegram", "url": "http://127.0.0.1:1"}), "chat_id"),
        (
            "channels/a",
            json!({"kind": "email", "url": "smtp://127.0.0.1:1", "from": "a@example.com"}),
            "`to`",
        ),
        (
            "channels/a",
            json!({"kind": "webhook", "url": "http://127.0.0.1:1", "body": "{{ .Text }}"}),
            "not JSON",
        ),
        (
            "channels/a",
            json!({"kind": "webhook", "url": "http://127.0.0.1:1", "headers": {"a": "b\nc: d"}}),
            "header",
        ),
    ] {
        let (status, answer) = server.try_admin("PUT", route, &body);
        assert_eq!(status, 400, "{body}");
        assert_has(answer["error"]["message"].as_str().unwrap(), &[cause]);
    }
    assert_eq!(server.get("alerts/rules")["rules"], json!([]));

    // Of several who change the same version, one succeeds.
    let client = server.clone();
    let put = |version: u64| {
        client.try_admin("PUT", &format!("rules/a?version={version}"), &deep_queue()).0
    };
    for version in [0, 1] {
        let mut statuses = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(|| put(version))).map(|it| it.join().unwrap())
        });
        statuses.sort();
        assert_eq!(statuses, [200, 409, 409, 409]);
    }
    assert_eq!([(); 2].map(|()| server.try_admin("DELETE", "rules/a", &Value::Null).0), [204, 404]);
    assert_eq!([put(2), put(0)], [409, 200]);
}

#[test]
fn a_rule_whose_query_fails_is_told_of_and_keeps_its_alerts() {
    let (server, hook, clock) = notifying(Engine("sqlite"));
    let mut rule = deep_queue();
    rule["limit"] = 1.into();
    server.admin("PUT", "rules/Deep", rule);
    clock.set_depth(&server, "cart", 11.0);
    hook.nth(0);
    clock.set_depth(&server, "mail", 11.0);
    assert_has(
        &hook.nth(1).body,
        &["Deep cannot be evaluated: the rule has 2 alerts, and may have 1"],
    );
    clock.set_depth(&server, "mail", 0.0);
    hook.nth(2);
    assert_eq!(gists(&hook), ["firing cart/Deep", "firing /RuleFailing", "resolved /RuleFailing"]);
}

#[test]
fn rules_run_while_memory_is_short() {
    let (hook, clock) = (Inbox::webhook(), Clock::times(10));
    let flags = format!(
        "{} --notify {} --query-concurrency 1 CLIFFLESS_TEST_FAILPOINT=memory-short",
        clock.flag(),
        hook.url()
    );
    let server = Server::with_flags(Engine("sqlite"), &flags);
    server.admin("PUT", "rules/Deep", deep_queue());
    clock.set_depth(&server, "cart", 11.0);
    assert_eq!(gist(&hook.nth(0)), "firing cart/Deep");
    assert_eq!(
        server.get("status")["queries"]["outcomes"],
        json!({}),
        "a rule takes no query's turn"
    );
}
