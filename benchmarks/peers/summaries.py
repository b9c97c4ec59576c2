"""The routes that read more than one signal."""

from collections import defaultdict

from filters import Json, where
from question import SECOND, Question, rfc3339
from spans import IS_ENDPOINT, percentile_fields
from store import EXCEPTION_PARTS, Row, Store

#: No span of the profiles lasts longer, so the peers need not look further back for its events.
LONGEST_SPAN = 600 * SECOND


def services(store: Store, question: Question) -> Json:
    blank = {"spans": 0, "errors": 0, "p95_ms": None, "logs": 0, "points": 0, "last_seen": ""}
    items: defaultdict[str, Json] = defaultdict(lambda: dict(blank))
    for table in ("spans", "logs", "points"):
        more = f", sum(failed), {store.percentiles([95])}[1] / 1e6" if table == "spans" else ""
        for name, last, *figures in store.rows(f"""
            SELECT service, {store.nanos("max(time)")}, count(*){more}
            FROM {table} {where(store, question)} GROUP BY service"""):
            item = items[name]
            item.update(zip((table, "errors", "p95_ms"), figures, strict=False))
            item.update(name=name, last_seen=max(item["last_seen"], rfc3339(last)))
    return {"services": [items[name] for name in sorted(items)]}


def _throws(store: Store, question: Question) -> str:
    """A `FROM` item with a row for each throw: all the records of one group in one trace."""

    def select(source: str, column: str, time: str, look_back: int) -> str:
        kind, message, stack = (store.attribute(column, f"exception.{p}") for p in EXCEPTION_PARTS)
        start, end = (store.instant(question.time(edge)) for edge in ("from", "to"))
        thrown = f"fingerprint != 0 AND {time} >= {start} AND {time} < {end}"
        return f"""
            SELECT {time} AS thrown, service, trace_id, fingerprint,
                {kind} AS class, {message} AS said, {stack} AS frames
            FROM {source} {where(store, question, thrown, look_back=look_back)}"""

    return f"""(
        SELECT service, class, fingerprint, trace_id, min(thrown) AS time, max(thrown) AS latest,
            {store.arg_max("said", "thrown")} AS message,
            {store.arg_max("frames", "thrown")} AS stack
        FROM ({select(store.span_events, "event", "event_time", LONGEST_SPAN)}
            UNION ALL {select("logs", "attributes", "time", 0)})
        GROUP BY service, class, fingerprint, trace_id,
            if(trace_id = '', {store.nanos("thrown")}, 0))"""


def exceptions(store: Store, question: Question) -> Json:
    newest = ", ".join(store.arg_max(it, "latest") for it in ("message", "stack", "trace_id"))
    rows = store.rows(f"""
        SELECT service, class, fingerprint, {store.bucket(question.step)} AS bucket, count(*),
            {store.nanos("min(time)")}, {store.nanos("max(latest)")}, {newest}
        FROM {_throws(store, question)}
        GROUP BY service, class, fingerprint, bucket ORDER BY bucket""")
    groups: dict[tuple[str, int], Json] = {}
    for service, kind, fingerprint, bucket, count, first, last, message, stack, trace_id in rows:
        group = groups.setdefault(
            (service, fingerprint),
            {
                "service": service,
                "type": kind,
                "count": 0,
                "first_seen": rfc3339(first),
                "points": [],
            },
        )
        group["count"] += count
        group["points"].append([bucket, count])
        group.update(
            last_seen=rfc3339(last), message=message, stacktrace=stack, trace_id=trace_id or None
        )
    items = sorted(groups.values(), key=lambda group: -group["count"])
    return {"total": len(items), "exceptions": items[: question.limit]}


def overview(store: Store, question: Question) -> Json:
    def requests(row: Row, nanos: int) -> Json:
        count, errors, percentiles = row
        rates = {"request_rate": count * SECOND / nanos, "error_rate": errors / count}
        return {"requests": count, "errors": errors, **rates, **percentile_fields(percentiles)}

    totals: Json = {"requests": 0, "errors": 0, "request_rate": 0, "exceptions": 0, "logs": 0}
    names = [*totals, "error_rate", "p50_ms", "p95_ms", "p99_ms"]
    series: dict[str, list[Row]] = {name: [] for name in names}
    bucket = f"{store.bucket(question.step)} AS bucket"
    # One scan gives both the buckets and, as the row that `ROLLUP` adds, the totals.
    for is_total, start, *row in store.rows(f"""
        SELECT grouping(bucket), bucket, count(*), sum(failed), {store.percentiles([50, 95, 99])}
        FROM (SELECT {bucket}, failed, duration FROM spans {where(store, question, IS_ENDPOINT)})
        GROUP BY ROLLUP (bucket) HAVING count(*) > 0 ORDER BY bucket"""):
        if is_total:
            totals |= requests(row, question.time("to") - question.time("from"))
        else:
            for name, value in requests(row, question.step).items():
                series[name].append([start, value])
    sources = {
        "exceptions": _throws(store, question),
        "logs": f"logs {where(store, question)}",
    }
    for name, source in sources.items():
        sql = f"SELECT {bucket}, count(*) FROM {source} GROUP BY bucket ORDER BY bucket"
        series[name] = list(store.rows(sql))
        totals[name] = sum(count for _, count in series[name])
    return {"step_ms": question.step // 10**6, "totals": totals, "series": series}
