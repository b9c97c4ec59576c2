"""What a Debian server emits gets in: from Prometheus, node-exporter, rsyslog and nginx."""

import json
import math
import os
import shutil
import socket
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

import collectors
import processes
from harness import BINARY, Server
from processes import eventually

# Prometheus 2 includes a range's left edge, and 3 does not. So the times avoid one.
QUERIES = [
    '{job="node"}',
    '{job="node", __name__=~"node_(cpu|memory|network).*"}[5s]',
    "sum by (mode) (rate(node_cpu_seconds_total[5s]))",
    "irate(node_context_switches_total[5s])",
    "increase(promhttp_metric_handler_requests_total[5s])",
    "1 - node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes",
    "max_over_time(node_load1[5s]) * on (instance) group_left (release) node_uname_info",
    'go_gc_duration_seconds{quantile=~"0.5|1"}',
    "histogram_quantile(0.9, sum by (le) (prometheus_http_response_size_bytes_bucket))",
    'count by (job) ({__name__=~".+"})',
    "up",
]


def program(name):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    return path or pytest.skip(f"needs Debian's {name}")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def run(command, folder):
    return processes.running(command, folder, {}, folder / f"{Path(command[0]).name}.out")


def ask(url, query, when):
    """A query's samples, by their labels and times. Gives none while the server starts."""
    with (
        suppress(URLError),
        urlopen(f"{url}/api/v1/query?{urlencode({'query': query, 'time': when})}") as answer,
    ):
        return {
            (json.dumps(series["metric"], sort_keys=True), time): float(value)
            for series in json.load(answer)["data"]["result"]
            for time, value in series.get("values") or [series["value"]]
        }
    return {}


def is_close(one, other):
    return math.isclose(one, other, rel_tol=1e-9) or (math.isnan(one) and math.isnan(other))


def test_prometheus_and_we_give_the_same_answers(engine, tmp_path):
    node, own = free_address(), free_address()
    # Only the collectors that read /proc, so that it asks no other socket.
    collected = ["cpu", "diskstats", "filesystem", "loadavg", "meminfo", "netdev", "stat", "uname"]
    exporter = [program("prometheus-node-exporter"), f"--web.listen-address={node}"]
    exporter += ["--collector.disable-defaults", *(f"--collector.{name}" for name in collected)]
    settings = {"CLIFFLESS_SCRAPE": f"direct=http://{node}", "CLIFFLESS_SCRAPE_INTERVAL": "1s"}
    with ExitStack() as stack:
        server = stack.enter_context(Server(engine, tmp_path / "data").running())
        scraper = stack.enter_context(Server(engine, tmp_path / "scraped", settings).running())
        jobs = {"node": node, "prometheus": own}
        configuration = {
            "global": {"scrape_interval": "1s"},
            "scrape_configs": [
                {"job_name": name, "static_configs": [{"targets": [at]}]}
                for name, at in jobs.items()
            ],
            "remote_write": [
                {
                    "url": f"{server.http_url}/api/v1/write",
                    "queue_config": {"batch_send_deadline": "200ms"},
                }
            ],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps(configuration))
        flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            f"--web.listen-address={own}",
        ]
        stack.enter_context(run([program("prometheus"), *flags], tmp_path))
        theirs, ours = f"http://{own}", f"{server.http_url}/prometheus"

        def wait_for(url, query):
            eventually(lambda: ask(url, query, time.time()), query)

        with run(exporter, tmp_path):
            wait_for(ours, 'sum_over_time(up{job="node"}[1m]) >= 7')
            while_up = time.time() - 1
            names = 'count by (__name__) ({__name__=~"node_.*|go_.*", job=~"node|direct"})'
            scraped = ask(f"{scraper.http_url}/prometheus", names, round(while_up))
            assert scraped == ask(theirs, names, round(while_up)) != {}
        wait_for(ours, 'count_over_time((up{job="node"} == 0)[1m:1s]) >= 3')
        wait_for(f"{scraper.http_url}/prometheus", "up == 0")

        # The second time is after the exporter's end, which only staleness markers show.
        for when, all_answer in [(while_up, True), (time.time() - 1, False)]:
            edges = {at for _, at in ask(theirs, "up[1m]", time.time())}
            when = next(
                at
                for step in range(9)
                if round((at := round(when + step / 100, 3)) - 5, 3) not in edges
            )
            for query in QUERIES:
                expected, actual = ask(theirs, query, when), ask(ours, query, when)
                assert expected or not all_answer, query
                assert actual.keys() == expected.keys(), query
                assert all(is_close(actual[key], expected[key]) for key in expected), query


def counts(server, key, total):
    """The number of logs with each value of a key, once there are that many in all."""
    eventually(lambda: server.get("status")["rows"]["logs"] >= total, f"{total} logs")
    groups = server.get("aggregate", signal="logs", by=key, top=1000, points="false", to="now+1m")[
        "groups"
    ]
    return Counter({group["labels"].get(key): group["value"] for group in groups})


def with_syslog(engine, folder):
    address = free_address()
    return Server(engine, folder / "data", {"CLIFFLESS_SYSLOG_ADDR": address}), address


def test_rsyslog_delivers_each_line_in_each_form(engine, tmp_path):
    server, address = with_syslog(engine, tmp_path)
    target = f'type="omfwd" target="127.0.0.1" port="{address.split(":")[1]}"'
    new = 'template="RSYSLOG_SyslogProtocol23Format"'
    forms = ['protocol="tcp"', f'protocol="tcp" tcp_framing="octet-counted" {new}', "", new]
    (tmp_path / "rsyslog.conf").write_text(
        f'module(load="imuxsock" SysSock.Use="off")\n'
        f'input(type="imuxsock" Socket="{tmp_path}/log")\n'
        + "".join(f"local3.* action({target} {form})\n" for form in forms)
    )
    lines = [f"order {number}: «paid»" for number in range(50)]
    with (
        server.running(),
        run([program("rsyslogd"), "-n", "-f", tmp_path / "rsyslog.conf", "-iNONE"], tmp_path),
    ):
        eventually((tmp_path / "log").exists, "rsyslog's socket")
        logger = [
            "logger",
            "--socket",
            tmp_path / "log",
            "-t",
            "shop",
            "-i",
            "-p",
            "local3.warning",
        ]
        subprocess.run(logger, input="\n".join(lines).encode(), check=True)
        assert counts(server, "service", 200) == {"shop": 200}
        logs = server.get("logs", limit=1000, min_severity="warn", attr="process.pid>0")["logs"]
        assert Counter(log["body"] for log in logs) == dict.fromkeys(lines, len(forms))


def test_nginx_delivers_each_request_by_syslog_and_by_its_rotated_file(engine, tmp_path):
    (server, address), site = with_syslog(engine, tmp_path), free_address()
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    (tmp_path / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            {" ".join(f"{kind}_temp_path temp;" for kind in kinds)}
            access_log access.log; access_log syslog:server={address},tag=by_syslog;
            server {{
                listen {site}; location / {{ return 200; }} location /down {{ return 503; }}
            }}
        }}""")
    nginx = [program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
    with server.running(), run(nginx, tmp_path):
        eventually((tmp_path / "nginx.pid").exists, "nginx to start")
        send = [
            BINARY,
            "send",
            "--service",
            "by_file",
            "--url",
            server.http_url,
            "--state-dir",
            "state",
        ]
        with run([*send, "--follow", "access.log"], tmp_path):
            for round_number in range(3):
                for path in 20 * ["/cart?id=7"] + 5 * ["/down"]:
                    with suppress(HTTPError):
                        urlopen(f"http://{site}{path}").close()
                counts(server, "service", 50)
                (tmp_path / "access.log").rename(tmp_path / f"access.log-{round_number}")
                subprocess.run([*nginx, "-s", "reopen"], check=True)
                eventually((tmp_path / "access.log").exists, "nginx to open a new log")
            assert counts(server, "service", 150) == {"by_file": 75, "by_syslog": 75}
        assert counts(server, "url.path", 150) == {"/cart": 120, "/down": 30}
        assert counts(server, "severity", 150) == {"INFO": 120, "ERROR": 30}


def test_the_collector_delivers_each_line_by_syslog(engine, tmp_path):
    server, address = with_syslog(engine, tmp_path)
    lines = [f"line {number}" for number in range(500)]
    (tmp_path / "app.log").write_text("\n".join(lines) + "\n")
    copy = {"type": "copy", "from": "body", "to": "attributes.message"}
    target = {
        "endpoint": "127.0.0.1",
        "port": int(address.split(":")[1]),
        "tls": {"insecure": True},
    }
    exporters = {f"syslog/{form}": target | {"protocol": form} for form in ["rfc3164", "rfc5424"]}
    configuration = {
        "receivers": {
            "file_log": {"include": ["app.log"], "start_at": "beginning", "operators": [copy]}
        },
        "exporters": exporters,
        "service": {
            "pipelines": {"logs": {"receivers": ["file_log"], "exporters": list(exporters)}},
            "telemetry": {"metrics": {"level": "none"}},
        },
    }
    with server.running(), collectors.running(json.dumps(configuration), tmp_path, {}):
        eventually(lambda: server.get("status")["rows"]["logs"] >= 1000, "every line")
        logs = server.get("logs", limit=2000, **{"from": 0})["logs"]
        assert Counter(log["body"] for log in logs) == dict.fromkeys(lines, 2)
