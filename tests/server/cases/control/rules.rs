//! Rules that drop, limit and mask records as they arrive.

use serde_json::{Value, json};

use super::erasures::{MARKER, SECRET, everywhere, store_all};
use super::*;
use crate::harness::*;

conformance!(
    a_rule_drops_what_it_selects_and_lasts,
    a_limit_costs_only_the_service_that_floods,
    a_mask_reaches_every_text_of_a_record,
    a_bad_rule_is_refused_with_its_cause,
);

fn counts(server: &Server) -> Value {
    let rules = server.admin("GET", "ingest-rules", Value::Null);
    items(&rules["rules"]).iter().map(|it| json!([it["name"], it["count"]])).collect()
}

fn a_rule_drops_what_it_selects_and_lasts(engine: Engine) {
    let mut server = Server::start(engine);
    let probes =
        json!({"action": "drop", "signal": "logs", "filter": "service=shop&search=healthz"});
    server.admin("PUT", "ingest-rules/probes", probes);
    server.admin("PUT", "ingest-rules/test", json!({"action": "drop", "filter": "service=test"}));
    let kept = [records([log("GET /cart")]), of_service("mail", [log("GET /healthz")])].concat();
    server.store(&[kept.clone(), records([log("GET /healthz"), log("HEALTHZ ok")])].concat());
    server.store(&of_service("test", [span(1)]));
    server.store(&of_service("test", [gauge("load", number(0, 1.0))]));
    assert_same_records(&server.export_all(), &kept);
    assert_eq!(server.get("status")["series"]["active"], 0);

    server.restart();
    server.store(&of_service("test", [span(2)]));
    assert_eq!(counts(&server), json!([["probes", 2], ["test", 3]]));
    server.admin("DELETE", "ingest-rules/test", Value::Null);
    server.store(&of_service("test", [span(3)]));
    assert_eq!((server.rows(Signal::Traces), counts(&server)), (1, json!([["probes", 2]])));
}

fn a_limit_costs_only_the_service_that_floods(engine: Engine) {
    let server = Server::start(engine);
    // The bucket holds one record, and does not refill while the test runs.
    server.admin("PUT", "ingest-rules/calm", json!({"action": "limit", "per_second": 0.0001}));
    let flood = of_service("noisy", (0..50).map(|line| log(format!("again {line}"))));
    let reply =
        server.send(Transport::Protobuf, &Request::of(&[flood, records([log("fine")])].concat()));
    assert_eq!((reply.status, reply.rejected), (200, 49));
    assert!(
        reply.message.contains(r#""noisy" sent more than the ingest rule "calm""#),
        "{reply:?}"
    );
    assert_eq!(server.column(Query::first_day("logs"), "logs", "body"), json!(["fine", "again 0"]));
    assert_eq!(server.get("status")["refusals"][0]["reason"], "rate_limited");
    assert_eq!(counts(&server), json!([["calm", 49]]));
}

fn a_mask_reaches_every_text_of_a_record(engine: Engine) {
    let server = Server::start(engine);
    server.admin("PUT", "ingest-rules/key", json!({"action": "mask", "text": SECRET}));
    let password =
        json!({"action": "mask", "filter": "service=mail", "pattern": r"password=(?<secret>\S+)"});
    server.admin("PUT", "ingest-rules/password", password);
    let line =
        |service, password| of_service(service, [log(format!("password={password} refused"))]);
    store_all(&server, &[everywhere(SECRET, 0), line("mail", "abc"), line("shop", "abc")].concat());
    let expected = [everywhere(MARKER, 0), line("mail", MARKER), line("shop", "abc")].concat();
    assert_same_records(&server.export_all(), &expected);
    assert_eq!(counts(&server), json!([["key", 13], ["password", 1]]));
}

fn a_bad_rule_is_refused_with_its_cause(engine: Engine) {
    let server = Server::start(engine);
    for (rule, cause) in [
        (json!({"action": "drop"}), "needs a `signal` or a `filter`"),
        (json!({"action": "drop", "filter": "q=x"}), "`q` needs the signal logs"),
        (json!({"action": "drop", "signal": "logs", "filter": "q="}), "`q` is empty"),
        (json!({"action": "drop", "filter": "servce=x"}), "`servce` is unknown"),
        (json!({"action": "drop", "filter": "to=now"}), "takes no `from` or `to`"),
        (json!({"action": "limit", "per_second": 0}), "above 0"),
        (json!({"action": "mask", "pattern": "(a"}), "unclosed group"),
        (json!({"action": "mask", "pattern": "a*"}), "matches the empty text"),
    ] {
        let (status, answer) = server.try_admin("PUT", "ingest-rules/bad", &rule);
        assert!(
            status == 400 && answer["error"]["message"].as_str().unwrap().contains(cause),
            "{answer}"
        );
    }
    assert_eq!(server.try_admin("DELETE", "ingest-rules/bad", &Value::Null).0, 404);
}
