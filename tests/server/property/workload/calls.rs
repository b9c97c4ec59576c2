//! What a span says of the call that it served or made.

use rand::prelude::*;

use super::Choices;
use crate::otlp::build::*;
use crate::otlp::*;

const ROUTES: [&str; 3] = ["/items/{id}", "/cart", "/100%_off"];

pub fn name(rng: &mut SmallRng) -> String {
    let (number, hash, uuid) = (rng.random_range(1000..9999), rng.random::<u64>(), uuid(rng));
    match rng.random_range(0..10) {
        0..4 => rng.pick(&["SELECT", "render", "Écrire", "/items/{id}", "", "job 7"]).into(),
        4..8 => rng.pick(&["GET", "GET", "POST", "HTTP GET", "HTTP"]).into(),
        8 => rng.pick(&[format!("GET /items/{number}?page=2"), "GET /.env".into()]),
        _ => rng.pick(&[format!("job {number}"), format!("sync-{hash:016x}7"), uuid]),
    }
}

pub fn uuid(rng: &mut SmallRng) -> String {
    let hex = hex::encode(rng.random::<[u8; 16]>());
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// Old names, new names, both at odds, or none.
pub fn attributes(rng: &mut SmallRng) -> Vec<KeyValue> {
    let path = rng.pick(&["/login", "/items/7", "/items/8/parts", "/users/ada@example.com"]);
    let mut all = vec![
        attr("http.route", rng.pick(&ROUTES)),
        attr("http.request.method", rng.pick(&["GET", "POST"])),
        attr("http.method", "GET"),
        attr("http.response.status_code", status(rng, &[200, 200, 404, 499, 500])),
        attr("http.status_code", status(rng, &[200, 200, 404, 503])),
        rng.pick(&[attr("url.path", path), attr("http.target", format!("{path}?page=2"))]),
        attr(rng.pick(&["url.full", "http.url"]), "https://shop.example/cart/12?x=/1#top"),
    ];
    all.retain(|_| rng.one_in(3));
    let others = [
        attr("rpc.grpc.status_code", rng.random_range(0..17_i64)),
        attr("rpc.response.status_code", rng.pick(&["OK", "NOT_FOUND", "INTERNAL", "unavailable"])),
        attr(rng.pick(&["db.system", "db.system.name"]), rng.pick(&["redis", "sqlite"])),
    ];
    all.extend(rng.maybe(4, &others));
    all
}

/// An HTTP status code, which some senders write as text.
pub fn status(rng: &mut SmallRng, codes: &[i64]) -> AnyValue {
    let code = rng.pick(codes);
    if rng.one_in(4) { any(code.to_string()) } else { any(code) }
}

/// A path that no other span has. Most are of one endpoint.
pub fn unique_path(rng: &mut SmallRng, serial: u64) -> KeyValue {
    let folder = if rng.one_in(10) { "/blog/p" } else { "/items/" };
    attr("url.path", format!("{folder}{serial}"))
}

/// Unknown, local and remote parents, with and without the flag for a sampled trace.
pub fn flags(rng: &mut SmallRng) -> u32 {
    rng.pick(&[0, 1, 0x100, 0x101, 0x300, 0x301])
}

/// Mostly none. The thresholds keep a half, a quarter and three quarters.
pub fn trace_state(rng: &mut SmallRng) -> String {
    let states = ["ot=th:8", "ot=th:c", "ot=th:4", "a=b,ot=rv:f1e2d3c4b5a697;th:c0", "other=th:8"];
    rng.maybe(8, &states).unwrap_or_default().into()
}
