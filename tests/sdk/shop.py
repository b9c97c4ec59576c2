"""A small instrumented service: what it sends is what the tests expect back."""

import logging
import math
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from logging.handlers import BufferingHandler

import grpc
from opentelemetry.exporter.otlp.proto import http
from opentelemetry.exporter.otlp.proto.grpc import log_exporter as grpc_logs
from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc_metrics
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_traces
from opentelemetry.exporter.otlp.proto.http import log_exporter as http_logs
from opentelemetry.exporter.otlp.proto.http import metric_exporter as http_metrics
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_traces
from opentelemetry.logs import SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation, View
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Span, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Link, SpanKind, use_span

MS = 1_000_000


@dataclass
class Sent:
    """The spans whose ids and times the SDK chose."""

    lookups: list[Span]
    checkout: Span
    charge: Span


def run(server, transport):
    """Exports all three signals, and returns once the server has acknowledged them."""
    span_exporter, log_exporter, metric_exporter = exporters(server, transport)
    resource = Resource.create({"service.name": "shop", "deployment.environment.name": "test"})
    traces = TracerProvider(resource=resource)
    traces.add_span_processor(BatchSpanProcessor(span_exporter))
    logs = LoggerProvider(resource=resource)
    logs.add_log_record_processor(BatchLogRecordProcessor(log_exporter))
    metrics = MeterProvider(
        resource=resource,
        # With no timer, only a flush makes points, so their number is known.
        metric_readers=[PeriodicExportingMetricReader(metric_exporter, math.inf)],
        views=[
            View(instrument_name="payload", aggregation=ExponentialBucketHistogramAggregation())
        ],
    )
    with no_sdk_warnings(), ExitStack() as cleanup:
        for provider in (traces, logs, metrics):
            cleanup.callback(provider.shutdown)
        sent = serve_requests(traces.get_tracer("shop.web", "1.2.3"), logs.get_logger("shop.web"))
        assert traces.force_flush()
        assert logs.force_flush()
        measure(metrics)
    return sent


def exporters(server, transport):
    gzip = transport.endswith("-gzip")
    if transport.startswith("grpc"):
        compression = grpc.Compression.Gzip if gzip else grpc.Compression.NoCompression
        return (
            grpc_traces.OTLPSpanExporter(server.grpc_url, compression=compression),
            grpc_logs.OTLPLogExporter(server.grpc_url, compression=compression),
            grpc_metrics.OTLPMetricExporter(server.grpc_url, compression=compression),
        )
    compression = http.Compression.Gzip if gzip else http.Compression.NoCompression
    return (
        http_traces.OTLPSpanExporter(f"{server.http_url}/v1/traces", compression=compression),
        http_logs.OTLPLogExporter(f"{server.http_url}/v1/logs", compression=compression),
        http_metrics.OTLPMetricExporter(f"{server.http_url}/v1/metrics", compression=compression),
    )


@contextmanager
def no_sdk_warnings():
    """The SDK only logs a failed or retried export; `force_flush` succeeds regardless."""
    handler = BufferingHandler(capacity=math.inf)
    handler.setLevel(logging.WARNING)
    logger = logging.getLogger("opentelemetry")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
    assert not handler.buffer, [record.getMessage() for record in handler.buffer]


def serve_requests(tracer, logger):
    """Three lookups of 10, 20 and 30 ms, then a checkout of 200 ms whose charge fails."""
    start = time.time_ns() - 10_000 * MS

    @contextmanager
    def span(name, start_ms, duration_ms, **options):
        started = tracer.start_span(name, start_time=start + start_ms * MS, **options)
        try:
            with use_span(started):
                yield started
        finally:
            started.end(start + (start_ms + duration_ms) * MS)

    def log(at_ms, severity, body, attributes=None):
        logger.emit(
            timestamp=start + at_ms * MS,
            severity_number=severity,
            severity_text=severity.name,
            body=body,
            attributes=attributes,
        )

    log(0, SeverityNumber.INFO, {"event": "started", "workers": 4})

    lookups = []
    for item in (1, 2, 3):
        attributes = request_attributes("GET", "/items/{id}", 200) | {"item.id": item}
        with span("lookup", 100 * item, 10 * item, kind=SpanKind.SERVER) as lookup:
            lookup.set_attributes(attributes)
            lookups.append(lookup)

    attributes = request_attributes("POST", "/checkout", 502)
    links = [Link(lookups[0].get_span_context(), {"reason": "viewed"})]
    with span("pay", 1000, 200, kind=SpanKind.SERVER, attributes=attributes, links=links) as pay:
        pay.set_attributes({"cart.total": 19.5, "cart.gift": True, "cart.items": ["tea", "café"]})
        pay.add_event("cart.loaded", {"cart.size": 2}, start + 1010 * MS)
        log(1020, SeverityNumber.INFO, "Checkout began", {"user.id": 42})
        with suppress(ValueError), span("charge", 1050, 100, kind=SpanKind.CLIENT) as charge:
            log(1100, SeverityNumber.ERROR, "Payment REFUSED at the café ☕", {"user.id": 42})
            raise ValueError("card 4242 declined")

    return Sent(lookups, pay, charge)


def request_attributes(method, route, status):
    return {"http.request.method": method, "http.route": route, "http.response.status_code": status}


def measure(provider):
    """Two cumulative exports of five series each."""
    meter = provider.get_meter("shop.web")
    orders = meter.create_counter("orders", "{order}", "Orders placed")
    latency = meter.create_histogram(
        "latency", "ms", explicit_bucket_boundaries_advisory=[10, 100, 1000]
    )
    payload = meter.create_histogram("payload", "By")
    queue = meter.create_gauge("queue.depth")

    orders.add(3, {"region": "eu"})
    orders.add(4, {"region": "us"})
    for value in (5, 50, 50, 500):
        latency.record(value)
        payload.record(value)
    queue.set(7.5)
    assert provider.force_flush()

    orders.add(2, {"region": "eu"})
    queue.set(2.5)
    assert provider.force_flush()
