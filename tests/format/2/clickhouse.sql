CREATE DATABASE IF NOT EXISTS `cliffless`;

CREATE TABLE IF NOT EXISTS `cliffless`.spans (
    period UInt64 CODEC(ZSTD(1)),
    id UInt64 CODEC(Delta, ZSTD(1)),
    time Int64 CODEC(Delta, ZSTD(1)),
    stream UInt64 CODEC(ZSTD(1)),
    service LowCardinality(String) CODEC(ZSTD(1)),
    details String CODEC(ZSTD(1)),
    name LowCardinality(String) CODEC(ZSTD(1)),
    endpoint Bool CODEC(ZSTD(1)),
    error Bool CODEC(ZSTD(1)),
    duration Int64 CODEC(T64, ZSTD(1)),
    bucket UInt16 CODEC(ZSTD(1)),
    parent_id Int64 CODEC(ZSTD(1)),
    trace_id FixedString(16) CODEC(ZSTD(1)),
    span_id Int64 CODEC(ZSTD(1)),
    attributes String CODEC(ZSTD(1)),
    terms Array(UInt32) CODEC(ZSTD(1)),
    exceptions Array(UInt64) CODEC(ZSTD(1)),
    INDEX by_term terms TYPE bloom_filter(0.01) GRANULARITY 1,
    throw_times Array(Int64) CODEC(ZSTD(1)),
    throws Array(UInt64) CODEC(ZSTD(1)),
    weight Float64 DEFAULT 1 CODEC(ZSTD(1)),
    INDEX by_end (toUInt64(time) + toUInt64(greatest(duration, 0))) TYPE minmax GRANULARITY 1
) ENGINE = MergeTree
PARTITION BY period
ORDER BY (time, id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, non_replicated_deduplication_window = 1000
COMMENT 'Cliffless';

CREATE TABLE IF NOT EXISTS `cliffless`.logs (
    period UInt64 CODEC(ZSTD(1)),
    id UInt64 CODEC(Delta, ZSTD(1)),
    time Int64 CODEC(Delta, ZSTD(1)),
    stream UInt64 CODEC(ZSTD(1)),
    service LowCardinality(String) CODEC(ZSTD(1)),
    details String CODEC(ZSTD(1)),
    severity UInt8 CODEC(ZSTD(1)),
    observed_after Int64 CODEC(ZSTD(1)),
    body String CODEC(ZSTD(1)),
    folded String CODEC(ZSTD(1)),
    trace_id FixedString(16) CODEC(ZSTD(1)),
    span_id Int64 CODEC(ZSTD(1)),
    attributes String CODEC(ZSTD(1)),
    terms Array(UInt32) CODEC(ZSTD(1)),
    exceptions Array(UInt64) CODEC(ZSTD(1)),
    INDEX by_term terms TYPE bloom_filter(0.01) GRANULARITY 1,
    INDEX by_id id TYPE minmax GRANULARITY 1,
    throw_times Array(Int64) CODEC(ZSTD(1)),
    throws Array(UInt64) CODEC(ZSTD(1)),
    searched String CODEC(ZSTD(1)),
    INDEX by_words concat(if(folded = '', lower(body), folded), searched) TYPE ngrambf_v1(6, 131072, 1, 0) GRANULARITY 1
) ENGINE = MergeTree
PARTITION BY period
ORDER BY (time, id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, non_replicated_deduplication_window = 1000
COMMENT 'Cliffless';

CREATE TABLE IF NOT EXISTS `cliffless`.points (
    period UInt64 CODEC(ZSTD(1)),
    id UInt64 CODEC(Delta, ZSTD(1)),
    time Int64 CODEC(Delta, ZSTD(1)),
    stream UInt64 CODEC(ZSTD(1)),
    service LowCardinality(String) CODEC(ZSTD(1)),
    details String CODEC(ZSTD(1)),
    name LowCardinality(String) CODEC(ZSTD(1)),
    kind UInt8 CODEC(ZSTD(1)),
    recorded Bool CODEC(ZSTD(1)),
    series UInt64 CODEC(ZSTD(1)),
    start_time Int64 CODEC(Delta, ZSTD(1)),
    value Float64 CODEC(ZSTD(1)),
    low Float64 CODEC(ZSTD(1)),
    high Float64 CODEC(ZSTD(1))
) ENGINE = MergeTree
PARTITION BY period
ORDER BY (name, intDiv(time, 3600000000000), series, time, id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, non_replicated_deduplication_window = 1000
COMMENT 'Cliffless';

CREATE TABLE IF NOT EXISTS `cliffless`.traces (
    period UInt64 CODEC(ZSTD(1)),
    signal Enum8('spans' = 1, 'logs' = 2, 'points' = 3),
    trace UInt64,
    second Int64 CODEC(T64, ZSTD(1))
) ENGINE = MergeTree
PARTITION BY (signal, period)
ORDER BY (trace)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, parts_to_delay_insert = 10000, parts_to_throw_insert = 30000, non_replicated_deduplication_window = 1000
COMMENT 'Cliffless';

CREATE TABLE IF NOT EXISTS `cliffless`.throws (
    period UInt64 CODEC(ZSTD(1)),
    signal Enum8('spans' = 1, 'logs' = 2, 'points' = 3),
    time Int64 CODEC(Delta, ZSTD(1)),
    service LowCardinality(String),
    fingerprint UInt64 CODEC(ZSTD(1)),
    throw UInt64,
    trace_id FixedString(16),
    row_time Int64 CODEC(Delta, ZSTD(1)),
    id UInt64 CODEC(Delta, ZSTD(1))
) ENGINE = MergeTree
PARTITION BY (signal, period)
ORDER BY (time)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, parts_to_delay_insert = 10000, parts_to_throw_insert = 30000, non_replicated_deduplication_window = 1000
COMMENT 'Cliffless';

CREATE TABLE IF NOT EXISTS `cliffless`.summaries (
    period UInt64 CODEC(ZSTD(1)),
    signal Enum8('spans' = 1, 'logs' = 2, 'points' = 3),
    level Int64,
    start Int64 CODEC(Delta, ZSTD(1)),
    on_edge Bool,
    service LowCardinality(String),
    name LowCardinality(String),
    endpoint Bool,
    severity UInt8,
    kind UInt8,
    recorded Bool,
    rows SimpleAggregateFunction(sum, UInt64),
    errors SimpleAggregateFunction(sum, UInt64),
    total SimpleAggregateFunction(sum, Float64),
    least SimpleAggregateFunction(min, Float64),
    most SimpleAggregateFunction(max, Float64),
    first SimpleAggregateFunction(min, Int64),
    newest SimpleAggregateFunction(max, UInt128),
    sketch SimpleAggregateFunction(sumMap, Tuple(Array(UInt16), Array(UInt64))) CODEC(ZSTD(1)),
    dropped SimpleAggregateFunction(sum, Float64),
    dropped_errors SimpleAggregateFunction(sum, Float64)
) ENGINE = AggregatingMergeTree
PARTITION BY (signal, period)
ORDER BY (level, intDiv(start, 60 * level), name, start, on_edge, service, endpoint, severity, kind, recorded)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, parts_to_delay_insert = 10000, parts_to_throw_insert = 30000, non_replicated_deduplication_window = 1000
COMMENT 'Cliffless';

CREATE TABLE IF NOT EXISTS `cliffless`.presence (
    period UInt64 CODEC(ZSTD(1)),
    signal Enum8('spans' = 1, 'logs' = 2, 'points' = 3),
    hour Int64,
    service LowCardinality(String),
    name LowCardinality(String),
    stream UInt64
) ENGINE = ReplacingMergeTree
PARTITION BY (signal, period)
ORDER BY (hour, name, service, stream)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, parts_to_delay_insert = 10000, parts_to_throw_insert = 30000, non_replicated_deduplication_window = 1000
COMMENT 'Cliffless';

CREATE TABLE IF NOT EXISTS `cliffless`.streams (
    period UInt64 CODEC(ZSTD(1)),
    signal Enum8('spans' = 1, 'logs' = 2, 'points' = 3),
    id UInt64,
    source UInt64,
    descriptor String CODEC(ZSTD(1)),
    attributes String CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree
PARTITION BY (signal, period)
ORDER BY (id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, non_replicated_deduplication_window = 1000
COMMENT 'Cliffless';

CREATE TABLE IF NOT EXISTS `cliffless`.sources (
    period UInt64 CODEC(ZSTD(1)),
    signal Enum8('spans' = 1, 'logs' = 2, 'points' = 3),
    id UInt64,
    resource String CODEC(ZSTD(1)),
    scope String CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree
PARTITION BY (signal, period)
ORDER BY (id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, non_replicated_deduplication_window = 1000
COMMENT 'Cliffless';

CREATE TABLE IF NOT EXISTS `cliffless`.periods (
    period UInt64 CODEC(ZSTD(1)),
    signal Enum8('spans' = 1, 'logs' = 2, 'points' = 3),
    rows SimpleAggregateFunction(sum, UInt64),
    first_id SimpleAggregateFunction(min, UInt64),
    last_id SimpleAggregateFunction(max, UInt64)
) ENGINE = AggregatingMergeTree
PARTITION BY (signal, period)
ORDER BY (period)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, parts_to_delay_insert = 10000, parts_to_throw_insert = 30000, non_replicated_deduplication_window = 1000
COMMENT 'Cliffless';

CREATE TABLE IF NOT EXISTS `cliffless`.settings (
    key String,
    version UInt64,
    write String,
    json String CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(version)
PARTITION BY tuple()
ORDER BY (key)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, non_replicated_deduplication_window = 1000
COMMENT 'Cliffless';

ALTER TABLE `cliffless`.spans ADD COLUMN IF NOT EXISTS throw_times Array(Int64) CODEC(ZSTD(1));

ALTER TABLE `cliffless`.spans ADD COLUMN IF NOT EXISTS throws Array(UInt64) CODEC(ZSTD(1));

ALTER TABLE `cliffless`.spans ADD COLUMN IF NOT EXISTS weight Float64 DEFAULT 1 CODEC(ZSTD(1));

ALTER TABLE `cliffless`.spans ADD INDEX IF NOT EXISTS by_end (toUInt64(time) + toUInt64(greatest(duration, 0))) TYPE minmax GRANULARITY 1;

ALTER TABLE `cliffless`.logs ADD COLUMN IF NOT EXISTS throw_times Array(Int64) CODEC(ZSTD(1));

ALTER TABLE `cliffless`.logs ADD COLUMN IF NOT EXISTS throws Array(UInt64) CODEC(ZSTD(1));

ALTER TABLE `cliffless`.logs ADD COLUMN IF NOT EXISTS searched String CODEC(ZSTD(1));

ALTER TABLE `cliffless`.logs ADD INDEX IF NOT EXISTS by_words concat(if(folded = '', lower(body), folded), searched) TYPE ngrambf_v1(6, 131072, 1, 0) GRANULARITY 1;

ALTER TABLE `cliffless`.summaries ADD COLUMN IF NOT EXISTS dropped SimpleAggregateFunction(sum, Float64);

ALTER TABLE `cliffless`.summaries ADD COLUMN IF NOT EXISTS dropped_errors SimpleAggregateFunction(sum, Float64);

ALTER TABLE `cliffless`.logs DROP INDEX IF EXISTS by_text;

CREATE MATERIALIZED VIEW IF NOT EXISTS `cliffless`.spans_to_periods TO `cliffless`.periods AS
SELECT 'spans' AS signal, period, count() AS rows, min(id) AS first_id, max(id) AS last_id
FROM `cliffless`.spans
GROUP BY ALL;

CREATE MATERIALIZED VIEW IF NOT EXISTS `cliffless`.spans_to_presence TO `cliffless`.presence AS
SELECT 'spans' AS signal, period, intDiv(time, 3600000000000) AS hour, service, name AS name, stream
FROM `cliffless`.spans
GROUP BY ALL;

CREATE MATERIALIZED VIEW IF NOT EXISTS `cliffless`.spans_to_durations TO `cliffless`.summaries AS
SELECT 'spans' AS signal, period, arrayJoin([3600000000000, 60000000000]::Array(Int64)) AS level, minute - minute % level AS start,
    on_minute AND minute = start AS on_edge, service, name, endpoint, severity, kind, recorded,
    sum(n) AS rows, sum(e) AS errors, sum(t) AS total, min(l) AS least, max(h) AS most, sum(d) AS dropped, sum(de) AS dropped_errors, min(f) AS first, max(p) AS newest, sumMap([b], [w]) AS sketch
FROM (
    SELECT period, time - time % 60000000000 AS minute, time = minute AS on_minute, service,
    name AS name, endpoint AS endpoint, toUInt8(0) AS severity, toUInt8(0) AS kind, true AS recorded,
    count() AS n, countIf(error) AS e, sum(weight * greatest(duration, 0)) AS t, min(inf) AS l, max(-inf) AS h, sum(weight - 1) AS d, sumIf(weight - 1, error) AS de, sum(toUInt64(weight + 0.5)) AS w, min(time) AS f, max(bitOr(bitShiftLeft(toUInt128(time), 64), toUInt128(id))) AS p, bucket AS b
    FROM `cliffless`.spans GROUP BY ALL
)
GROUP BY ALL;

CREATE MATERIALIZED VIEW IF NOT EXISTS `cliffless`.spans_to_throws TO `cliffless`.throws AS
SELECT 'spans' AS signal, period, thrown_at AS time, service, fingerprint, throw, trace_id, row_time, id
FROM (SELECT period, service, trace_id, time AS row_time, id, exceptions, throw_times, throws FROM `cliffless`.spans WHERE notEmpty(throws))
ARRAY JOIN exceptions AS fingerprint, throw_times AS thrown_at, throws AS throw;

CREATE MATERIALIZED VIEW IF NOT EXISTS `cliffless`.spans_to_traces TO `cliffless`.traces AS
SELECT 'spans' AS signal, period, cityHash64(trace_id) AS trace, intDiv(time, 1000000000) AS second
FROM `cliffless`.spans WHERE notEmpty(trace_id)
GROUP BY ALL;

CREATE MATERIALIZED VIEW IF NOT EXISTS `cliffless`.logs_to_periods TO `cliffless`.periods AS
SELECT 'logs' AS signal, period, count() AS rows, min(id) AS first_id, max(id) AS last_id
FROM `cliffless`.logs
GROUP BY ALL;

CREATE MATERIALIZED VIEW IF NOT EXISTS `cliffless`.logs_to_presence TO `cliffless`.presence AS
SELECT 'logs' AS signal, period, intDiv(time, 3600000000000) AS hour, service, '' AS name, stream
FROM `cliffless`.logs
GROUP BY ALL;

CREATE MATERIALIZED VIEW IF NOT EXISTS `cliffless`.logs_to_summaries TO `cliffless`.summaries AS
SELECT 'logs' AS signal, period, arrayJoin([3600000000000, 60000000000]::Array(Int64)) AS level, minute - minute % level AS start,
    on_minute AND minute = start AS on_edge, service, name, endpoint, severity, kind, recorded,
    sum(n) AS rows, sum(e) AS errors, sum(t) AS total, min(l) AS least, max(h) AS most, sum(d) AS dropped, sum(de) AS dropped_errors, min(f) AS first, max(p) AS newest, (emptyArrayUInt16(), emptyArrayUInt64()) AS sketch
FROM (
    SELECT period, time - time % 60000000000 AS minute, time = minute AS on_minute, service,
    '' AS name, false AS endpoint, severity AS severity, toUInt8(0) AS kind, true AS recorded,
    count() AS n, countIf(false) AS e, sum(toFloat64(0)) AS t, min(inf) AS l, max(-inf) AS h, sum(toFloat64(1) - 1) AS d, sumIf(toFloat64(1) - 1, false) AS de, sum(toUInt64(toFloat64(1) + 0.5)) AS w, min(time) AS f, max(bitOr(bitShiftLeft(toUInt128(time), 64), toUInt128(id))) AS p, toUInt16(0) AS b
    FROM `cliffless`.logs GROUP BY ALL
)
GROUP BY ALL;

CREATE MATERIALIZED VIEW IF NOT EXISTS `cliffless`.logs_to_throws TO `cliffless`.throws AS
SELECT 'logs' AS signal, period, thrown_at AS time, service, fingerprint, throw, trace_id, row_time, id
FROM (SELECT period, service, trace_id, time AS row_time, id, exceptions, throw_times, throws FROM `cliffless`.logs WHERE notEmpty(throws))
ARRAY JOIN exceptions AS fingerprint, throw_times AS thrown_at, throws AS throw;

CREATE MATERIALIZED VIEW IF NOT EXISTS `cliffless`.logs_to_traces TO `cliffless`.traces AS
SELECT 'logs' AS signal, period, cityHash64(trace_id) AS trace, intDiv(time, 1000000000) AS second
FROM `cliffless`.logs WHERE notEmpty(trace_id)
GROUP BY ALL;

CREATE MATERIALIZED VIEW IF NOT EXISTS `cliffless`.points_to_periods TO `cliffless`.periods AS
SELECT 'points' AS signal, period, count() AS rows, min(id) AS first_id, max(id) AS last_id
FROM `cliffless`.points
GROUP BY ALL;

CREATE MATERIALIZED VIEW IF NOT EXISTS `cliffless`.points_to_presence TO `cliffless`.presence AS
SELECT 'points' AS signal, period, intDiv(time, 3600000000000) AS hour, service, name AS name, stream
FROM `cliffless`.points
GROUP BY ALL;

CREATE MATERIALIZED VIEW IF NOT EXISTS `cliffless`.points_to_summaries TO `cliffless`.summaries AS
SELECT 'points' AS signal, period, arrayJoin([3600000000000, 60000000000]::Array(Int64)) AS level, minute - minute % level AS start,
    on_minute AND minute = start AS on_edge, service, name, endpoint, severity, kind, recorded,
    sum(n) AS rows, sum(e) AS errors, sum(t) AS total, min(l) AS least, max(h) AS most, sum(d) AS dropped, sum(de) AS dropped_errors, min(f) AS first, max(p) AS newest, (emptyArrayUInt16(), emptyArrayUInt64()) AS sketch
FROM (
    SELECT period, time - time % 60000000000 AS minute, time = minute AS on_minute, service,
    name AS name, false AS endpoint, toUInt8(0) AS severity, kind AS kind, recorded AS recorded,
    count() AS n, countIf(false) AS e, sum(value) AS t, min(if(kind >= 2, low, if(isNaN(value), inf, value))) AS l, max(if(kind >= 2, high, if(isNaN(value), -inf, value))) AS h, sum(toFloat64(1) - 1) AS d, sumIf(toFloat64(1) - 1, false) AS de, sum(toUInt64(toFloat64(1) + 0.5)) AS w, min(time) AS f, max(bitOr(bitShiftLeft(toUInt128(time), 64), toUInt128(id))) AS p, toUInt16(0) AS b
    FROM `cliffless`.points GROUP BY ALL
)
GROUP BY ALL;

DROP VIEW IF EXISTS `cliffless`.spans_to_summaries;

DROP VIEW IF EXISTS `cliffless`.spans_to_exceptions;

DROP VIEW IF EXISTS `cliffless`.logs_to_exceptions;

CREATE OR REPLACE VIEW `cliffless`.format AS SELECT toUInt32(2) AS version;
