//! Named tokens, and people whom a proxy vouches for. `ui/tests/people.spec.ts` has OpenID Connect.

use std::io::Read;

use serde_json::{Value, json};
use ureq::http;

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

conformance!(tokens_are_added_and_revoked_without_a_restart);

const ENGINE: Engine = Engine("sqlite");

fn ask(server: &Server, route: &str, headers: &[(&str, &str)]) -> (u16, String) {
    let (method, path) = route.split_once(' ').unwrap();
    let request = http::Request::builder().method(method).uri(format!("{}{path}", server.http_url));
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response = match method {
        "POST" => server.agent.run(request.body(r#"{"labels": {}, "duration": "1h"}"#).unwrap()),
        _ => server.agent.run(request.body(()).unwrap()),
    };
    let mut response = response.unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

/// What a caller gets for sending, reading, seeing secrets and changing a setting.
fn statuses(server: &Server, headers: &[(&str, &str)]) -> [u16; 4] {
    let headers = [headers, &[("content-type", "application/json")]].concat();
    ["POST /v1/logs", "GET /api/v1/alerts", "GET /admin/v1/channels", "POST /admin/v1/mutes"]
        .map(|route| ask(server, route, &headers).0)
}

fn with_token(server: &Server, token: &str) -> [u16; 4] {
    statuses(server, &[("authorization", &format!("Bearer {token}"))])
}

/// Runs `cliffless token`, and gives its standard output.
#[track_caller]
fn token(line: &str) -> String {
    let printed = outcome(&format!("token {line}"));
    assert!(printed.status.success(), "{line}: {}", String::from_utf8_lossy(&printed.stderr));
    String::from_utf8(printed.stdout).unwrap().trim_end().into()
}

fn tokens_are_added_and_revoked_without_a_restart(engine: Engine) {
    let mut server = Server::start(engine);
    assert!(
        fails(&format!("token add early --role read --url {}", server.http_url))
            .contains("admin first")
    );
    let admin = token(&format!("add owner --role admin --url {}", server.http_url));
    let at = |server: &Server| format!("--url {} --token {admin}", server.http_url);
    assert_eq!(statuses(&server, &[]), [200, 200, 401, 401]);
    let [sender, reader] = ["ingest", "read"]
        .map(|role| token(&format!("add {role}@work --role {role} {}", at(&server))));
    assert!(
        fails(&format!("token add owner --role read {}", at(&server))).contains("another name")
    );
    assert_eq!(token(&format!("list {}", at(&server))).matches("never").count(), 2);

    assert_eq!(statuses(&server, &[]), [401; 4]);
    assert_eq!(with_token(&server, &sender), [200, 403, 403, 403]);
    assert_eq!(with_token(&server, &reader), [403, 200, 403, 403]);
    assert_eq!(with_token(&server, &admin), [200; 4]);
    let request = Request::of(&sample(Signal::Logs, 0));
    assert_eq!(
        server.authorized(&format!("Bearer {sender}")).send(Transport::Grpc, &request).status,
        200
    );

    // Revoking a role's last token ends its live tails, and opens nothing.
    let tail = server.agent.get(format!("{}/api/v1/logs/tail", server.http_url));
    let mut tail = tail
        .header("authorization", format!("Bearer {reader}"))
        .call()
        .unwrap()
        .into_body()
        .into_reader();
    token(&format!("revoke read@work {}", at(&server)));
    assert!(fails(&format!("token revoke read@work {}", at(&server))).contains("no token"));
    let mut events = String::new();
    tail.read_to_string(&mut events).unwrap();
    assert!(events.contains("revoked"), "{events}");
    server.stop();
    let (log, files) = (server.log(), files_under(&server.data_dir()));
    let stored = files
        .iter()
        .map(|(path, ..)| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned());
    assert!(!String::from_iter(stored.chain([log])).contains(&sender));
    server.resume();
    assert_eq!([with_token(&server, &reader), statuses(&server, &[])], [[401; 4]; 2]);
    let listed = token(&format!("list {}", at(&server)));
    assert!(
        listed.lines().count() == 3 && !listed.contains("never") && !listed.contains(&sender),
        "{listed}"
    );
}

#[test]
fn the_owner_of_the_directory_needs_no_admin_token() {
    let mut server = Server::with_flags(ENGINE, "--ingest-token flag");
    let dir = format!("--data-dir {}", server.data_dir().display());
    let admin = token(&format!("add owner --role admin {dir}"));
    eventually("the server has the token", || {
        (with_token(&server, &admin) == [200; 4]).then_some(())
    });
    assert_eq!(with_token(&server, "flag"), [200, 200, 403, 403]);
    token(&format!("add grafana --role read {dir}"));
    token(&format!("revoke grafana {dir}"));
    server.restart();
    assert_eq!(statuses(&server, &[]), [401; 4]);
    server.set_flags("--allow-unauthenticated");
    server.restart();
    assert_eq!(statuses(&server, &[]), [200, 200, 401, 401]);
}

#[test]
fn only_a_trusted_proxy_names_people() {
    let flags = "--ingest-token flag --user-header Remote-User --admin-user owner";
    let server = Server::with_flags(
        ENGINE,
        &format!("{flags} --trusted-proxy 127.0.0.0/8 --public-url https://otel.example"),
    );
    let user = |name| ("remote-user", name);
    for (headers, expected) in [
        (&[][..], [401; 4]),
        (
            &[user("guest"), ("host", "otel.example"), ("authorization", "Basic cHJveHk6b3du")],
            [401, 200, 403, 403],
        ),
        (&[user("owner")], [401, 200, 200, 200]),
        (&[user("Owner")], [401, 200, 403, 403]),
        (&[user("owner"), user("guest")], [401; 4]),
        (&[user("owner"), ("host", "rebound.example:8080")], [401, 403, 403, 403]),
    ] {
        assert_eq!(statuses(&server, headers), expected, "{headers:?}");
    }
    let session: Value =
        serde_json::from_str(&ask(&server, "GET /api/auth/session", &[user("guest")]).1).unwrap();
    fields!(name: "guest", role: "read").assert(&session);

    let listed = Server::with_flags(
        ENGINE,
        &format!("{flags} --trusted-proxy 127.0.0.1 --allowed-user *@example.com"),
    );
    assert_eq!(
        ["a@example.com", "a@example.org"].map(|name| statuses(&listed, &[user(name)])[1]),
        [200, 403]
    );
    let elsewhere = Server::with_flags(ENGINE, &format!("{flags} --trusted-proxy 192.0.2.0/24"));
    assert_eq!(statuses(&elsewhere, &[user("owner"), ("x-forwarded-for", "192.0.2.1")]), [401; 4]);
}

#[test]
fn a_refusal_names_the_sender_behind_trusted_proxies() {
    for (trusted, header, sender) in [
        (
            "127.0.0.1,192.0.2.0/24",
            ("x-forwarded-for", "198.51.100.1, 203.0.113.9, 192.0.2.7"),
            "203.0.113.9",
        ),
        ("127.0.0.1", ("forwarded", "for=\"[2001:db8::1]:4711\";proto=https"), "2001:db8::1"),
        ("127.0.0.1", ("x-forwarded-for", "203.0.113.9, unknown"), "127.0.0.1"),
        ("192.0.2.0/24", ("x-forwarded-for", "203.0.113.9"), "127.0.0.1"),
    ] {
        let server =
            Server::with_flags(ENGINE, &format!("--ingest-token flag --trusted-proxy {trusted}"));
        assert_eq!(ask(&server, "POST /v1/logs", &[header]).0, 401);
        assert_eq!(server.get("status")["refusals"][0]["sender"], sender);
    }
}

#[test]
fn no_other_site_makes_a_browser_change_anything() {
    let json = ("content-type", "application/json");
    // A browser adds a remembered password, as a proxy adds its header, whichever site asks.
    for (flags, proof) in [
        ("", ("accept", "*/*")),
        ("--admin-token secret", ("authorization", "Basic OnNlY3JldA==")),
        ("--trusted-proxy 127.0.0.1 --user-header X-User --admin-user owner", ("x-user", "owner")),
    ] {
        let server = Server::with_flags(ENGINE, flags);
        for (headers, status) in [
            (&[json, ("origin", "https://other.example")][..], 403),
            (&[json, ("origin", "null")], 403),
            (&[json, ("sec-fetch-site", "same-site"), ("sec-fetch-dest", "document")], 403),
            (&[("content-type", "text/plain")], 400),
        ] {
            assert_eq!(
                ask(&server, "POST /admin/v1/mutes", &[headers, &[proof]].concat()).0,
                status,
                "{flags} {headers:?}"
            );
        }
        let mutes = || {
            serde_json::from_str::<Value>(&ask(&server, "GET /api/v1/alerts", &[proof]).1).unwrap()
                ["mutes"]
                .take()
        };
        assert_eq!(mutes(), json!([]));
        assert_eq!(
            ask(&server, "POST /admin/v1/mutes", &[json, proof, ("origin", &server.http_url)]).0,
            200
        );
        assert_eq!(items(&mutes()).len(), 1);
    }
}

#[test]
fn opening_a_server_to_others_does_not_open_its_settings() {
    for flags in [
        "--allow-unauthenticated --allowed-host otel.example",
        "--allowed-host otel.example,127.0.0.1",
    ] {
        let server = Server::with_flags(ENGINE, flags);
        for header in [("host", "otel.example"), ("x-forwarded-for", "203.0.113.9")] {
            assert_eq!(statuses(&server, &[header]), [200, 200, 403, 403], "{flags}");
        }
        let backup = || ask(&server, "GET /admin/v1/settings", &[("host", "otel.example")]).0;
        assert_eq!((backup(), statuses(&server, &[]), backup()), (200, [200; 4], 403));
    }
}

#[test]
fn a_sign_in_that_would_admit_all_or_none_is_refused() {
    let data = tempfile::tempdir().unwrap().path().join("data");
    let provider = ["--oidc-issuer", "http://127.0.0.1:1", "--oidc-client-id", "us"];
    assert!(refusal_to_start(&data, &provider).contains("--allowed-user"));
    assert!(refusal_to_start(&data, &["--admin-user", "owner"]).contains("--user-header"));

    // A provider that is down keeps no server from starting, and leaves it closed.
    let server = Server::with_flags(ENGINE, &format!("{} --admin-user owner", provider.join(" ")));
    assert_eq!(statuses(&server, &[("cookie", "cliffless_session=e30.e30")]), [200, 401, 401, 401]);
    assert_eq!(ask(&server, "GET /api/auth/login", &[]).0, 502);
    assert_eq!(ask(&server, "GET /api/auth/callback?code=a&state=b", &[]).0, 403);
}

#[test]
fn only_an_admins_preview_runs_templates() {
    let server =
        Server::with_flags(ENGINE, "--ingest-token in --read-token read --admin-token admin");
    let rule =
        json!({"expr": "vector(1)", "annotations": {"a": "{{ print 12 34 }}", "b": "plain"}});
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("rule", &rule.to_string())
        .finish();
    let runs = ["Bearer read", "Bearer admin"].map(|token| {
        let route = format!("GET /api/v1/alerts/preview?{query}");
        let (_, answer) = ask(&server, &route, &[("authorization", token)]);
        assert!(answer.contains("plain"), "{answer}");
        answer.contains("12 34")
    });
    assert_eq!(runs, [false, true]);
}
