"""ClickHouse, embedded by `chdb`, with tables laid out like the Collector exporter's.

The partitions, sort keys, codecs, skip indexes and trace id lookup table follow the exporter.
These depart from it, none to ClickHouse's cost: columns that the profiles never fill are left out;
all types of metric share a table; and what every query would derive from the attribute maps is
materialized, as ClickHouse's guidance on observability schemas advises.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from chdb.session import Session

import batches
from store import EXCEPTION_PARTS, NUMBERS, Limits, Row, Store

TIME = "DateTime64(9, 'UTC') CODEC(Delta(8), ZSTD(1))"
TEXT = "String CODEC(ZSTD(1))"
LABEL = "LowCardinality(String) CODEC(ZSTD(1))"
MAP = "Map(LowCardinality(String), String)"
COMMON = f"""time {TIME}, service {LABEL}, scope {TEXT},
    resource {MAP} CODEC(ZSTD(1)), attributes {MAP} CODEC(ZSTD(1))"""
# A bulk load merges once, at its end, instead of over and over as it goes.
BULK = """SETTINGS max_bytes_to_merge_at_max_space_in_pool = 1, old_parts_lifetime = 0,
    parts_to_delay_insert = 100000, parts_to_throw_insert = 100000"""


def map_indexes(kind: str) -> str:
    return ", ".join(
        f"INDEX {column}_{part} map{part}({column}) TYPE {kind}"
        for column in ("resource", "attributes")
        for part in ("Keys", "Values")
    )


def either(key: str, older_key: str) -> str:
    return f"if(attributes['{key}'] != '', attributes['{key}'], attributes['{older_key}'])"


def fingerprint(column: str) -> str:
    kind, message, stack = (f"{column}['exception.{part}']" for part in EXCEPTION_PARTS)
    return f"""if({kind} = '' AND {message} = '', 0,
        cityHash64({kind},
            replaceRegexpAll(if({stack} != '', {stack}, {message}), '{NUMBERS}', '0')))"""


TABLES = {
    "spans": f"""(
        {COMMON}, trace_id {TEXT}, span_id {TEXT}, parent_id {TEXT}, name {LABEL}, kind {LABEL},
        duration UInt64 CODEC(ZSTD(1)), status {LABEL}, status_message {TEXT},
        event_times Array(DateTime64(9, 'UTC')) CODEC(ZSTD(1)),
        event_names Array(LowCardinality(String)) CODEC(ZSTD(1)),
        event_attributes Array({MAP}) CODEC(ZSTD(1)),
        event_fingerprints Array(UInt64) MATERIALIZED arrayMap(
            (label, event) -> if(label = 'exception', {fingerprint("event")}, 0),
            event_names, event_attributes) CODEC(ZSTD(1)),
        endpoint LowCardinality(String) MATERIALIZED multiIf(
            kind NOT IN ('Server', 'Consumer') AND parent_id != '', '',
            attributes['http.route'] = '', name,
            trimLeft({either("http.request.method", "http.method")}
                || ' ' || attributes['http.route'])) CODEC(ZSTD(1)),
        failed UInt8 MATERIALIZED status = 'Error' OR status != 'Ok' AND toUInt16OrZero(
            {either("http.response.status_code", "http.status_code")}) >= 500 CODEC(ZSTD(1)),
        INDEX trace_ids trace_id TYPE bloom_filter(0.001) GRANULARITY 1,
        INDEX durations duration TYPE minmax GRANULARITY 1,
        INDEX endpoints endpoint TYPE bloom_filter(0.01) GRANULARITY 1,
        {map_indexes("bloom_filter(0.01) GRANULARITY 1")}
    ) ENGINE = MergeTree PARTITION BY toDate(time) ORDER BY (service, name, toDateTime(time))""",
    "trace_times": f"""(
        trace_id {TEXT},
        first DateTime('UTC') CODEC(Delta, ZSTD(1)), last DateTime('UTC') CODEC(Delta, ZSTD(1)),
        INDEX trace_ids trace_id TYPE bloom_filter(0.01) GRANULARITY 1
    ) ENGINE = MergeTree PARTITION BY toDate(first) ORDER BY (trace_id, first)""",
    # With the text indexes that the exporter chooses where the server has them.
    "logs": f"""(
        {COMMON}, trace_id {TEXT}, span_id {TEXT},
        severity UInt8, severity_text {LABEL}, body {TEXT},
        fingerprint UInt64 MATERIALIZED {fingerprint("attributes")} CODEC(ZSTD(1)),
        INDEX trace_ids trace_id TYPE text(tokenizer = 'array'),
        INDEX words lower(body) TYPE text(tokenizer = 'splitByNonAlpha'),
        {map_indexes("text(tokenizer = 'array')")}
    ) ENGINE = MergeTree PARTITION BY toDate(time)
    ORDER BY (toStartOfFiveMinutes(time), service, time)""",
    "points": f"""(
        {COMMON}, name {LABEL}, kind {LABEL}, start_time {TIME}, value Float64 CODEC(ZSTD(1)),
        cumulative UInt8 CODEC(ZSTD(1)), monotonic UInt8 CODEC(ZSTD(1)),
        observations Int64 CODEC(Delta, ZSTD(1)),
        bounds Array(Float64) CODEC(ZSTD(1)), counts Array(Int64) CODEC(ZSTD(1)),
        scale Int32 CODEC(ZSTD(1)), first_index Int32 CODEC(ZSTD(1)), zeros Int64 CODEC(ZSTD(1)),
        series UInt64 MATERIALIZED cityHash64(name, resource, attributes) CODEC(ZSTD(1)),
        INDEX times time TYPE minmax GRANULARITY 1,
        {map_indexes("bloom_filter(0.01) GRANULARITY 1")}
    ) ENGINE = MergeTree PARTITION BY toDate(time)
    ORDER BY (service, name, toStartOfHour(time), cityHash64(attributes), time)""",
}
TRACE_TIMES_VIEW = """CREATE MATERIALIZED VIEW trace_times_feed TO trace_times AS
    SELECT trace_id, min(time) AS first, max(time) AS last FROM spans GROUP BY trace_id"""


class ClickHouse(Store):
    span_events = """spans ARRAY JOIN event_fingerprints AS fingerprint,
        event_attributes AS event, event_times AS event_time"""
    # Led by the sort key, so that reading stops once the page is full.
    log_order = "toStartOfFiveMinutes(time) {0}, time {0}"

    def __init__(self, directory: Path, limits: Limits) -> None:
        self._session = cast(Any, Session)(str(directory))
        settings = {
            "max_threads": limits.threads,
            "max_insert_threads": limits.threads,
            "max_memory_usage": limits.memory_bytes,
            "max_bytes_before_external_group_by": limits.memory_bytes // 2,
            "max_bytes_before_external_sort": limits.memory_bytes // 2,
            # Both remember what an earlier asking found.
            "use_query_cache": 0,
            "use_query_condition_cache": 0,
            # The final merge builds them.
            "materialize_skip_indexes_on_insert": 0,
            "output_format_json_quote_64bit_integers": 0,
        }
        self._session.query("SET " + ", ".join(f"{k} = {v}" for k, v in settings.items()))
        self._session.query("CREATE DATABASE otel")
        self._session.query("USE otel")
        for name, definition in TABLES.items():
            self._session.query(f"CREATE TABLE {name} {definition} {BULK}")
        self._session.query(TRACE_TIMES_VIEW)

    def _value(self, sql: str) -> Any:
        return self.decode(self.execute(sql, 0))[0][0]

    def version(self) -> str:
        return str(self._value("SELECT version()"))

    def insert(self, table: str, block: batches.Batch) -> None:
        statement = f"INSERT INTO {table} ({', '.join(block.column_names)})"
        with self._session.send_insert(statement, "ArrowStream") as inserter:
            inserter.append(batches.serialize(block))
            inserter.finish()

    def settle(self) -> None:
        for name in TABLES:
            self._session.query(f"OPTIMIZE TABLE {name} FINAL SETTINGS optimize_throw_if_noop = 0")

    def disk_bytes(self) -> int:
        parts = "system.parts WHERE active AND database = 'otel'"
        return int(self._value(f"SELECT sum(bytes_on_disk) FROM {parts}"))

    def execute(self, sql: str, timeout: float) -> Any:
        return self._session.query(
            f"{sql} SETTINGS max_execution_time = {timeout}", "JSONCompactEachRow"
        )

    def decode(self, result: Any) -> Sequence[Row]:
        return [json.loads(line) for line in result.bytes().splitlines()]

    def text(self, value: str) -> str:
        return super().text(value.replace("\\", "\\\\"))

    def of_traces(self, trace_ids: Sequence[str]) -> str:
        ids = super().of_traces(trace_ids)
        [(first, last)] = self.rows(
            f"SELECT toUInt32(min(first)), toUInt32(max(last)) + 1 FROM trace_times WHERE {ids}"
        )
        return f"{ids} AND time >= toDateTime({first}) AND time < toDateTime({last})"

    def instant(self, nanos: int) -> str:
        return f"fromUnixTimestamp64Nano({nanos}, 'UTC')"

    def nanos(self, time: str) -> str:
        return f"toUnixTimestamp64Nano({time})"

    def bucket(self, step: int) -> str:
        return f"intDiv({self.nanos('time')}, {step}) * {step // 10**6}"

    def percentiles(self, percents: Sequence[int]) -> str:
        # `quantile` samples and `quantileTDigest` bounds only the rank, so neither keeps within 1%.
        # This is a histogram that does, and it is cheaper than `quantileExact`. The nudge keeps a
        # rank that is a whole number from being rounded up.
        levels = ", ".join(str(percent / 100 - 1e-12) for percent in percents)
        return f"quantilesBFloat16({levels})(duration)"

    def attribute(self, column: str, key: str) -> str:
        return f"{column}[{self.text(key)}]"

    def attributes(self, value: Any) -> dict[str, str]:
        return dict(value)

    def contains(self, column: str, part: str) -> str:
        # The form that the text index serves. `hasToken` would miss a part of a word.
        escaped = "".join("\\" + c if c in "\\%_" else c for c in part.lower())
        return f"lower({column}) LIKE {self.text(f'%{escaped}%')}"

    def arg_min(self, value: str, key: str) -> str:
        return f"argMin({value}, {key})"

    def arg_max(self, value: str, key: str) -> str:
        return f"argMax({value}, {key})"

    def bucket_sums(self, keys: str, source: str) -> str:
        added = (
            "arrayMap((a, b) -> if(whole, a, a - b), counts, arrayResize(earlier, length(counts)))"
        )
        return f"SELECT {keys}, sumForEach({added}) FROM {source} GROUP BY {keys}"
