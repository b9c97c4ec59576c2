"""The route `logs`."""

import json

from filters import Json, where
from question import Question, rfc3339
from store import Store


def page(store: Store, question: Question) -> Json:
    conditions = []
    if question.min_severity:
        conditions.append(f"severity >= {question.min_severity}")
    if part := question.get("q"):
        conditions.append(store.contains("body", part))
    if trace_id := question.get("trace_id"):
        conditions.append(f"trace_id = {store.text(trace_id)}")
    source = f"logs {where(store, question, *conditions)}"
    order = store.log_order.format("ASC" if question.get("direction") == "forward" else "DESC")
    rows = store.rows(f"""
        SELECT {store.nanos("time")}, service, severity, severity_text, body, attributes, resource,
            trace_id, span_id
        FROM {source} ORDER BY {order} LIMIT {question.limit + 1}""")

    # The API lets a search stop at a full page, so a peer need not count its matches either.
    total, exact = len(rows), len(rows) <= question.limit
    if not (exact or part or question.get("attr")):
        total, exact = store.rows(f"SELECT count(*) FROM {source}")[0][0], True
    logs = [
        {
            "time": rfc3339(time),
            "service": service,
            "severity_number": severity,
            "severity_text": text,
            # A structured body is stored as its JSON text.
            "body": json.loads(body) if body.startswith('{"') else body,
            "attributes": store.attributes(attributes),
            "resource": store.attributes(resource),
            "trace_id": trace or None,
            "span_id": span or None,
        }
        for time, service, severity, text, body, attributes, resource, trace, span in rows
    ]
    return {"total": total, "total_exact": exact, "logs": logs[: question.limit]}
