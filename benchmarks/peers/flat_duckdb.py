"""DuckDB with a flat table for each signal, JSON attributes and exact quantiles.

Rows stay in the order of arrival, so zone maps prune by time. What every query would derive from
the JSON is worked out once, while loading.
"""

import json
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb

from batches import Batch
from store import EXCEPTION_PARTS, NUMBERS, Limits, Row, Store

COMMON = "time TIMESTAMP_NS, service TEXT, scope TEXT, resource JSON, attributes JSON"
TABLES = {
    "spans": """trace_id TEXT, span_id TEXT, parent_id TEXT, name TEXT, kind TEXT, duration BIGINT,
        status TEXT, status_message TEXT, event_times TIMESTAMP_NS[], event_names TEXT[],
        event_attributes JSON[], event_fingerprints UBIGINT[], endpoint TEXT, failed UTINYINT""",
    "logs": """trace_id TEXT, span_id TEXT, severity UTINYINT, severity_text TEXT, body TEXT,
        fingerprint UBIGINT""",
    "points": """name TEXT, kind TEXT, start_time TIMESTAMP_NS, value DOUBLE, cumulative UTINYINT,
        monotonic UTINYINT, observations BIGINT, bounds DOUBLE[], counts BIGINT[], scale INTEGER,
        first_index INTEGER, zeros BIGINT, series UBIGINT""",
}


def fingerprint(column: str) -> str:
    kind, message, stack = (f"{column}['exception.{part}']" for part in EXCEPTION_PARTS)
    return f"""if({kind} IS NULL AND {message} IS NULL, 0,
        hash({kind}, regexp_replace(coalesce({stack}, {message}), '{NUMBERS}', '0', 'g')))"""


DERIVED = {
    "spans": f"""
        [if(event_names[i] = 'exception', {fingerprint("event")}, 0)
            FOR event, i IN event_attributes] AS event_fingerprints,
        CASE WHEN kind NOT IN ('Server', 'Consumer') AND parent_id != '' THEN ''
            WHEN attributes['http.route'] IS NULL THEN name
            ELSE concat_ws(' ',
                coalesce(attributes['http.request.method'], attributes['http.method']),
                attributes['http.route'])
        END AS endpoint,
        status = 'Error' OR status != 'Ok' AND coalesce(try_cast(coalesce(
            attributes['http.response.status_code'],
            attributes['http.status_code']) AS INTEGER) >= 500, false) AS failed""",
    "logs": f"{fingerprint('attributes')} AS fingerprint",
    "points": "hash(name, resource, attributes) AS series",
}


class FlatDuckDb(Store):
    span_events = """(SELECT *, unnest(event_attributes) AS event,
        unnest(event_times) AS event_time,
        unnest(event_fingerprints) AS fingerprint FROM spans WHERE len(event_fingerprints) > 0)"""
    log_order = "time {0}"

    def __init__(self, directory: Path, limits: Limits) -> None:
        directory.mkdir()
        self._file = directory / "flat.duckdb"
        self._db = duckdb.connect(
            self._file,
            config={
                "threads": limits.threads,
                "memory_limit": f"{limits.memory_bytes}B",
                # The default is an old format, without the newer string compression.
                "storage_compatibility_version": "latest",
                "autoinstall_known_extensions": False,
            },
        )
        self._db.execute("SET enable_progress_bar = false")
        for name, columns in TABLES.items():
            self._db.execute(f"CREATE TABLE {name} ({COMMON}, {columns})")

    def version(self) -> str:
        return duckdb.__version__

    def insert(self, table: str, block: Batch) -> None:
        self._db.register("block", block)
        self._db.execute(f"INSERT INTO {table} BY NAME SELECT *, {DERIVED[table]} FROM block")
        self._db.unregister("block")

    def settle(self) -> None:
        self._db.execute("CHECKPOINT")

    def disk_bytes(self) -> int:
        return self._file.stat().st_size

    def execute(self, sql: str, timeout: float) -> Any:
        # DuckDB has no setting for a timeout.
        timer = threading.Timer(timeout, self._db.interrupt)
        timer.start()
        try:
            return self._db.execute(sql).fetchall()
        finally:
            timer.cancel()

    def decode(self, result: Any) -> Sequence[Row]:
        return list(result)

    def instant(self, nanos: int) -> str:
        return f"make_timestamp_ns({nanos})"

    def nanos(self, time: str) -> str:
        return f"epoch_ns({time})"

    def bucket(self, step: int) -> str:
        return f"epoch_ns(time) // {step} * {step // 10**6}"

    def percentiles(self, percents: Sequence[int]) -> str:
        return f"quantile_disc(duration, {[percent / 100 for percent in percents]})"

    def attribute(self, column: str, key: str) -> str:
        return f"coalesce({column} ->> {self.text('$.' + json.dumps(key))}, '')"

    def attributes(self, value: Any) -> dict[str, str]:
        return dict(json.loads(value))

    def contains(self, column: str, part: str) -> str:
        return f"contains(lower({column}), {self.text(part.lower())})"

    def arg_min(self, value: str, key: str) -> str:
        return f"arg_min({value}, {key})"

    def arg_max(self, value: str, key: str) -> str:
        return f"arg_max({value}, {key})"

    def bucket_sums(self, keys: str, source: str) -> str:
        return f"""SELECT {keys}, list(total ORDER BY slot) FROM (
            SELECT {keys}, slot, sum(added) AS total FROM (
                SELECT {keys}, generate_subscripts(counts, 1) AS slot,
                    unnest(counts) - coalesce(unnest(if(whole, [], earlier)), 0) AS added
                FROM {source}
            ) GROUP BY ALL
        ) GROUP BY ALL"""
