//! What a condition on a key finds, and what completion offers.

use serde_json::json;

use super::*;

conformance!(
    dots_reach_into_maps_and_json_bodies,
    any_element_of_an_array_matches,
    a_long_key_is_not_repeated_for_all_that_it_holds,
    text_that_is_a_number_is_ordered,
    old_and_new_names_are_one_key,
    spaces_and_quotes_in_a_condition_are_optional,
);

/// Each row is a condition, and the places of the logs that it finds.
fn assert_finds(server: &Server, rows: &[(&str, &[u64])]) {
    assert_rows(
        rows.iter()
            .map(|(it, places)| (it.to_string(), logs_found(server, "attr", it), places.to_vec())),
    );
}

fn offered(server: &Server, route: &str) -> Value {
    let (list, field) =
        if route == "attributes" { ("attributes", "key") } else { ("values", "value") };
    server.column(Query::first_day(route).with("signal", "logs"), list, field)
}

fn dots_reach_into_maps_and_json_bodies(engine: Engine) {
    let cart =
        |id: i64| attr("cart", vec![attr("id", id), attr("owner", vec![attr("name", "Zoë")])]);
    let logs = numbered([
        log(r#"{"cart": {"id": 5, "owner": {"name": "Zo\u00eb"}}, "paid": true}"#),
        log(vec![cart(5)]),
        log_with("", vec![cart(6)]),
        log_with("", vec![attr("cart.id", 5)]),
        log(r#"{"cart.owner": {"name": "Ada"}}"#),
        log(r#"not JSON: {"cart": {"id": 5}}"#),
        log_with("", vec![cart(5), attr("cart", "replaced")]),
    ]);
    let spans = records([request(1, "pay", vec![cart(5)]), request(2, "pay", vec![cart(6)])]);
    stored_then_sealed(engine, &[&logs, &spans], |server| {
        assert_finds(
            server,
            &[
                ("cart.id=5", &[1, 2, 4]),
                ("cart.id!=5", &[3, 5, 6, 7]),
                ("cart.id>5", &[3]),
                ("cart.id", &[1, 2, 3, 4]),
                ("cart.owner.name=Zoë", &[1, 2, 3]),
                ("cart.owner.name=Ada", &[5]),
                ("paid=true", &[1]),
                ("id=5", &[]),
            ],
        );
        assert_eq!(traces_found(server, Query::first_day("traces").with("attr", "cart.id=6")), [2]);
        let keys =
            json!(["service.name", "cart", "cart.id", "cart.owner", "cart.owner.name", "paid"]);
        assert_eq!(offered(server, "attributes"), keys);
        assert_eq!(offered(server, "attributes/cart.id"), json!(["5", "6"]));
    });
}

fn any_element_of_an_array_matches(engine: Engine) {
    let with = |values: Vec<AnyValue>| log_with("", vec![attr("teams", values)]);
    let logs = numbered([
        with(vec![any("red")]),
        with(vec![any("green"), any("red")]),
        with(vec![any(3), any(9)]),
        log(r#"{"teams": ["red", "red"]}"#),
        log_with("", vec![attr("teams", "red")]),
        with(vec![]),
    ]);
    stored_then_sealed(engine, &[&logs], |server| {
        assert_finds(
            server,
            &[
                ("teams=red", &[1, 2, 4, 5]),
                ("teams!=red", &[3, 6]),
                ("teams>8", &[3]),
                (r#"teams=["green","red"]"#, &[2]),
                ("teams", &[1, 2, 3, 4, 5, 6]),
            ],
        );
        let values = server.get(Query::first_day("attributes/teams").with("signal", "logs"));
        fields!(value: "red", count: 4).assert(&values["values"][0]);
    });
}

fn a_long_key_is_not_repeated_for_all_that_it_holds(engine: Engine) {
    let (huge, long) = ("h".repeat(400_000), "l".repeat(300));
    let bodies = [json!({&huge: vec![1; 200_000]}), json!({&long: {"id": [7]}})];
    stored_then_sealed(engine, &[&numbered(bodies.map(|it| log(it.to_string())))], |server| {
        assert_finds(server, &[(&format!("{long}.id=7"), &[2])]);
        assert_eq!(offered(server, "attributes"), json!(["service.name", huge, long]));
    });
}

fn text_that_is_a_number_is_ordered(engine: Engine) {
    let values = [any("503"), any("99"), any(500), any("-2.5"), any("5xx"), any("")];
    let logs = numbered(values.map(|it| log_with("", vec![attr("code", it)])));
    stored_then_sealed(engine, &[&logs], |server| {
        assert_finds(server, &[("code>=500", &[1, 3]), ("code<100", &[2, 4]), ("code=503", &[1])]);
    });
}

fn old_and_new_names_are_one_key(engine: Engine) {
    let names = [
        ("http.request.method", "http.method"),
        ("http.response.status_code", "http.status_code"),
        ("http.request.body.size", "http.request_content_length"),
        ("http.response.body.size", "http.response_content_length"),
        ("http.request.resend_count", "http.resend_count"),
        ("url.full", "http.url"),
        ("url.path", "http.target"),
        ("url.scheme", "http.scheme"),
        ("user_agent.original", "http.user_agent"),
        ("client.address", "http.client_ip"),
        ("server.address", "net.peer.name"),
        ("server.address", "net.host.name"),
        ("server.port", "net.peer.port"),
        ("server.port", "net.host.port"),
        ("network.protocol.name", "net.protocol.name"),
        ("network.protocol.version", "net.protocol.version"),
        ("network.protocol.version", "http.flavor"),
        ("network.peer.address", "net.sock.peer.addr"),
        ("network.peer.port", "net.sock.peer.port"),
        ("db.system.name", "db.system"),
        ("db.namespace", "db.name"),
        ("db.query.text", "db.statement"),
        ("db.operation.name", "db.operation"),
        ("db.collection.name", "db.sql.table"),
        ("db.collection.name", "db.mongodb.collection"),
        ("db.collection.name", "db.cassandra.table"),
    ];
    // The value is the old name. The third span has both names, at odds.
    let spans = records((0..).zip(names).flat_map(|(index, (new, old))| {
        let lists =
            [vec![attr(new, old)], vec![attr(old, old)], vec![attr(new, "x"), attr(old, old)]];
        (1..).zip(lists).map(move |(place, it)| request(3 * index + place, "call", it))
    }));
    stored_then_sealed(engine, &[&spans], |server| {
        for (first, (new, old)) in (1..).step_by(3).zip(names) {
            let found = |key| {
                traces_found(
                    server,
                    Query::first_day("traces").with("attr", format!("{key}={old}")),
                )
            };
            assert_eq!(found(new), [first + 1, first], "{new}");
            assert_eq!(found(old), [first + 2, first + 1, first], "{old}");
        }
    });
}

fn spaces_and_quotes_in_a_condition_are_optional(engine: Engine) {
    let values = [any("north"), any("\"north\""), any(" north"), any("far north"), any(4)];
    let logs = numbered(values.map(|it| log_with("", vec![attr("zone", it)])));
    stored_then_sealed(engine, &[&logs], |server| {
        assert_finds(
            server,
            &[
                ("zone=north", &[1]),
                ("zone==north", &[1]),
                ("zone = north", &[1, 3]),
                ("zone=\"north\"", &[1, 2]),
                ("zone == \"far north\"", &[4]),
                ("zone != north", &[2, 4, 5]),
                ("zone >= 4", &[5]),
                ("zone=\"4\"", &[5]),
                ("\"zone\" = 4", &[5]),
            ],
        );
    });
}
