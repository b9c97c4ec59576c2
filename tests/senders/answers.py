"""Ways to read the API's answers."""

from collections import Counter


def logs(server, **filters):
    answer = server.get("logs", limit=10_000, **filters)
    assert answer["next_cursor"] is None
    return answer["logs"]


def total(points):
    return sum(value or 0 for _, value in points)


def logs_by_level(server, **filters):
    series = server.get("logs/volume", **filters)["series"]
    return Counter({one["severity"]: total(one["points"]) for one in series})


def spans(server, trace_id):
    """A trace's spans, as OTLP/JSON, each with its `service`."""
    return [
        span | {"service": attributes(group["resource"])["service.name"]}
        for group in server.get(f"traces/{trace_id}")["resourceSpans"]
        for scope in group["scopeSpans"]
        for span in scope["spans"]
    ]


def attributes(message):
    pairs = message.get("attributes", [])
    return {pair["key"]: next(iter(pair["value"].values()), None) for pair in pairs}
