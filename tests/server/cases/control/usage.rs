//! What each service has sent.

use serde_json::{Value, json};

use super::*;
use crate::harness::*;

conformance!(usage_counts_each_service_and_signal_by_arrival);

fn usage_counts_each_service_and_signal_by_arrival(engine: Engine) {
    let cap = if engine == CLICKHOUSE { "" } else { "--max-disk 1GiB" };
    let mut server = Server::with_flags(engine, cap);
    let wordy = of_service("wordy", (0..300).map(|line| log(format!("{line:0300}"))));
    server.store(&[wordy, sample(Signal::Logs, 0)].concat());
    server.store(&sample(Signal::Traces, 0));
    for _ in ["a head", "a sealed partition"] {
        let usage = server.get("usage");
        let mut rows = Vec::from_iter(
            items(&usage["services"])
                .iter()
                .map(|it| json!([it["name"], it["signal"], it["rows"]])),
        );
        rows.sort_by_key(Value::to_string);
        assert_eq!(
            json!(rows),
            json!([["shop", "logs", 3], ["shop", "traces", 3], ["wordy", "logs", 300]])
        );
        let wordy = items(&usage["services"]).iter().find(|it| it["name"] == "wordy").unwrap();
        // Less than an hour of history counts as an hour.
        assert_eq!(wordy["rows_per_day"], 24 * 300);
        assert!(
            (1..=server.get("status")["disk_bytes"].as_u64().unwrap())
                .contains(&wordy["bytes"].as_u64().unwrap())
        );
        let days = (engine != CLICKHOUSE)
            .then(|| f64::from(1 << 30) / usage["bytes_per_day"].as_f64().unwrap());
        assert_eq!(usage["days_that_fit"], json!(days));
        server.restart();
    }
    assert_eq!(server.get("usage?to=now-1h")["services"], json!([]));
}
