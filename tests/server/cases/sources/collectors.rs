//! Scrapes, and the host's own metrics.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use super::*;
use crate::cases::grafana::brief;

conformance!(a_scrape_follows_its_target_up_and_down; embedded: the_host_and_the_server_report_themselves);

#[track_caller]
fn wait_for(server: &Server, query: &str, expected: &str) {
    let query = Query::new("/prometheus/api/v1/query").with("query", query);
    let what = format!("{query} gives {expected:?}, and not {:?}", brief(&server.ask(&query)));
    eventually(&what, || (brief(&server.ask(&query)) == expected).then_some(()));
}

fn a_scrape_follows_its_target_up_and_down(engine: Engine) {
    let first = "# HELP a_total Some \\n help.\n# TYPE a_total counter\r\na_total{job=\"own\",b=\"\\\"\"} 3\n\ngone 1e3\n";
    let (listener, page) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(first)));
    let (address, served) = (listener.local_addr().unwrap(), page.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = Vec::from_iter(
                BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|it| !it.is_empty()),
            );
            let is_right = head.concat().starts_with("GET /metrics ")
                && head.concat().contains("Basic bWU6cHc=");
            let (status, page) = (if is_right { 200 } else { 404 }, served.lock().unwrap());
            let _ = write!(stream, "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{page}");
        }
    });
    let server = Server::with_flags(
        engine,
        &format!("--scrape app=http://me:pw@{address} --scrape-interval 500ms"),
    );
    let (all, target) = (r#"{__name__!~"scrape.*"}"#, format!("instance={address},job=app"));
    let all = &all.replace('{', r#"{job="app","#);
    let own = format!("__name__=a_total,b=\",exported_job=own,{target} => 3");
    wait_for(
        &server,
        all,
        &format!("{own}; __name__=gone,{target} => 1000; __name__=up,{target} => 1"),
    );
    *page.lock().unwrap() = first.strip_suffix("gone 1e3\n").unwrap();
    wait_for(&server, all, &format!("{own}; __name__=up,{target} => 1"));
    *page.lock().unwrap() = "fine 1\n<html>";
    wait_for(&server, all, &format!("__name__=up,{target} => 0"));
    let refusals = server.get("status")["refusals"].to_string();
    assert!(
        refusals.contains("line 2 is not in Prometheus's text format") && !refusals.contains("pw"),
        "{refusals}"
    );
}

fn the_host_and_the_server_report_themselves(engine: Engine) {
    let server = Server::with_flags(engine, "--host-metrics --scrape-interval 200ms");
    let total = std::fs::read_to_string("/proc/meminfo").unwrap();
    let total: u64 = total.split_whitespace().nth(1).unwrap().parse().unwrap();
    wait_for(&server, "sum(system_memory_usage_bytes)", &format!(" => {}", 1024 * total));
    wait_for(&server, "sum(system_cpu_utilization_ratio)", " => 1");
    wait_for(&server, "count(rate(system_cpu_time_seconds_total[1m]))", " => 8");
    wait_for(
        &server,
        r#"sum(system_filesystem_utilization_ratio{system_filesystem_mountpoint="/"})"#,
        " => 1",
    );
    wait_for(
        &server,
        r#"count(system_network_io_bytes_total{network_interface_name="lo"} > 0)"#,
        " => 2",
    );
    wait_for(&server, "sum by (job) (cliffless_ready)", "job=cliffless => 1");
}
