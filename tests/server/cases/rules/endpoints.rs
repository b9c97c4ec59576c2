//! The names of endpoints.

use serde_json::json;

use super::*;

conformance!(
    an_endpoint_is_named_by_the_first_rule_that_fits,
    ids_in_a_name_are_masked,
    a_scanner_makes_one_row,
);

/// Each row is a span's name, its attributes as `key=value` words, and its endpoint.
fn assert_endpoints(engine: Engine, rows: &[(&str, &str, &str)]) {
    let spans = Vec::from_iter((1..).zip(rows).flat_map(|(number, (name, attributes, _))| {
        let pairs = attributes.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        let typed = |text: &str| text.parse::<i64>().map_or(any(text), any);
        let attributes = pairs.map(|(key, value)| attr(key, typed(value))).collect();
        of_service(&number.to_string(), [request(number, name, attributes)])
    }));
    stored_then_sealed(engine, &[&spans], |server| {
        assert_rows((1..).zip(rows).map(|(number, (name, attributes, endpoint))| {
            let of = |route| Query::first_day(route).with("service", number);
            let names = [
                server.column(of("endpoints"), "endpoints", "name"),
                server.column(of("traces").with("endpoint", endpoint), "traces", "name"),
            ];
            (format!("{name} {attributes}"), json!(names), json!([[endpoint], [endpoint]]))
        }));
    });
}

fn an_endpoint_is_named_by_the_first_rule_that_fits(engine: Engine) {
    let long = format!("url.path=/{}", "é/".repeat(100));
    let cut = format!("GET /{}", "é/".repeat(66));
    assert_endpoints(
        engine,
        &[
            ("x", "http.route=/orders/:id http.request.method=PUT", "PUT /orders/:id"),
            ("x", "http.route=/v1/2024 url.path=/other", "/v1/2024"),
            ("GET", "http.route=/a http.method=GET http.status_code=404", "GET /a"),
            ("GET", "url.path=/.env http.response.status_code=404", "(unmatched)"),
            ("HTTP", "http.status_code=404", "(unmatched)"),
            ("GET /wp-login.php", "http.status_code=404", "(unmatched)"),
            ("GET route not found", "http.status_code=404", "(unmatched)"),
            ("PROPFIND", "http.method=PROPFIND http.status_code=404", "(unmatched)"),
            ("GET /stock/{id}", "http.response.status_code=404", "GET /stock/{id}"),
            ("GET /stock/<int:id>", "http.response.status_code=404", "GET /stock/<int:id>"),
            ("GET /stock/:id", "http.response.status_code=404", "GET /stock/:id"),
            ("GET /*", "http.response.status_code=404", "GET /*"),
            ("StockController.show", "http.response.status_code=404", "StockController.show"),
            ("GET", "url.path=/sign-in http.response.status_code=403", "GET /sign-in"),
            ("HTTP DELETE", "url.path=/orders/7", "DELETE /orders/{id}"),
            ("HTTP", "url.path=/a http.request.method=PATCH", "PATCH /a"),
            ("HTTP", "url.path=/a", "HTTP /a"),
            ("POST", "http.target=/find?text=a/b", "POST /find"),
            ("GET", "url.full=https://ada@shop.example:8443/a/12?b=c#d", "GET /a/{id}"),
            ("GET", "http.url=http://shop.example/a", "GET /a"),
            ("GET", "url.path=/a url.full=http://shop.example/b", "GET /a"),
            ("GET", &long, &cut),
            ("GET", "", "GET"),
            ("GETTER", "url.path=/a", "GETTER"),
            ("render", "url.path=/a", "render"),
        ],
    );
}

fn ids_in_a_name_are_masked(engine: Engine) {
    let masked = [
        ("GET /users/7/orders/812", "GET /users/{id}/orders/{id}"),
        ("GET /users/ada.b@example.org/cart", "GET /users/{id}/cart"),
        ("GET /find?text=7 again", "GET /find again"),
        ("GET /guide#part-2", "GET /guide"),
        ("GET /files/6F9619FF-8B86-D011-B42D-00C04FC964FF.png", "GET /files/{id}.png"),
        ("sync abcdefab-cdef-abcd-efab-cdefabcdefab", "sync {id}"),
        ("invoice-2024 sent", "invoice-{id} sent"),
        ("commit 5d41402a", "commit {id}"),
        ("GET /pay/tok_1NqXyZ2eZvKYlo2C", "GET /pay/tok_{id}"),
    ];
    let kept = [
        "GET /api/v2/oauth2/s3",
        "GET /blog/hello",
        "retry 404",
        "is it ready?",
        "Shop#index",
        "commit 5d41402",
        "deadbeefcafe",
        "InternationalizationService",
        "Base64Encoder",
    ];
    let rows = masked.into_iter().chain(kept.map(|name| (name, name)));
    assert_endpoints(engine, &Vec::from_iter(rows.map(|(name, endpoint)| (name, "", endpoint))));
}

fn a_scanner_makes_one_row(engine: Engine) {
    let get = |number, path: String, status: i64| {
        request(
            number,
            "GET",
            vec![attr("url.path", path), attr("http.response.status_code", status)],
        )
    };
    let probes = (1..=600).map(|number| get(number, format!("/admin{number}.php"), 404));
    let orders = (601..=1000).map(|number| get(number, format!("/orders/{number}"), 200));
    stored_then_sealed(engine, &[&records(probes.chain(orders))], |server| {
        let rows = [("(unmatched)", 600), ("GET /orders/{id}", 400)];
        Expect::from_iter(rows.map(|(name, count)| fields!(name: name, count: count, errors: 0)))
            .assert(&server.get(Query::first_day("endpoints"))["endpoints"]);
        let probe = Query::first_day("traces").with("attr", "url.path=/admin77.php");
        assert_eq!(traces_found(server, probe.with("endpoint", "(unmatched)")), [77]);
    });
}
