//! The level of a log that has no severity number.

use serde_json::json;

use super::grafana::lines_found;
use super::*;

conformance!(
    common_loggers_names_are_levels,
    a_level_is_read_from_a_field,
    a_level_is_read_from_a_leading_word,
);

const LEVELS: [&str; 7] = ["unknown", "trace", "debug", "info", "warn", "error", "fatal"];

/// The list, the filter, the volume and Loki's `detected_level` must agree on each log's level.
fn assert_levels(engine: Engine, rows: Vec<(LogRecord, &str)>) {
    stored_then_sealed(engine, &[&numbered(rows.iter().map(|row| row.0.clone()))], |server| {
        let forward = Query::first_day("logs").with("direction", "forward");
        let numbers = server.column(forward, "logs", "severity_number");
        assert_eq!(items(&numbers).len(), rows.len());
        assert_rows(rows.iter().zip(items(&numbers)).map(|((log, level), number)| {
            let shown = LEVELS[number.as_u64().unwrap().div_ceil(4) as usize];
            (format!("{} {:?} {:?}", log.severity_text, log.body, log.attributes), shown, *level)
        }));
        let places = |levels: &[&str]| {
            Vec::from_iter(
                (1..).zip(&rows).filter(|(_, row)| levels.contains(&row.1)).map(|it| it.0),
            )
        };
        assert_eq!(logs_found(server, "min_severity", "error"), places(&["error", "fatal"]));
        for level in LEVELS {
            assert_eq!(
                lines_found(server, &format!("| detected_level=\"{level}\"")),
                places(&[level])
            );
        }
        let volume = server.column(Query::first_day("logs/volume"), "series", "points");
        let counts = LEVELS.map(|level| places(&[level]).len() as f64).into_iter();
        assert_eq!(
            Vec::from_iter(items(&volume).iter().map(sum)),
            Vec::from_iter(counts.filter(|&it| it > 0.0))
        );
    });
}

fn common_loggers_names_are_levels(engine: Engine) {
    let names = [
        ("TRACE4 finest Verbose TRC vrb", "trace"),
        ("debug FINE finer DBG", "debug"),
        ("Information informational NOTICE INF", "info"),
        ("warn2 WARNING WRN", "warn"),
        ("Error ERR SEVERE", "error"),
        ("CRITICAL crit alert emerg Emergency panic DPANIC FTL", "fatal"),
        ("loud warn5 errors", "unknown"),
    ];
    let rows = names.into_iter().flat_map(|(names, level)| {
        names.split(' ').map(move |it| (LogRecord { severity_text: it.into(), ..log("") }, level))
    });
    assert_levels(engine, rows.collect());
}

fn a_level_is_read_from_a_field(engine: Engine) {
    let texts = [
        (r#"{"level":"error","msg":"no"}"#, "error"),
        (r#"{"msg":"level=error", "Level": "Warning"}"#, "warn"),
        (r#"{"level":10}"#, "trace"),
        (r#"{"level":30,"time":1709942400000}"#, "info"),
        (r#"{"level":50}"#, "error"),
        (r#"{"level":60}"#, "fatal"),
        (r#"{"@level":"debug"}"#, "debug"),
        (r#"{"log":{"level":"warn"}}"#, "warn"),
        (r#"{"log.level":"warn"}"#, "warn"),
        (r#"{"levelname":"CRITICAL"}"#, "fatal"),
        (r#"{"level":400,"level_name":"ERROR"}"#, "error"),
        (r#"{"severity":"INFO"}"#, "info"),
        (r#"{"SeverityText":"INFO"}"#, "info"),
        (r#"{"level":"\u0065rror"}"#, "error"),
        (r#"{"level":3}"#, "unknown"),
        (r#"{"level":"penthouse"}"#, "unknown"),
        (r#"{"battery":{"level":50}}"#, "unknown"),
        (r#"{"msg":"\"level\":\"error\""}"#, "unknown"),
        (r#"time=2024-03-09T00:00:00Z level=error msg="no funds""#, "error"),
        (r#"t=1 lvl="WARN""#, "warn"),
        (r#"msg="set level=error now" level=info"#, "info"),
        ("sublevel=error", "unknown"),
        ("INFO alert sent severity=critical", "info"),
        (r#"{"severity":"critical","level":"info"}"#, "info"),
        (r#"{"level":40,"levelname":"ERROR"}"#, "error"),
        (r#"{"@l":"Error","l":20}"#, "error"),
    ];
    let body = json!({"level": "error"}).to_string();
    let mut rows = Vec::from_iter(texts.map(|(text, level)| (log(text), level)));
    rows.extend([
        (log(vec![attr("level", "error")]), "error"),
        (log(vec![attr("log", vec![attr("level", 40)])]), "warn"),
        (log_with("", vec![attr("log.level", "ERROR")]), "error"),
        (log_with("", vec![attr("log", vec![attr("level", "debug")])]), "debug"),
        (log_with(&*body, vec![attr("LEVEL", "info")]), "info"),
        (log_with(&*body, vec![attr("level", "loud")]), "error"),
        (LogRecord { severity_text: "warn".into(), ..log(&*body) }, "warn"),
        (LogRecord { severity_text: "loud".into(), ..log(&*body) }, "error"),
        (LogRecord { severity_number: 5, ..log(&*body) }, "debug"),
    ]);
    assert_levels(engine, rows);
}

fn a_level_is_read_from_a_leading_word(engine: Engine) {
    let texts = [
        ("ERROR no funds", "error"),
        ("WARN", "warn"),
        ("ERROR:root:no funds", "error"),
        ("warning: unused", "warn"),
        ("[info] started", "info"),
        ("panic: nil map", "fatal"),
        ("\x1b[31mERROR\x1b[0m no funds", "error"),
        ("2024-03-09T00:00:01.250Z  INFO 7 --- [main] o.s.App : started", "info"),
        ("2024-03-09 00:00:01,250 - shop.till - WARNING - low", "warn"),
        ("2024-03-09 00:00:01.250 | DEBUG    | till:charge:4 - asked", "debug"),
        ("2024/03/09 00:00:01 [error] 29#29: *1 open() failed", "error"),
        ("00:00:01.250 [http-nio-8080-exec-1] ERROR org.shop.Till - no", "error"),
        ("[2024-03-09 00:00:01 +0000] [7] [CRITICAL] WORKER TIMEOUT", "fatal"),
        ("[00:00:01 WRN] low", "warn"),
        ("2024-03-09T00:00:01.250Z\terror\ttill/till.go:4\tno funds", "error"),
        ("Mar 09, 2024 00:00:01 SEVERE no funds", "error"),
        ("E0309 00:00:01.250000       1 till.go:4] no funds", "error"),
        ("I0309 00:00:01.250000       1 till.go:4] error rates are fine", "info"),
        ("INFO retrying after ERROR", "info"),
        ("Error rates are fine", "unknown"),
        ("info about the order", "unknown"),
        ("ERRORS were counted", "unknown"),
        ("ERROR_COUNT=0", "unknown"),
        ("no ERROR was seen", "unknown"),
        ("2024-03-09 00:00:01 the error was mine", "unknown"),
        ("10.0.0.7 - - [09/Mar/2024:00:00:01 +0000] \"GET /error HTTP/1.1\" 200 5", "unknown"),
        ("E123 is a colour", "unknown"),
        ("", "unknown"),
    ];
    assert_levels(engine, texts.map(|(text, level)| (log(text), level)).into());
}
