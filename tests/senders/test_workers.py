"""Counters of forked workers, which share their resource."""

import pytest

import answers
import processes
import toolchains
from harness import Server

# What `python/workers.py` counts: three workers, with five reports each.
JOBS = 5 * (1 + 10 + 100)


@pytest.fixture
def run_workers(engine, tmp_path):
    """Gives a server that has taken the workers' counts, given when they set up their SDK."""
    toolchains.skip_if_lacking("python")
    with Server(engine, tmp_path).running() as server:

        def run(moment):
            environment = {
                "OTEL_RESOURCE_ATTRIBUTES": "service.name=pool,service.instance.id=one",
                "OTEL_EXPORTER_OTLP_ENDPOINT": server.http_url,
            }
            command = ["venv/bin/python", "workers.py", moment]
            folder, output = toolchains.built("python"), tmp_path / "workers.log"
            with processes.running(command, folder, environment, output) as process:
                process.wait_for_success()
            return server

        yield run


def test_start_times_tell_workers_apart_across_a_restart(run_workers):
    for _ in range(2):
        server = run_workers("after")
    chart = server.get("metrics/query", name="jobs", agg="increase")
    assert answers.total(chart["series"][0]["points"]) == 2 * JOBS
    assert chart["warnings"] == server.get("status")["series"]["shared"] == []


def test_workers_that_share_a_start_time_are_right_or_reported(run_workers):
    """An SDK that notices the fork tells them apart itself. Otherwise nothing can."""
    server = run_workers("before")
    chart = server.get("metrics/query", name="jobs", agg="increase")
    shared = [one["metric"] for one in server.get("status")["series"]["shared"]]
    if server.get("metrics")["metrics"][0]["series"] > 1:
        assert answers.total(chart["series"][0]["points"]) == JOBS
        assert chart["warnings"] == shared == []
    else:
        assert "service.instance.id" in chart["warnings"][0]
        assert shared == ["jobs"]
