//! `aggregate` and `logs/patterns`.

use serde_json::json;

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(
    numbers_are_measured_wherever_they_lie,
    a_grouping_that_means_nothing_is_refused,
    a_thinly_spread_group_leads_among_very_many,
);

fn numbers_are_measured_wherever_they_lie(engine: Engine) {
    let mut server = Server::start(engine);
    let sized =
        |size| LogRecord { attributes: vec![attr("size", size)], ..log("sent 3 to 10.0.0.1:80") };
    let in_body = log(r#"{"size":4}"#);
    server.store(&records([sized(any(1)), sized(any("2.5")), sized(any("none")), in_body]));
    for _ in ["in the head", "sealed"] {
        let sum = Query::first_day("aggregate").with("signal", "logs").with("measure", "sum");
        let groups =
            &server.get(sum.with("of", "size").with("by", "service").with("points", false));
        assert_eq!(
            groups["groups"],
            json!([{"labels": {"service": "shop"}, "value": 7.5, "points": []}])
        );
        let patterns = server.column(Query::first_day("logs/patterns"), "patterns", "pattern");
        assert_eq!(patterns, json!(["sent <_> to <_>", r#"{"size":<_>}"#]));
        server.restart();
    }
}

fn a_grouping_that_means_nothing_is_refused(engine: Engine) {
    let server = Server::start(engine);
    for (parameters, naming) in [
        ("signal=metrics", "`signal`"),
        ("signal=logs&measure=p95", "no duration"),
        ("signal=logs&status=error", "needs signal=traces"),
        ("q=timeout", "needs signal=logs"),
        ("of=size", "a measure of numbers"),
        ("top=1001", "`top`"),
        (&"by=a&".repeat(17), "16 times"),
    ] {
        let (status, answer) = server.try_get(format!("aggregate?{parameters}"));
        assert!(status == 400 && answer.to_string().contains(naming), "{parameters}: {answer}");
    }
}

fn a_thinly_spread_group_leads_among_very_many(engine: Engine) {
    let server = Server::with_flags(engine, "--memory-limit 256MiB");
    let of_user = |name: String| LogRecord { attributes: vec![attr("user", name)], ..log("seen") };
    for round in 0..4 {
        // Each of the others has more logs than the steady one, but only in its own round.
        let others = (0..10_000).map(|index| format!("{round}-{}", index / 2));
        server.store(&records(others.chain(["steady".into()]).map(of_user)));
    }
    let by_user = Query::first_day("aggregate").with("signal", "logs").with("by", "user");
    let answer = server.get(by_user.with("top", 2).with("points", false));
    let group = |user, value| json!({"labels": {"user": user}, "value": value, "points": []});
    assert_eq!(answer["groups"], json!([group("steady", 4.0), group("0-0", 2.0)]));
    assert_eq!(answer["more"], true);
}
