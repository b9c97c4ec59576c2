//! Tokens, and what other web sites' pages can do.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ureq::http;

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

const ENGINE: Engine = Engine("sqlite");
const TOKENS: &str = "--ingest-token in-secret --read-token re-secret --admin-token ad-secret";

fn ask(server: &Server, method: &str, path: &str, headers: &[(&str, &str)]) -> http::Response<()> {
    let request = http::Request::builder().method(method).uri(format!("{}{path}", server.http_url));
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response = match method {
        "POST" => {
            server.agent.run(request.header("content-type", "application/json").body("{}").unwrap())
        }
        _ => server.agent.run(request.body(()).unwrap()),
    };
    response.unwrap().map(drop)
}

#[test]
fn each_token_opens_its_own_routes_and_is_never_shown() {
    let mut server = Server::with_flags(ENGINE, TOKENS);
    let basic = |pair| format!("Basic {}", BASE64_STANDARD.encode(pair));
    let cases = [
        (String::new(), [401, 401, 401]),
        ("Bearer wrong-secret".into(), [401, 401, 401]),
        ("Bearer in-secre".into(), [401, 401, 401]),
        ("in-secret".into(), [401, 401, 401]),
        (basic("in-secret:wrong-secret"), [401, 401, 401]),
        ("bearer in-secret".into(), [200, 403, 403]),
        (basic("in-secret:"), [200, 403, 403]),
        (basic("grafana:re-secret"), [403, 200, 403]),
        ("Bearer ad-secret".into(), [200, 200, 404]),
    ];
    let request = Request::of(&sample(Signal::Logs, 0));
    for (authorization, [ingest, read, admin]) in cases {
        let _context = Context(authorization.clone());
        let client = if authorization.is_empty() {
            server.clone()
        } else {
            server.authorized(&authorization)
        };
        assert_eq!(Transport::ALL.map(|it| client.send(it, &request).status), [ingest; 3]);
        let reads = ["/api/v1/logs", "/api/v1/status", "/api/v1/export/logs", "/metrics"];
        assert_eq!(reads.map(|path| client.fetch(path).0), [read; 4]);
        assert_eq!(client.fetch("/admin/anything").0, admin);
        assert_eq!(["/healthz", "/readyz"].map(|path| client.fetch(path).0), [200; 2]);
    }
    assert!(ask(&server, "GET", "/api/v1/logs", &[]).headers().contains_key("www-authenticate"));
    assert!(server.run(&["export", "logs", "--token", "re-secret"]).status.success());

    let status = server.authorized("Bearer re-secret").get("status");
    assert_eq!(status["rows"]["logs"], 27);
    server.stop();
    let shown = [status.to_string(), server.banner.concat(), server.log()].concat();
    assert!(shown.contains("unauthorized") && !shown.contains("secre"), "{shown}");
}

#[test]
fn a_token_may_come_from_a_file_but_may_not_be_empty() {
    let dir = tempfile::tempdir().unwrap();
    let (file, data) = (dir.path().join("token"), dir.path().join("data"));
    let flags = ["--read-token-file", file.to_str().unwrap()];
    assert!(refusal_to_start(&data, &flags).contains("--read-token-file"));
    std::fs::write(&file, "\n").unwrap();
    assert!(refusal_to_start(&data, &flags).contains("empty"));
    assert!(refusal_to_start(&data, &["CLIFFLESS_INGEST_TOKEN="]).contains("empty"));

    std::fs::write(&file, "from-file\r\n").unwrap();
    let server = Server::with_flags(ENGINE, &flags.join(" "));
    server.store(&sample(Signal::Logs, 0));
    assert_eq!([server.fetch("/api/v1/logs").0, server.fetch("/admin/anything").0], [401; 2]);
    assert_eq!(server.authorized("Bearer from-file").rows(Signal::Logs), 3);
}

#[test]
fn listening_beyond_loopback_without_tokens_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let error = refusal_to_start(&dir.path().join("data"), &["--http-addr", "0.0.0.0:0"]);
    assert!(error.contains("--read-token") && error.contains("--allow-unauthenticated"), "{error}");
    assert!(!dir.path().join("data").exists());
}

#[test]
fn no_other_site_reaches_the_api_through_a_browser() {
    let server = Server::with_flags(ENGINE, "--allowed-host otel.example");
    let (site, dest) = ("sec-fetch-site", "sec-fetch-dest");
    let cases: [(&[_], u16); 12] = [
        (&[("host", "localhost:4318")], 200),
        (&[("host", "[::1]:4318")], 200),
        (&[("host", "OTEL.example")], 200),
        (&[("origin", &*server.http_url)], 200),
        (&[(site, "cross-site"), (dest, "document")], 200),
        (&[("host", "rebound.example:4318"), (site, "same-origin")], 403),
        (&[("host", "localhost.rebound.example")], 403),
        (&[("origin", "https://other.example")], 403),
        (&[("origin", "http://127.0.0.1:1")], 403),
        (&[("origin", "null")], 403),
        (&[(site, "cross-site"), (dest, "image")], 403),
        (&[(site, "same-site"), (dest, "iframe")], 403),
    ];
    for (headers, status) in cases {
        for path in ["/api/v1/logs", "/metrics"] {
            assert_eq!(ask(&server, "GET", path, headers).status(), status, "{path} {headers:?}");
        }
    }
    // An SDK in a container knows the server by any name. A page always names its origin.
    let send = |headers| ask(&server, "POST", "/v1/logs", headers).status();
    assert_eq!(send(&[("host", "cliffless:4318")]), 200);
    assert_eq!(send(&[("host", "rebound.example"), ("origin", "http://rebound.example")]), 403);
}

#[test]
fn listed_origins_may_send_and_do_no_more() {
    let server =
        Server::with_flags(ENGINE, &format!("{TOKENS} --cors-origin https://shop.example"));
    let (shop, other) = (("origin", "https://shop.example"), ("origin", "https://other.example"));
    let asks = ("access-control-request-headers", "authorization,content-type");
    let token = ("authorization", "Bearer ad-secret");
    let outcome = |method, path, headers: &[_]| {
        let response = ask(&server, method, path, headers);
        (
            response.status().as_u16(),
            response.headers().get("access-control-allow-origin").is_some_and(|it| it == shop.1),
        )
    };
    assert_eq!(outcome("OPTIONS", "/v1/traces", &[shop, asks]), (204, true));
    assert_eq!(
        ask(&server, "OPTIONS", "/v1/traces", &[shop, asks]).headers()["access-control-allow-headers"],
        asks.1
    );
    assert_eq!(outcome("POST", "/v1/traces", &[shop, token]), (200, true));
    assert_eq!(outcome("POST", "/v1/traces", &[shop]), (401, true));
    assert_eq!(outcome("OPTIONS", "/v1/traces", &[other, asks]), (403, false));
    assert_eq!(outcome("POST", "/v1/traces", &[other, token]), (403, false));
    assert_eq!(outcome("OPTIONS", "/api/v1/logs", &[shop, asks]), (403, false));
    assert_eq!(outcome("GET", "/api/v1/logs", &[shop, token]), (403, false));
}
