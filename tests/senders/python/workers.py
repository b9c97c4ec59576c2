"""Forks workers that count jobs under one resource, as a preforking server's do.

With the argument `before`, the SDK is set up and first used before the fork, as under a preloaded
application. Otherwise each worker sets up its own.
"""

import os
import sys
import time

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.metrics import Counter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

WORKERS = 3
REPORTS = 5
INTERVAL_S = 0.3


def set_up() -> tuple[Counter, InMemoryMetricReader]:
    reader = InMemoryMetricReader()
    jobs = MeterProvider([reader]).get_meter("workers").create_counter("jobs")
    jobs.add(0)
    return jobs, reader


def work(number: int, jobs: Counter, reader: InMemoryMetricReader) -> None:
    """Reports `10 ** number` more jobs each time."""
    exporter = OTLPMetricExporter()
    for _ in range(REPORTS):
        jobs.add(10**number)
        time.sleep(INTERVAL_S)
        if data := reader.get_metrics_data():
            exporter.export(data)


def main() -> None:
    shared = set_up() if sys.argv[1] == "before" else None
    for number in range(WORKERS):
        if os.fork() == 0:
            work(number, *(shared or set_up()))
            os._exit(0)
    statuses = [os.wait()[1] for _ in range(WORKERS)]
    sys.exit(any(statuses))


main()
