//! The fields of every OTLP message, listed once for the JSON codec and the generator.

/// Calls `$define!` on each message but `AnyValue`. Both callers build the structs from this list,
/// so a field that OTLP gains stops the suite from compiling until it is listed, and so tested.
macro_rules! for_each_message {
    ($define:ident) => {
        $define!(ArrayValue { values });
        $define!(KeyValueList { values });
        // The string table belongs to profiles.
        $define!(KeyValue { key, value } ignoring key_strindex);
        $define!(EntityRef { schema_url, r#type, id_keys, description_keys });
        $define!(Resource { attributes, dropped_attributes_count, entity_refs });
        $define!(InstrumentationScope { name, version, attributes, dropped_attributes_count });

        $define!(TracesData { resource_spans });
        $define!(ResourceSpans { resource, scope_spans, schema_url });
        $define!(ScopeSpans { scope, spans, schema_url });
        $define!(Span {
            trace_id, span_id, trace_state, parent_span_id, flags, name, kind,
            start_time_unix_nano, end_time_unix_nano, attributes, dropped_attributes_count,
            events, dropped_events_count, links, dropped_links_count, status
        });
        $define!(Event { time_unix_nano, name, attributes, dropped_attributes_count });
        $define!(Link {
            trace_id, span_id, trace_state, attributes, dropped_attributes_count, flags
        });
        $define!(Status { message, code });

        $define!(LogsData { resource_logs });
        $define!(ResourceLogs { resource, scope_logs, schema_url });
        $define!(ScopeLogs { scope, log_records, schema_url });
        $define!(LogRecord {
            time_unix_nano, observed_time_unix_nano, severity_number, severity_text, body,
            attributes, dropped_attributes_count, flags, trace_id, span_id, event_name
        });

        $define!(MetricsData { resource_metrics });
        $define!(ResourceMetrics { resource, scope_metrics, schema_url });
        $define!(ScopeMetrics { scope, metrics, schema_url });
        $define!(Metric { name, description, unit, metadata } oneof data {
            gauge: Data::Gauge,
            sum: Data::Sum,
            histogram: Data::Histogram,
            exponential_histogram: Data::ExponentialHistogram,
            summary: Data::Summary
        });
        $define!(Gauge { data_points });
        $define!(Sum { data_points, aggregation_temporality, is_monotonic });
        $define!(Histogram { data_points, aggregation_temporality });
        $define!(ExponentialHistogram { data_points, aggregation_temporality });
        $define!(Summary { data_points });
        $define!(NumberDataPoint {
            attributes, start_time_unix_nano, time_unix_nano, exemplars, flags
        } oneof value { as_double: Number::AsDouble, as_int: Number::AsInt });
        $define!(HistogramDataPoint {
            attributes, start_time_unix_nano, time_unix_nano, count, sum, bucket_counts,
            explicit_bounds, exemplars, flags, min, max
        });
        $define!(ExponentialHistogramDataPoint {
            attributes, start_time_unix_nano, time_unix_nano, count, sum, scale, zero_count,
            positive, negative, flags, exemplars, min, max, zero_threshold
        });
        $define!(Buckets { offset, bucket_counts });
        $define!(SummaryDataPoint {
            attributes, start_time_unix_nano, time_unix_nano, count, sum, quantile_values, flags
        });
        $define!(ValueAtQuantile { quantile, value });
        $define!(Exemplar { filtered_attributes, time_unix_nano, span_id, trace_id } oneof value {
            as_double: exemplar::Value::AsDouble,
            as_int: exemplar::Value::AsInt
        });
    };
}

/// Evaluates `$body` on whichever of the five kinds of metric data `$data` holds.
macro_rules! with_data {
    ($data:expr, $kind:ident => $body:expr) => {
        match $data {
            Data::Gauge($kind) => $body,
            Data::Sum($kind) => $body,
            Data::Histogram($kind) => $body,
            Data::ExponentialHistogram($kind) => $body,
            Data::Summary($kind) => $body,
        }
    };
}
