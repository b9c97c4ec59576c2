//! The `search` of logs.

use super::*;

conformance!(
    a_log_must_meet_every_term,
    a_pair_is_found_within_prose,
    only_the_last_value_of_a_key_is_searched,
    a_malformed_search_is_answered_or_refused,
);

fn a_log_must_meet_every_term(engine: Engine) {
    let logs = numbered([
        log("The socket was reset: connection lost"),
        log("connection \x1b[1;31mreset\x1b[0m by peer"),
        log_with("shipped", vec![attr("parcel", "ZQ-8812"), attr("status", 503)]),
        log(r#"{"msg":"caf\u00e9 said \"no\"","path":"\/tmp\/a","status":200}"#),
        log(r#"retry status=500 note="two words" user.name=ada"#),
        log(vec![attr("msg", "Connection reset"), attr("note", "two words")]),
        log_with("", vec![attr("to", vec![attr("cities", vec![any("Zürich")])])]),
    ]);
    let rows: [(&str, &[u64]); 34] = [
        ("reset CONNECTION", &[1, 2, 6]),
        ("  nection   eset ", &[1, 2, 6]),
        ("\"connection reset\"", &[2, 6]),
        ("\"reset by peer\"", &[2]),
        ("31m", &[]),
        ("reset -peer", &[1, 6]),
        ("reset -\"connection reset\"", &[1]),
        ("-reset -status=200", &[3, 5, 7]),
        ("zq-8812", &[3]),
        ("shipped 8812", &[3]),
        ("\"shipped ZQ\"", &[]),
        ("503", &[3]),
        ("ZÜRICH", &[7]),
        ("parcel", &[]),
        ("shop", &[]),
        (r"/zq-\d{4}/", &[3]),
        ("/reset by|said/", &[2, 4]),
        ("/^connection reset/", &[2]),
        ("reset -/lost$/", &[2, 6]),
        ("CAFÉ", &[4]),
        ("u00e9", &[4]),
        ("\"/tmp/a\"", &[4]),
        ("/tmp/a", &[4]),
        ("status=500", &[5]),
        ("status>=500", &[3, 5]),
        ("status<500", &[4]),
        ("status=50", &[]),
        ("status!=500", &[1, 2, 3, 4, 6, 7]),
        ("note=\"two words\"", &[5, 6]),
        ("user.name=ada retry", &[5]),
        ("name=ada", &[]),
        ("to.cities=Zürich", &[7]),
        ("service.name=shop peer", &[2]),
        ("", &[1, 2, 3, 4, 5, 6, 7]),
    ];
    stored_then_sealed(engine, &[&logs], |server| {
        assert_rows(
            rows.map(|(it, places)| (it.into(), logs_found(server, "search", it), places.to_vec())),
        );
    });
}

fn a_pair_is_found_within_prose(engine: Engine) {
    let bodies = [
        "login failed (user=alice)",
        "Order{id=42, user='bob'}",
        "GET /orders?id=42&page=2",
        r#"{"msg":"login failed user=carol"}"#,
        "token=YWJj== id=42.5 with --dry-run, for user=alice.",
    ];
    let rows: [(&str, &[u64]); 8] = [
        ("user=alice", &[1, 5]),
        ("user=bob", &[2]),
        ("user=carol", &[4]),
        ("id=42", &[2, 3]),
        ("id>42", &[5]),
        ("d=42", &[]),
        ("token=YWJj==", &[5]),
        ("--dry-run", &[5]),
    ];
    stored_then_sealed(engine, &[&numbered(bodies.map(log))], |server| {
        assert_rows(
            rows.map(|(it, places)| (it.into(), logs_found(server, "search", it), places.to_vec())),
        );
    });
}

fn only_the_last_value_of_a_key_is_searched(engine: Engine) {
    let twice = |first: &str| log_with("", vec![attr("zone", first), attr("zone", "south")]);
    stored_then_sealed(
        engine,
        &[&numbered([twice("north"), twice(&"north".repeat(99))])],
        |server| {
            let found = ["north", "south"].map(|word| logs_found(server, "search", word));
            assert_eq!(found, [vec![], vec![1, 2]]);
        },
    );
}

fn a_malformed_search_is_answered_or_refused(engine: Engine) {
    let server = Server::start(engine);
    let bodies =
        ["a".repeat(50_000), "é\x1b[".into(), "\x1b".into(), "{\"a\":".repeat(5000), "k=\"".into()];
    server.store(&records(bodies.map(log)));
    let status = |search: &str| {
        let (status, body) = server.try_get(Query::first_day("logs").with("search", search));
        assert!(
            status == 200 || body["error"]["message"].as_str().unwrap().contains("search"),
            "{body}"
        );
        status
    };
    assert_eq!([32, 33].map(|terms| status(&"a ".repeat(terms))), [200, 400]);
    assert_eq!(status("/(a+)+b/"), 200);
    for refused in [
        "/(/",
        "/a{9999999}/",
        "/((a{200}){200}){200}/",
        &format!("/{}a{}/", "(".repeat(900), ")".repeat(900)),
    ] {
        assert_eq!(status(refused), 400, "{refused:.40}");
    }
    let pieces = ["", "\"", "/", "-", "\\", "=", "!=", "k>", "é", "\0", "\x1b[", "' OR 1"];
    for search in pieces.iter().flat_map(|first| pieces.map(|second| format!("{first}{second}"))) {
        assert!([200, 400].contains(&status(&search)), "{search:?}");
    }
}
