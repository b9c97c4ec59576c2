"""The routes that read only spans: endpoints and traces."""

from collections.abc import Sequence

from filters import Json, where
from question import Question, rfc3339
from store import Store

KINDS = ["Unspecified", "Internal", "Server", "Client", "Producer", "Consumer"]
STATUSES = ["Unset", "Ok", "Error"]
IS_ENDPOINT = "endpoint != ''"


def percentile_fields(nanos: Sequence[float]) -> Json:
    return {f"p{percent}_ms": n / 1e6 for percent, n in zip((50, 95, 99), nanos, strict=True)}


def endpoints(store: Store, question: Question) -> Json:
    named = [store.contains("endpoint", part) for part in question.all("q")]
    rows = store.rows(f"""
        SELECT service, endpoint, count(*), sum(failed), sum(duration),
            {store.percentiles([50, 95, 99])}, {store.nanos("max(time)")}
        FROM spans {where(store, question, IS_ENDPOINT, *named)}
        GROUP BY service, endpoint ORDER BY service, endpoint""")
    items = [
        {
            "service": service,
            "name": name,
            "count": count,
            "errors": errors,
            "mean_ms": total / count / 1e6,
            "total_ms": total / 1e6,
            "last_seen": rfc3339(last),
            **percentile_fields(percentiles),
        }
        for service, name, count, errors, total, percentiles, last in rows
    ]
    order = question.get("order", "count")
    items.sort(
        key=lambda item: item.get(order, item.get(f"{order}_ms", 0)), reverse=order != "name"
    )
    return {"total": len(items), "endpoints": items[: question.limit]}


def chart(store: Store, question: Question) -> Json:
    metric = question.get("metric", "p95")
    counted = {"count": "count(*)", "errors": "sum(failed)"}
    measure = counted.get(metric) or f"{store.percentiles([int(metric[1:])])}[1] / 1e6"
    source = f"spans {where(store, question, IS_ENDPOINT)}"
    top = store.rows(f"""
        SELECT service, endpoint FROM {source} GROUP BY service, endpoint
        ORDER BY {measure} DESC, service, endpoint LIMIT {int(question.get("top", "5"))}""")
    series = [{"service": s, "name": name, "points": []} for s, name in [*top, ("", "Other")]]
    if top:
        ranks = " ".join(
            f"WHEN service = {store.text(service)} AND endpoint = {store.text(name)} THEN {rank}"
            for rank, (service, name) in enumerate(top)
        )
        for line, bucket, value in store.rows(f"""
            SELECT CASE {ranks} ELSE {len(top)} END AS line,
                {store.bucket(question.step)} AS bucket, {measure}
            FROM {source} GROUP BY line, bucket ORDER BY bucket"""):
            series[line]["points"].append([bucket, value])
    return {"step_ms": question.step // 10**6, "series": [s for s in series if s["points"]]}


def traces(store: Store, question: Question) -> Json:
    conditions = []
    if name := question.get("name"):
        conditions.append(f"(name = {store.text(name)} OR endpoint = {store.text(name)})")
    if status := question.get("status"):
        conditions.append(f"failed = {int(status == 'error')}")
    for bound, operator in [("min_duration", ">="), ("max_duration", "<=")]:
        if question.get(bound):
            conditions.append(f"duration {operator} {question.duration(bound)}")
    found = store.rows(f"""
        SELECT trace_id FROM spans {where(store, question, *conditions)}
        GROUP BY trace_id ORDER BY min(time) DESC LIMIT {question.limit}""")
    if not (ids := [row[0] for row in found]):
        return {"traces": []}

    start, root_first = store.nanos("time"), "(parent_id != '', time)"
    rows = store.rows(f"""
        SELECT trace_id, {store.arg_min("service", root_first)},
            {store.arg_min(f"if({IS_ENDPOINT}, endpoint, name)", root_first)},
            min({start}), max({start} + CAST(duration AS BIGINT)), count(*), sum(failed)
        FROM spans WHERE {store.of_traces(ids)} GROUP BY trace_id""")
    items = {
        trace_id: {
            "trace_id": trace_id,
            "service": service,
            "name": name,
            "time": rfc3339(first),
            "duration_ms": (end - first) / 1e6,
            "spans": spans,
            "errors": errors,
        }
        for trace_id, service, name, first, end, spans, errors in rows
    }
    return {"traces": [items[trace_id] for trace_id in ids]}


def trace(store: Store, trace_id: str) -> Json | None:
    def pairs(column: object) -> list[Json]:
        attributes = store.attributes(column).items()
        return [{"key": key, "value": {"stringValue": value}} for key, value in attributes]

    rows = store.rows(f"""
        SELECT resource, scope, span_id, parent_id, name, kind, {store.nanos("time")}, duration,
            attributes, status, status_message, event_names, event_attributes
        FROM spans WHERE {store.of_traces([trace_id])}""")
    groups = []
    for resource, scope, span_id, parent_id, name, kind, start, duration, *rest in rows:
        attributes, status, message, event_names, event_attributes = rest
        events = zip(event_names, event_attributes, strict=True)
        span = {
            "traceId": trace_id,
            "spanId": span_id,
            **({"parentSpanId": parent_id} if parent_id else {}),
            "name": name,
            "kind": KINDS.index(kind),
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(start + duration),
            "attributes": pairs(attributes),
            "events": [{"name": event, "attributes": pairs(column)} for event, column in events],
            "status": {"code": STATUSES.index(status), "message": message},
        }
        scopes = [{"scope": {"name": scope}, "spans": [span]}]
        groups.append({"resource": {"attributes": pairs(resource)}, "scopeSpans": scopes})
    return {"resourceSpans": groups} if groups else None
