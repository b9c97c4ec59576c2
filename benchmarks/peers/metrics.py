"""The route `metrics/query`, for the aggregations that the probes use."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from filters import Json, where
from question import SECOND, Question
from store import Row, Store

LOOK_BACK = 3600 * SECOND
ADDED = "CASE WHEN whole THEN value WHEN follows THEN value - earlier ELSE 0 END"


def query(store: Store, question: Question) -> Json:
    agg, by = question.get("agg", "avg"), question.all("by")
    labels = [f"{_label(store, key)} AS label_{index}" for index, key in enumerate(by)]
    columns = ", ".join(["name", *labels, f"{store.bucket(question.step)} AS bucket"])
    keys = ", ".join(["name", *(f"label_{index}" for index in range(len(by))), "bucket"])
    named = f"name IN {store.texts(question.all('name'))}"

    rows: Sequence[Row]
    if agg in ("avg", "sum", "min", "max", "count"):
        source = f"points {where(store, question, named)}"
        rows = store.rows(f"SELECT {columns}, {agg}(value) FROM {source} GROUP BY {keys}")
    elif agg == "increase":
        source = _increases(store, question, columns, named, "value", "value")
        rows = store.rows(f"SELECT {keys}, sum({ADDED}) FROM {source} GROUP BY {keys}")
    elif agg == "rate":
        source = _increases(store, question, f"{columns}, series", named, "value", "value")
        rows = list(_rates(question, store.rows(_stretches(question, keys, source))))
    elif agg in ("p50", "p90", "p95", "p99"):
        source = _increases(store, question, f"{columns}, bounds", named, "counts", "observations")
        sums = store.rows(store.bucket_sums(f"{keys}, bounds", f"{source} WHERE whole OR follows"))
        rows = list(_percentiles(sums, int(agg[1:]) / 100))
    else:
        raise NotImplementedError(f"agg={agg}")

    lines: defaultdict[tuple[str, ...], list[Row]] = defaultdict(list)
    for *line, bucket, value in sorted(map(tuple, rows)):
        lines[tuple(line)].append([bucket, value])
    series = [
        {"name": name, "labels": dict(zip(by, values, strict=True)), "points": points}
        for (name, *values), points in lines.items()
    ]
    return {"step_ms": question.step // 10**6, "series": series}


def _label(store: Store, key: str) -> str:
    if key == "service":
        return key
    own, inherited = (store.attribute(column, key) for column in ("attributes", "resource"))
    return f"if({own} != '', {own}, {inherited})"


def _increases(
    store: Store, question: Question, columns: str, named: str, measure: str, rising: str
) -> str:
    """A `FROM` item that says what each point adds, by the API's rules.

    That is its `whole` measure, else the difference from the `earlier` one that it `follows`, else
    nothing. A fall in `rising` is a reset.
    """
    return f"""(
        SELECT *,
            cumulative = 0 OR (started < moment
                AND if(near, restarted, moment - started <= {LOOK_BACK})) AS whole,
            near AND NOT restarted AS follows
        FROM (
            SELECT {columns}, cumulative, {measure}, lag({measure}) OVER own AS earlier,
                {store.nanos("time")} AS moment, {store.nanos("start_time")} AS started,
                lag(moment, 1, 0) OVER own AS previous, moment - previous <= {LOOK_BACK} AS near,
                lead(started, 1, 0) OVER own AS successor,
                (started != 0 AND started != lag(started) OVER own)
                    OR (monotonic = 1 AND {rising} < lag({rising}) OVER own) AS restarted
            FROM points {where(store, question, named, look_back=LOOK_BACK)}
            WINDOW own AS (PARTITION BY series ORDER BY time)
        ) WHERE moment >= {question.time("from")}
    )"""


def _stretches(question: Question, keys: str, source: str) -> str:
    """A query for increases with the times that they cover, and their successors' start times.

    Those that lie within a bucket are added up, and are not `apart`. Those that cross an edge, or
    that end a process, each have a row.
    """
    step = question.step
    return f"""
        SELECT {keys}, sum(added), min(since), max(moment), min(successor), apart
        FROM (
            SELECT {keys}, series, moment, successor, {ADDED} AS added,
                if(whole, started, previous) AS since,
                if(successor = started AND since >= {question.time("from")}
                    AND since >= moment - moment % {step}, 0, moment) AS apart
            FROM {source} WHERE whole OR follows
        ) GROUP BY {keys}, apart, if(apart = 0, 0, series)"""


def _rates(question: Question, stretches: Sequence[Row]) -> Iterator[Row]:
    """Spreads increases over their times. A line is taken to have no gap."""
    lines: defaultdict[tuple[str, ...], list[Row]] = defaultdict(list)
    for *line, _, added, since, until, successor, apart in stretches:
        lines[tuple(line)].append([added, *map(int, (since, until, successor, apart))])
    step = question.step
    for key, own in lines.items():
        first = max(question.time("from"), min(row[1] for row in own))
        last = max(row[2] for row in own)
        sums: defaultdict[int, float] = defaultdict(float)
        for added, since, until, successor, apart in own:
            # A process keeps its pace until it restarts or the line ends, unless a report is due.
            length, end = until - since, successor or last
            end = end if apart and 0 < end - until < length else until
            for start in range(max(since, first) // step * step, end, step):
                sums[start] += added * (min(end, start + step) - max(since, first, start)) / length
        for start, total in sums.items():
            covered = min(last, start + step) - max(first, start)
            yield *key, start // 10**6, total * SECOND / covered


def _percentiles(sums: Sequence[Row], level: float) -> Iterator[Row]:
    """Interpolates in explicit buckets, as Prometheus does."""
    merged: defaultdict[tuple[object, ...], Counter[float]] = defaultdict(Counter)
    for *key, bounds, counts in sums:
        if not bounds:
            raise NotImplementedError("percentiles of exponential histograms")
        merged[tuple(key)].update(dict(zip([*bounds, math.inf], counts, strict=True)))
    for line, buckets in merged.items():
        rank, lower = level * buckets.total(), 0.0
        for upper, count in sorted(buckets.items()):
            if count > 0 and rank <= count:
                yield (
                    *line,
                    lower if upper == math.inf else lower + (upper - lower) * rank / count,
                )
                break
            rank, lower = rank - count, upper
