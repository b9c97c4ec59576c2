//! Lines of text and JSON, over HTTP.

use super::*;

conformance!(
    each_known_form_gives_its_time_level_and_message,
    a_file_reads_alike_however_it_was_saved;
    embedded: rarer_forms_keep_their_time_and_level,
);

pub const FILE: &str = include_str!("../../../fixtures/lines.log");

fn each_known_form_gives_its_time_level_and_message(engine: Engine) {
    let server = Server::start(engine);
    assert_eq!(server.push("/v1/lines", &[], FILE.as_bytes()), (204, String::new()));
    let logs = server.all_logs();
    let summary = |log: &Value| {
        let [time, body] = ["time", "body"].map(|it| log[it].as_str().unwrap());
        let names = ["UNSPECIFIED", "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"];
        let severity = names[log["severity_number"].as_u64().unwrap().div_ceil(4) as usize];
        let time = time.strip_prefix("2024-03-09T00:00:").map_or("now", |it| &it[..5]);
        format!("{time} {severity} {} {:.32}", body.lines().count(), body.lines().next().unwrap())
    };
    let expected = [
        "01.50 ERROR 2 ERROR payment failed",
        "02.00 UNSPECIFIED 1 a long line, cut in two",
        "03.00 WARN 1 from containerd",
        "04.00 ERROR 1 bad key",
        "05.00 WARN 1 WARNING: café is low",
        "06.25 ERROR 1 from pino",
        "07.25 DEBUG 1 from zap",
        "08.00 INFO 1 from logback",
        "09.00 ERROR 1 from tracing",
        r#"10.00 UNSPECIFIED 1 {"time":"2024-03-09T00:00:10Z",""#,
        "11.00 ERROR 1 203.0.113.9 - ann [09/Mar/2024:0",
        "12.00 ERROR 11 2024-03-09T00:00:12Z ERROR could",
        "13.00 ERROR 5 2024-03-09T00:00:13Z ERROR reque",
        "14.00 INFO 1 2024-03-09T00:00:14Z INFO all is",
        "now UNSPECIFIED 1   an indented line, which is no ",
        "now ERROR 2 TypeError: x is not a function",
        "now FATAL 6 panic: nil map",
        r#"now UNSPECIFIED 1 {"msg": "cut short"#,
    ];
    assert_eq!(Vec::from_iter(logs.iter().map(summary)), expected);
    assert_eq!([3, 4, 5].map(|it| &logs[it]["service"]), ["sshd", "shop", "unknown_service"]);
    assert_eq!(
        logs[5]["attributes"],
        json!({"pid": 1, "req": {"id": "18446744073709551615", "tags": [1.5, null]}})
    );
    let request = json!({
        "http.request.method": "GET", "url.path": "/cart", "url.query": "id=7",
        "network.protocol.version": "1.1", "http.response.status_code": 502,
        "http.response.body.size": 157, "client.address": "203.0.113.9", "user.name": "ann",
        "user_agent.original": "curl/8.5",
    });
    assert_eq!(logs[10]["attributes"], request);
}

fn rarer_forms_keep_their_time_and_level(engine: Engine) {
    let server = Server::start(engine);
    let journal = r#"{"__REALTIME_TIMESTAMP":"1709942401000000","PRIORITY":"4","MESSAGE":"#;
    let lines = [
        &format!(r#"{journal}["one","two"]}}"#),
        &format!("{journal}null}}"),
        r#"time=2024-03-09T00:00:01Z level=warn msg="from slog""#,
        r#"{"time":"2024-03-09T00:00:01Z","level":"WARN+2","msg":"from slog"}"#,
        r#"{"@t":"2024-03-09T00:00:01Z","@m":"from Serilog"}"#,
        r#"a.example:443 ::1 - - [09/Mar/2024:00:00:01 +0000] "GET / HTTP/1.1" 404 1"#,
        "thread 'main' panicked at a.rs:2:5: \nboom\nstack backtrace: \n  0: main\nnote: more",
    ];
    assert_eq!(server.push("/v1/lines", &[], lines.join("\n").as_bytes()).0, 204);
    let summary = |log: &Value| {
        let [time, body] = ["time", "body"].map(|it| log[it].as_str().unwrap());
        (time.starts_with("2024"), log["severity_number"].as_u64().unwrap(), body.lines().count())
    };
    let warning = (true, 13, 1);
    let expected =
        [(true, 13, 2), warning, warning, warning, (true, 9, 1), warning, (false, 17, 5)];
    assert_eq!(Vec::from_iter(server.all_logs().iter().map(summary)), expected);
}

fn a_file_reads_alike_however_it_was_saved(engine: Engine) {
    let server = Server::start(engine);
    let windows = format!("\u{feff}{}\r\n\r\n", FILE.replace('\n', "\r\n"));
    // The last is the first again, which is no retry: a line may be logged twice.
    let forms = [FILE, &windows, &FILE.replace('\n', "\r"), FILE.trim_end(), FILE];
    for (number, text) in forms.into_iter().enumerate() {
        assert_eq!(
            server.push(&format!("/v1/lines?service={}", number % 4), &[], text.as_bytes()).0,
            204
        );
    }
    let of = |service: &str| {
        Vec::from_iter(
            server
                .log_fields(["/service", "/body", "/severity_number"])
                .into_iter()
                .filter(|it| it[0] == service)
                .map(|it| json!([it[1], it[2]])),
        )
    };
    assert!(of("0").len() == 36 && of("1").len() == 18 && of("1") == of("2") && of("2") == of("3"));

    let utf16 = Vec::from_iter(FILE.encode_utf16().flat_map(u16::to_le_bytes));
    assert!(server.push("/v1/lines", &[], &utf16).1.contains("UTF-16"));
    assert!(server.push("/v1/lines?servce=a", &[], b"a").1.contains("takes service and host"));
    let deep = format!(r#"{{"msg":"deep","a":{}1{}}}"#, "[".repeat(100), "]".repeat(100));
    let odd = [&b"caf\xe9\n"[..], deep.as_bytes(), b"\n", "é".repeat(600_000).as_bytes()].concat();
    assert_eq!(server.push("/v1/lines?service=odd", &[], &odd).0, 204);
    let bodies = Vec::from_iter(
        server.export("export/logs?service=odd").iter().map(|it| format!("{:?}", it.log().body)),
    );
    assert_eq!((bodies.len(), bodies.concat().matches('é').count()), (4, 600_000));
}
