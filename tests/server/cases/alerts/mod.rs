//! Alerts, from telemetry to the message. Most cases run the server's clock fast.

mod builtin;
mod channels;
mod copies;
mod files;
mod prometheus;
mod rules;

use serde_json::{Value, json};

use crate::harness::*;
use crate::otlp::build::*;
use crate::otlp::*;

/// The clock of a server that is started with [`Self::flag`].
#[derive(Clone, Copy)]
struct Clock {
    since: u64,
    speed: u64,
}

fn real_now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

impl Clock {
    fn times(speed: u64) -> Self {
        Self { since: real_now(), speed }
    }

    fn flag(self) -> String {
        format!("CLIFFLESS_TEST_CLOCK={},{}", self.since, self.speed)
    }

    fn now(self) -> u64 {
        self.since + (real_now() - self.since) * self.speed
    }

    /// Reports the depth of a service's queue, which [`deep_queue`] watches.
    fn set_depth(self, client: &Client, service: &str, depth: f64) {
        let point = NumberDataPoint { time_unix_nano: self.now(), ..number(0, depth) };
        client.store(&records_from(
            &origin(vec![attr("service.name", service)]),
            [gauge("depth", point)],
        ));
    }
}

/// A rule that fires for each service whose queue is deeper than 10.
fn deep_queue() -> Value {
    json!({
        "expr": "max by (service_name) (last_over_time(depth[1d])) > 10",
        "interval": "2s",
        "annotations": {"summary": "{{ $labels.service_name }} has {{ $value }} waiting"},
    })
}

/// A webhook's message in short, such as `firing cart/ServiceErrors`.
fn gist(message: &Received) -> String {
    let message = message.json();
    let alerts = items(&message["alerts"]).iter().map(|alert| {
        let label = |name: &str| alert["labels"][name].as_str();
        format!(
            "{}/{}",
            label("service").or(label("service_name")).unwrap_or_default(),
            label("alertname").unwrap()
        )
    });
    format!("{} {}", message["status"].as_str().unwrap(), Vec::from_iter(alerts).join(" "))
}

fn gists(inbox: &Inbox) -> Vec<String> {
    inbox.all().iter().map(gist).collect()
}

/// Waits until `count` alerts fire, and gives them.
#[track_caller]
fn firing(client: &Client, count: usize) -> Vec<Value> {
    eventually(&format!("{count} alerts fire"), || {
        let all = client.get("alerts")["alerts"].take();
        let firing =
            Vec::from_iter(items(&all).iter().filter(|it| !it["fired_at"].is_null()).cloned());
        (firing.len() == count).then_some(firing)
    })
}

/// Waits until the server has recorded that every message has been delivered.
#[track_caller]
fn delivered(client: &Client) {
    let is_empty = |channel: &Value| channel["waiting"] == 0;
    eventually("no message waits", || {
        items(&client.get("alerts")["channels"]).iter().all(is_empty).then_some(())
    });
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in: {text}"));
}
