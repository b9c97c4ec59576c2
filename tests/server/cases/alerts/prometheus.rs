//! The same rule files in Prometheus, and our alerts in its Alertmanager.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use rand::prelude::*;

use super::*;

conformance!(needs prometheus; embedded: a_rule_file_fires_at_the_same_times, alertmanager_passes_on_one_message_for_each_change);

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/alerts.yml");
const MINUTES: u64 = 120;

/// Has `promtool` run Prometheus's rule engine on seeded samples, and expect the alerts that are
/// previewed here. The preview and the scheduler move alerts on by the same code.
fn a_rule_file_fires_at_the_same_times(engine: Engine) {
    for_each_seed(|mut random| {
        let server = Server::with_flags(engine, &format!("--rules {RULES}"));
        // Prometheus 2 includes a range's left edge, so no sample lies on a minute.
        let input = ["cart", "mail"].map(|job| {
            let depths = Vec::from_iter((0..MINUTES).map(|it| (job == "cart" || !(50..65).contains(&it)).then(|| random.random_range(0..10_000))));
            let points = (0..).zip(&depths).filter_map(|(minute, depth)| Some(number(minute, (*depth)?.into())));
            let points = points.map(|it| gauge("depth", NumberDataPoint { time_unix_nano: it.time_unix_nano + 30 * SECOND, ..it }));
            server.store(&records_from(&origin(vec![attr("service.name", job)]), points));
            let values = depths.iter().map(|depth| format!("_ {}", depth.map_or("_".into(), |it: u32| it.to_string())));
            json!({"series": format!("depth{{job=\"{job}\"}}"), "values": Vec::from_iter(values).join(" ")})
        });
        let (mut firing, mut whole) = (BTreeMap::<u64, Vec<Value>>::new(), Vec::new());
        for listed in items(&server.get("alerts/rules")["rules"]) {
            let (name, range) =
                (listed["name"].as_str().unwrap(), [0, 60 * MINUTES].map(|it| T0 / SECOND + it));
            // Prometheus has no evaluations before the start.
            let from = range[0]
                + humantime::parse_duration(listed["rule"]["for"].as_str().unwrap())
                    .unwrap()
                    .as_secs();
            let preview = server.get(
                Query::new("alerts/preview")
                    .with("rule", &listed["rule"])
                    .with("name", name)
                    .with("from", from)
                    .with("to", range[1]),
            );
            assert!(preview["count"] != 0, "{name} never fires");
            let minute_of = |time: &Value| {
                time.as_str().map_or(MINUTES, |it| {
                    60 * it[11..13].parse::<u64>().unwrap() + it[14..16].parse::<u64>().unwrap()
                })
            };
            for minute in 0..MINUTES {
                let alerts = Vec::from_iter(items(&preview["alerts"]).iter().filter(|it| {
                    (minute_of(&it["fired_at"])..minute_of(&it["ended_at"])).contains(&minute)
                }));
                firing.entry(minute).or_default().extend(alerts.iter().map(|alert| {
                    let labels = alert["labels"].as_object().unwrap().iter().map(|(name, value)| format!("{name}={value},"));
                    json!({"labels": format!("ALERTS{{{}alertstate=\"firing\"}}", String::from_iter(labels)), "value": 1})
                }));
                // A preview has an alert's annotations as they were when it fired.
                if alerts.iter().all(|alert| minute_of(&alert["fired_at"]) == minute) {
                    let expected = alerts.iter().map(|it| json!({"exp_labels": it["labels"], "exp_annotations": it["annotations"]}));
                    whole.push(json!({"eval_time": format!("{minute}m"), "alertname": name, "exp_alerts": Value::from_iter(expected)}));
                }
            }
        }
        let firing = firing.iter().map(|(minute, all)| json!({"expr": "ALERTS{alertstate=\"firing\"}", "eval_time": format!("{minute}m"), "exp_samples": all}));
        let test = json!({"interval": "30s", "input_series": input, "alert_rule_test": whole, "promql_expr_test": Value::from_iter(firing)});
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(
            &file,
            json!({"rule_files": [RULES], "evaluation_interval": "1m", "tests": [test]})
                .to_string(),
        )
        .unwrap();
        let outcome =
            Command::new("promtool").args(["test", "rules"]).arg(file.path()).output().unwrap();
        assert!(
            outcome.status.success(),
            "{:.3000}",
            String::from_utf8_lossy(&[outcome.stdout, outcome.stderr].concat())
        );
    });
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn alertmanager_passes_on_one_message_for_each_change(engine: Engine) {
    let (dir, hook, clock) = (tempfile::tempdir().unwrap(), Inbox::webhook(), Clock::times(1));
    let route = json!({"receiver": "hook", "group_wait": "0s", "group_interval": "1s"});
    let receiver = json!({"name": "hook", "webhook_configs": [{"url": hook.url()}]});
    fs::write(
        dir.path().join("alertmanager.yml"),
        json!({"route": route, "receivers": [receiver]}).to_string(),
    )
    .unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let flags = [
        "--config.file=alertmanager.yml",
        "--storage.path=.",
        "--cluster.listen-address=",
        &format!("--web.listen-address={address}"),
    ];
    let _alertmanager = Running(
        Command::new("prometheus-alertmanager")
            .args(flags)
            .current_dir(&dir)
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );

    let server = Server::start(engine);
    server.admin(
        "PUT",
        "channels/manager",
        json!({"kind": "alertmanager", "url": format!("http://{address}")}),
    );
    server.admin("PUT", "rules/Deep", deep_queue());
    for (index, depth) in [11.0, 0.0].into_iter().enumerate() {
        clock.set_depth(&server, "cart", depth);
        hook.nth(index);
    }
    assert_eq!(gists(&hook), ["firing cart/Deep", "resolved cart/Deep"]);
    assert_has(&hook.nth(0).body, &["cart has 11 waiting", "/#/alerts/rule?id=Deep"]);
}
