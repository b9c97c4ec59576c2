"""The manual's recipe for the Collector works as printed, and bridges an outage."""

import re
import secrets
import socket
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

import answers
import collectors
import toolchains
from harness import Server
from logfiles import FORMATS, LogFiles
from processes import eventually

each_service = pytest.mark.parametrize("service", FORMATS)


@dataclass
class Run:
    server: Server
    files: LogFiles
    # When the server was away, as the API's `from` and `to`.
    outage: dict[str, float]


@pytest.fixture(scope="module")
def run(engine, tmp_path_factory):
    """Writes logs before, during and after an outage, in which the Collector restarts too."""
    toolchains.built("collector")
    folder = tmp_path_factory.mktemp(f"recipe-{engine}")
    token = secrets.token_hex(16)
    server = Server(engine, folder / "data", {"CLIFFLESS_INGEST_TOKEN": token})
    files = LogFiles(folder)

    def collector():
        environment = {
            "CLIFFLESS_URL": server.http_url,
            "INGEST_TOKEN": token,
            "LOG_DIR": files.log_dir,
            "DOCKER_DIR": files.docker_dir,
            "STATE_DIR": folder / "state",
        }
        return collectors.running(collectors.recipe(), folder, environment)

    def write_and_wait():
        files.write()
        eventually(lambda: stored(server)["logs"] >= files.count(), "every line to be stored")

    with ExitStack() as first_collector:
        with server.running():
            files.write()
            process = first_collector.enter_context(collector())
            write_and_wait()
            eventually(lambda: stored(server)["points"], "the host's metrics")
        outage = {"from": time.time()}
        files.write()
        process.wait_for_output(failed_export("logs"))

    files.write()
    with ExitStack() as cleanup:
        with collector() as process:
            # A Collector reads the host's metrics a second after it starts.
            process.wait_for_output(failed_export("metrics"))
            outage["to"] = time.time()
            cleanup.enter_context(server.running())
            write_and_wait()
            eventually(lambda: server.get("metrics", **outage)["total"], "the outage's metrics")
        yield Run(server, files, outage)


def stored(server):
    return server.get("status")["rows"]


def failed_export(signal):
    return rf'Exporting failed\. Will retry.*"otelcol.signal": "{signal}"'


def test_the_recipe_never_gives_up():
    # No test can wait for the five minutes after which the default would.
    assert re.search(r"^ +max_elapsed_time: 0\b", collectors.recipe(), re.M)


def test_nothing_is_refused(run):
    assert run.server.get("status")["refusals"] == []


@each_service
def test_every_line_is_stored_once(run, service):
    bodies = [log["body"].rstrip("\n") for log in answers.logs(run.server, service=service)]
    assert sorted(bodies) == sorted(line.text for line in run.files.lines[service])


@each_service
def test_levels_are_read_from_the_lines(run, service):
    levels = Counter(line.level for line in run.files.lines[service])
    assert answers.logs_by_level(run.server, service=service) == levels
    assert len(answers.logs(run.server, service=service, min_severity="error")) == levels["ERROR"]


@pytest.mark.parametrize("service", ["json", "logfmt", "container"])
def test_a_trace_id_in_a_field_links_its_line(run, service):
    line = run.files.lines[service][-1]
    [log] = answers.logs(run.server, trace_id=line.trace_id)
    assert (log["body"].rstrip("\n"), log["trace_id"]) == (line.text, line.trace_id)


@pytest.mark.parametrize("service", ["json", "container"])
def test_a_filter_reaches_into_a_json_line(run, service):
    line = run.files.lines[service][-1]
    [log] = answers.logs(run.server, attr=f"order.id={line.order}")
    assert log["body"].rstrip("\n") == line.text


@each_service
def test_a_line_is_found_by_its_words(run, service):
    line = run.files.lines[service][-1]
    [log] = answers.logs(run.server, search=f"{line.order} packed")
    assert log["body"].rstrip("\n") == line.text


def test_the_metrics_of_the_outage_are_stored_once(run):
    query = {"name": "system.cpu.load_average.1m", "agg": "count", "step": "1s"}
    [series] = run.server.get("metrics/query", **query, **run.outage)["series"]
    assert max(value or 0 for _, value in series["points"]) == 1


def test_the_host_reports_its_metrics(run):
    names = [row["name"] for row in run.server.get("metrics", service="host")["metrics"]]
    assert {name.split(".")[1] for name in names} >= {"cpu", "memory", "network"}


@pytest.mark.parametrize("signal", ["logs", "metrics"])
def test_the_instance_id_is_the_name_of_the_host(run, signal):
    values = run.server.get("attributes/service.instance.id", signal=signal)["values"]
    assert [row["value"] for row in values] == [socket.gethostname()]
