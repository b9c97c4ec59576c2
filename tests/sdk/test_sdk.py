"""What the official SDK exports, the query API returns."""

from datetime import UTC, datetime

import pytest
from opentelemetry.trace import format_span_id, format_trace_id

import shop


@pytest.fixture(scope="module", autouse=True)
def sent(server, transport):
    return shop.run(server, transport)


def trace_id(span):
    return format_trace_id(span.get_span_context().trace_id)


def span_id(span):
    return format_span_id(span.get_span_context().span_id)


def rfc3339(unix_ns):
    seconds, nanos = divmod(unix_ns, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{nanos:09}Z"


def columns(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def attributes(message):
    return {pair["key"]: pair["value"] for pair in message["attributes"]}


def values(series):
    return [value for _, value in series["points"]]


def chart(server, name, agg):
    """A metric's values. The two exports may or may not share a bucket."""
    [series] = server.get("metrics/query", name=name, agg=agg)["series"]
    return values(series)


def test_every_record_is_stored_once(server):
    status = server.get("status")
    assert status["engine"] == server.engine
    assert status["rows"] == {"spans": 5, "logs": 3, "points": 10}
    assert status["refusals"] == []
    services = server.get("services")["services"]
    assert columns(services, "name", "spans", "errors", "logs", "points") == [("shop", 5, 2, 3, 10)]


def test_overview_counts_requests_and_not_their_children(server):
    totals = server.get("overview")["totals"]
    assert columns([totals], "requests", "errors", "exceptions", "logs") == [(4, 1, 1, 3)]


def test_endpoints_are_named_by_method_and_route(server):
    endpoints = server.get("endpoints")["endpoints"]
    assert columns(endpoints, "service", "name", "count", "errors", "total_ms") == [
        ("shop", "GET /items/{id}", 3, 0, 60),
        ("shop", "POST /checkout", 1, 1, 200),
    ]
    assert endpoints[0]["p50_ms"] == pytest.approx(20, rel=0.01)
    assert endpoints[0]["p99_ms"] == pytest.approx(30, rel=0.01)


def test_traces_are_listed_newest_first(server, sent):
    newest, *others = server.get("traces")["traces"]
    assert newest == {
        "trace_id": trace_id(sent.checkout),
        "service": "shop",
        "name": "POST /checkout",
        "time": rfc3339(sent.checkout.start_time),
        "duration_ms": 200,
        "spans": 2,
        "errors": 2,
    }
    assert [row["trace_id"] for row in others] == [trace_id(s) for s in reversed(sent.lookups)]


def test_traces_are_found_by_status_and_attribute(server, sent):
    def found(**filters):
        return [row["trace_id"] for row in server.get("traces", **filters)["traces"]]

    assert found(status="error") == [trace_id(sent.checkout)]
    assert found(attr=["item.id=2", "deployment.environment.name=test"]) == [
        trace_id(sent.lookups[1])
    ]


def test_a_trace_keeps_its_attributes_events_and_links(server, sent):
    spans = {}
    for by_resource in server.get(f"traces/{trace_id(sent.checkout)}")["resourceSpans"]:
        resource = attributes(by_resource["resource"])
        assert resource["service.name"] == {"stringValue": "shop"}
        assert resource["telemetry.sdk.language"] == {"stringValue": "python"}
        for by_scope in by_resource["scopeSpans"]:
            assert columns([by_scope["scope"]], "name", "version") == [("shop.web", "1.2.3")]
            spans |= {span["spanId"]: span for span in by_scope["spans"]}
    assert spans.keys() == {span_id(sent.checkout), span_id(sent.charge)}

    checkout = spans[span_id(sent.checkout)]
    assert (checkout["name"], checkout["kind"]) == ("pay", 2)
    assert checkout["startTimeUnixNano"] == str(sent.checkout.start_time)
    assert checkout["endTimeUnixNano"] == str(sent.checkout.end_time)
    assert attributes(checkout) == {
        "http.request.method": {"stringValue": "POST"},
        "http.route": {"stringValue": "/checkout"},
        "http.response.status_code": {"intValue": "502"},
        "cart.total": {"doubleValue": 19.5},
        "cart.gift": {"boolValue": True},
        "cart.items": {"arrayValue": {"values": [{"stringValue": "tea"}, {"stringValue": "café"}]}},
    }
    [event] = checkout["events"]
    assert event["name"] == "cart.loaded"
    assert event["timeUnixNano"] == str(sent.checkout.events[0].timestamp)
    assert attributes(event) == {"cart.size": {"intValue": "2"}}
    [link] = checkout["links"]
    assert link["traceId"] == trace_id(sent.lookups[0])
    assert link["spanId"] == span_id(sent.lookups[0])
    assert attributes(link) == {"reason": {"stringValue": "viewed"}}

    charge = spans[span_id(sent.charge)]
    assert charge["parentSpanId"] == span_id(sent.checkout)
    assert charge["status"] == {"code": 2, "message": "ValueError: card 4242 declined"}
    assert [event["name"] for event in charge["events"]] == ["exception"]


def test_a_raised_exception_leads_to_its_trace(server, sent):
    exceptions = server.get("exceptions")["exceptions"]
    assert columns(exceptions, "service", "type", "message", "count", "trace_id") == [
        ("shop", "ValueError", "card 4242 declined", 1, trace_id(sent.charge))
    ]
    assert exceptions[0]["stacktrace"] == sent.charge.events[0].attributes["exception.stacktrace"]


def test_logs_are_tied_to_the_span_that_was_current(server, sent):
    logs = server.get("logs", trace_id=trace_id(sent.checkout))["logs"]
    assert columns(logs, "body", "severity_number", "severity_text", "span_id") == [
        ("Payment REFUSED at the café ☕", 17, "ERROR", span_id(sent.charge)),
        ("Checkout began", 9, "INFO", span_id(sent.checkout)),
    ]
    assert logs[0]["time"] == rfc3339(sent.checkout.start_time + 100 * shop.MS)
    assert logs[0]["attributes"] == {"user.id": 42}
    assert logs[0]["resource"]["deployment.environment.name"] == "test"


def test_a_log_outside_a_span_keeps_its_structured_body(server):
    logs = server.get("logs", direction="forward", limit=1)["logs"]
    assert columns(logs, "body", "trace_id", "span_id") == [
        ({"event": "started", "workers": 4}, None, None)
    ]


def test_logs_are_found_by_text_severity_and_attribute(server):
    def found(**filters):
        return [log["body"] for log in server.get("logs", **filters)["logs"]]

    refused = "Payment REFUSED at the café ☕"
    assert found(q="refused at the CAFÉ") == [refused]
    assert found(min_severity="warn") == [refused]
    assert found(attr="user.id=42") == [refused, "Checkout began"]


def test_metrics_are_listed_with_their_types(server):
    assert columns(server.get("metrics")["metrics"], "name", "type", "unit", "description") == [
        ("latency", "histogram", "ms", ""),
        ("orders", "sum", "{order}", "Orders placed"),
        ("payload", "exponential_histogram", "By", ""),
        ("queue.depth", "gauge", "", ""),
    ]


def test_a_cumulative_counter_increases_by_what_was_added(server):
    answer = server.get("metrics/query", name="orders", agg="increase", by="region")
    increases = {series["labels"]["region"]: sum(values(series)) for series in answer["series"]}
    assert increases == {"eu": 5, "us": 4}


def test_a_gauge_keeps_each_reading(server):
    assert chart(server, "queue.depth", "max")[0] == 7.5
    assert chart(server, "queue.depth", "last")[-1] == 2.5


@pytest.mark.parametrize("name", ["latency", "payload"])
def test_a_histogram_counts_each_observation_once(server, name):
    assert sum(chart(server, name, "increase")) == 4
    assert sum(chart(server, name, "sum")) == 605
    assert chart(server, name, "min")[0] == 5
    assert chart(server, name, "max")[0] == 500


def test_histogram_percentiles_interpolate(server):
    # The second of four observations is halfway through the bucket (10, 100].
    assert chart(server, "latency", "p50")[0] == pytest.approx(55)
    # The SDK fits 5 to 500 into 160 buckets, which makes each about 4% wide.
    assert chart(server, "payload", "p50")[0] == pytest.approx(50, rel=0.05)
