//! Alert rules on the fleet, of the kinds that teams write.

use serde_json::{Value, json};

use crate::profile::SERVICES;

/// PromQL and LogQL, in which `$` stands for a service.
const QUERIES: [&str; 7] = [
    r#"sum(rate(http_server_requests_total{service_name="$", http_response_status_code=~"5.."}[5m])) / sum(rate(http_server_requests_total{service_name="$"}[5m])) > 0.9"#,
    r#"histogram_quantile(0.99, sum by (le, http_route) (rate(http_server_request_duration_seconds_bucket{service_name="$"}[5m]))) > 60"#,
    r#"predict_linear(system_filesystem_utilization_ratio{service_name="$"}[1h], 4 * 3600) > 50"#,
    r#"avg by (instance) (avg_over_time(system_memory_utilization_ratio{service_name="$", state="used"}[10m])) > 5"#,
    r#"absent(messaging_queue_depth{service_name="$"})"#,
    r#"sum(count_over_time({service_name="$"} |= "refused" [5m])) > 100000"#,
    r#"sum by (host_name) (rate({service_name="$"} | detected_level="error" [5m])) > 1000"#,
];
/// The query strings of `aggregate`.
const THRESHOLDS: [&str; 3] = [
    "service=$&by=endpoint&measure=p95",
    "service=$&by=k8s.pod.name&measure=errors",
    "service=$&attr=db.response.returned_rows>=95",
];

/// The rule with this index. Each kind comes once for each service.
pub fn rule(index: usize) -> Value {
    let kinds = QUERIES.len() + THRESHOLDS.len();
    let (kind, service) = (index % kinds, SERVICES[index / kinds % SERVICES.len()]);
    let mut rule = json!({"for": "5m", "annotations": {"summary": "{{ $value | humanize }}"}});
    match QUERIES.get(kind) {
        Some(query) => rule["expr"] = query.replace('$', service).into(),
        None => {
            let query = THRESHOLDS[kind - QUERIES.len()].replace('$', service);
            rule["aggregate"] =
                json!({"query": query, "window": "5m", "operator": ">", "threshold": 1e6});
        }
    }
    rule
}
