//! Durations that are stored by group: that they give the rows' answers, and that a few are read
//! alone.

use std::fs;

use rand::prelude::*;

use super::*;
use crate::model::time::{DAY, HOUR, MINUTE};
use crate::model::{Aggregation, Durations, Field, Group, Measure};
use crate::storage::ReadError;
use crate::storage::embedded::disk::sidecar::SIDECAR_FILE;
use crate::storage::embedded::read::SnapshotReader;

const SERVICES: usize = 6;

/// Five endpoints of each service, then its other spans. The later of a service's are rarer.
fn streams() -> Vec<Arc<Stream>> {
    let of_service = |service| {
        let resource = Attributes(format!(r#"{{"service.name":"s{service}"}}"#));
        let source = Arc::new(Source::new(resource, Default::default()));
        (0..6).map(move |name| {
            let mut descriptor = Descriptor { name: format!("e{name}"), ..Descriptor::default() };
            (descriptor.span.root, descriptor.span.status) = (name < 5, name % 3);
            let (source, template) = (source.clone(), descriptor.into());
            Arc::new(Stream::new(Signal::Traces, source, &template, Attributes::default()))
        })
    };
    (0..SERVICES).flat_map(of_service).collect()
}

/// Six hours of spans.
fn spans(random: &mut SmallRng) -> [Batch; 1] {
    let mut batch = Batch { streams: Arc::new(streams()), ..Batch::default() };
    for _ in 0..3000 {
        let name = random.random_range(0..6).min(random.random_range(0..6));
        batch.stream.push((6 * random.random_range(0..SERVICES) + name) as u32);
        batch.time.push(DAY + random.random_range(0..6 * HOUR));
        batch.duration.push(random.random_range(0..1000) << random.random_range(0..20));
        batch.trace_id.push(TraceId(random.random()));
        batch.span_id.push(1);
        batch.parent_id.push(0);
        batch.attributes.push("");
        batch.details.push("");
    }
    [batch]
}

fn by_endpoint(range: TimeRange, filter: Option<Filter>) -> Aggregation {
    let selection = Selection {
        signal: Signal::Traces,
        range,
        filter: Filter::is(Field::IsEndpoint).and(filter),
    };
    Aggregation::new(selection, Measure::Durations).by([Field::Service, Field::Name])
}

fn keeping_apart(streams: &[Arc<Stream>], aggregation: Aggregation) -> Aggregation {
    let apart = streams.iter().map(|stream| aggregation.group_of(stream)).collect();
    Aggregation { apart: Some(apart), ..aggregation }
}

/// Each cell as text.
fn answer(
    engine: &Embedded,
    aggregation: &Aggregation,
    scan_only: bool,
) -> Result<Vec<String>, ReadError> {
    let (options, deadline) =
        (Options { scan_only, ..engine.store.context.options.clone() }, Deadline::never());
    let query = SnapshotReader { options: &options, ..engine.query(Signal::Traces, &deadline) };
    let mut lines = Vec::new();
    for (group, cells) in query.aggregate(aggregation)? {
        for (start, cell) in cells {
            let (count, last_time) = (cell.count, cell.last_time);
            let Durations { errors, sum, sketch, .. } = cell.durations();
            let last = (group != Group::default()).then_some(last_time);
            let spread = [1, 25, 50, 75, 95, 100].map(|percent| sketch.percentile(percent));
            lines.push(format!("{group:?} {start} {count} {errors} {sum} {last:?} {spread:?}"));
        }
    }
    Ok(lines)
}

#[test]
fn the_endpoints_apart_and_the_rest_equal_their_rows() {
    let (dir, mut random) = (tempfile::tempdir().unwrap(), SmallRng::seed_from_u64(1));
    let engine = open_idle(EngineKind::Sqlite, dir.path(), 256 << 10);
    let (signal_store, context) = (&engine.store.signals.spans, &engine.store.context);
    for _ in 0..4 {
        engine.write(Signal::Traces, &spans(&mut random)).unwrap();
        signal_store.seal_one(context).unwrap();
    }
    let mut streams = streams();
    for round in 0..40 {
        let from = DAY - HOUR + random.random_range(0..4 * HOUR);
        let range = TimeRange { from, to: from + random.random_range(2 * HOUR..8 * HOUR) };
        let service = random.random_ratio(1, 3).then(|| Filter::service("s1".into()));
        let step = *[5 * MINUTE, 15 * MINUTE, HOUR, DAY].choose(&mut random).unwrap();
        let mut aggregation = by_endpoint(range, service).every(step);
        if let Some(&count) = [0, 1, 5, 9, 30].get(round % 6) {
            streams.shuffle(&mut random);
            aggregation = keeping_apart(&streams[..count], aggregation);
        }
        let [from_rollups, scanned] =
            [false, true].map(|scan| answer(&engine, &aggregation, scan).unwrap());
        assert!(!scanned.is_empty());
        assert_eq!(from_rollups, scanned, "{aggregation:?}");
    }
}

#[test]
fn a_chart_of_one_endpoint_and_the_rest_reads_no_other_group() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open_idle(EngineKind::Sqlite, dir.path(), 256 << 10);
    let mut spans = spans(&mut SmallRng::seed_from_u64(2));
    let [Batch { stream, duration, .. }] = &mut spans;
    // This endpoint's sketches alone begin with the bucket 3711.
    stream.iter().zip(duration).filter(|it| *it.0 == 7).for_each(|it| *it.1 = Nanos::MAX);
    engine.write(Signal::Traces, &spans).unwrap();
    engine.close().unwrap();
    let of_all = by_endpoint(TimeRange::ALL, None).every(HOUR);
    let of_one = keeping_apart(&streams()[..1], of_all.clone());
    let before = answer(&engine, &of_one, false).unwrap();

    let snapshot = engine.store.signals.spans.catalog.snapshot();
    let path = snapshot.iter().next().unwrap().dir.path.join(SIDECAR_FILE);
    let (mut bytes, mark) = (fs::read(&path).unwrap(), [3711u16; 2].map(u16::to_le_bytes).concat());
    while let Some(at) = bytes.windows(mark.len()).position(|bytes| bytes == mark) {
        bytes[at] ^= 1;
    }
    fs::write(path, bytes).unwrap();
    assert_eq!(answer(&engine, &of_one, false).unwrap(), before);
    assert!(answer(&engine, &of_all, false).is_err());
}

#[test]
fn any_field_can_be_grouped_by() {
    let dir = tempfile::tempdir().unwrap();
    let engine = open_idle(EngineKind::Sqlite, dir.path(), 256 << 10);
    let mut spans = spans(&mut SmallRng::seed_from_u64(3));
    let [Batch { stream, duration, .. }] = &mut spans;
    (*stream, *duration) = (0..3000).map(|row| (row % 3, Nanos::from(row % 2))).unzip();
    engine.write(Signal::Traces, &spans).unwrap();
    let either = vec![Filter::equals(Field::SpanName, "e0"), Filter::at_least(Field::Duration, 1)];
    let all = by_endpoint(TimeRange::ALL, Some(Filter::Or(either)));
    let groups = engine.aggregate(&all.by([Field::SpanName, Field::Duration]), &Deadline::never());
    let counts = groups.unwrap().into_iter().map(|(group, cells)| (group.labels, cells[&0].count));
    let counts = Vec::from_iter(counts.map(|(labels, count)| format!("{labels:?} {count}")));
    assert_eq!(
        counts,
        [["e0", "0"], ["e0", "1"], ["e1", "1"], ["e2", "1"]].map(|it| format!("{it:?} 500"))
    );
}
