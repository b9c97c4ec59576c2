//! What is worked out for a selection once for all partitions, and the blocks that it rules out.

use std::ops::Range;
use std::sync::Arc;

use super::Result;
use super::bloom::BloomProbes;
use crate::model::attribute::{WALKED_PATH_BYTES_MAX, key_term};
use crate::model::{Field, IndexHint, Owner, RowFilter, Selection, Signal, TimeRange};
use crate::pressure;
use crate::storage::Options;
use crate::storage::blocks::{Classes, Classifier};
use crate::storage::embedded::disk::reach::WantedReach;
use crate::storage::embedded::index::lookup::Lookup;
use crate::storage::embedded::index::terms;
use crate::storage::embedded::partition::Partition;
use crate::storage::embedded::partition::segments::Segment;

/// Bounds one read's memory, and the time between two checks of the deadline.
const READ_BYTES_MAX: usize = 8 << 20;

/// A block that may hold selected rows.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub index: u32,
    /// The selected times that it may hold.
    pub times: TimeRange,
    /// The least and the greatest stream id that it may hold.
    pub streams: (u32, u32),
}

pub struct ScanPlan {
    pub selection: Selection,
    pub reach: WantedReach,
    pub read_bytes: usize,
    lookup: Option<Lookup>,
    probes: BloomProbes,
    scan_only: bool,
    classifier: Classifier,
    /// The lookup for bodies that have one of the query's attributes as a field, and the classifier
    /// for blocks with none. There, a stream decides its host even if its bodies are JSON.
    ignoring_bodies: Option<(Lookup, Classifier)>,
}

impl ScanPlan {
    /// Plans a selection, of whose rows `fields` will be read.
    pub fn new(
        selection: Selection,
        fields: Vec<Field>,
        probes: BloomProbes,
        options: &Options,
    ) -> Self {
        let Options { scan_only, query_bytes, .. } = *options;
        let Selection { signal, filter, .. } = &selection;
        let lookup = Lookup::of(&selection).filter(|_| !scan_only);
        // A read is held about three times over, by each thread, and no query counts it.
        let read_bytes = READ_BYTES_MAX.min(query_bytes / 32);
        let mut reach = WantedReach::default();
        for hint in filter.index_hints(*signal) {
            match hint {
                _ if scan_only || *signal != Signal::Traces => {}
                IndexHint::MinEnd(least) => reach.min_end = reach.min_end.max(least),
                IndexHint::Exception(filter) => reach.thrown = Some(filter.range),
                _ => {}
            }
        }
        let plain_fields = fields.iter().map(Field::ignoring_bodies).collect();
        let classifier = Classifier::new(*signal, filter.clone(), fields);
        let ignoring_bodies =
            body_keys(classifier.dependencies.fields()).filter(|_| *signal == Signal::Logs);
        let ignoring_bodies = ignoring_bodies
            .map(|keys| (keys, Classifier::new(*signal, filter.ignoring_bodies(), plain_fields)));
        Self {
            selection,
            reach,
            read_bytes,
            lookup,
            probes,
            scan_only,
            classifier,
            ignoring_bodies,
        }
    }

    pub fn uses_index(&self) -> bool {
        self.lookup.is_some()
    }

    /// The `blocks` that the index does not rule out.
    pub fn candidates(&self, partition: &Partition, blocks: Range<u32>) -> Result<Vec<u32>> {
        self.look_up(self.lookup.as_ref(), partition, blocks)
    }

    fn look_up(
        &self,
        lookup: Option<&Lookup>,
        partition: &Partition,
        blocks: Range<u32>,
    ) -> Result<Vec<u32>> {
        let Some(lookup) = lookup.filter(|_| !blocks.is_empty() && partition.has_index()) else {
            return Ok(blocks.collect());
        };
        let Some(lookup) = self.probes.narrow(lookup, partition) else { return Ok(Vec::new()) };
        let mut found = Vec::new();
        for Segment { blocks: own, sidecar } in partition.segments()?.iter() {
            if own.start < blocks.end && blocks.start < own.end {
                found.extend(
                    partition.suspect_on_error(sidecar.open().and_then(|it| lookup.blocks(&it)))?,
                );
            }
        }
        found.extend(partition.first_unindexed()..blocks.end);
        found.retain(|block| blocks.contains(block));
        Ok(found)
    }

    /// The `blocks` that the zone maps do not rule out, with `range` and `reach` in place of the
    /// plan's.
    pub fn within(
        &self,
        partition: &Partition,
        (range, reach): (TimeRange, WantedReach),
        blocks: &[u32],
    ) -> Result<Vec<Candidate>> {
        let has_zones = !self.scan_only && !blocks.is_empty();
        let zones = if has_zones { partition.zones()? } else { Arc::default() };
        let block = |index: u32| {
            let Some(zone) = zones.get(index as usize) else {
                return Some(Candidate { index, times: range, streams: (0, u32::MAX) });
            };
            let range = zone.reach.map_or(Some(range), |own| own.narrow(range, reach))?;
            Some(Candidate { index, times: zone.times.hull_within(range)?, streams: zone.streams })
        };
        Ok(blocks.iter().copied().filter_map(block).collect())
    }

    /// The `blocks` that neither the index nor the zone maps rule out.
    pub fn blocks(
        &self,
        partition: &Partition,
        wanted: (TimeRange, WantedReach),
        blocks: Range<u32>,
    ) -> Result<Vec<Candidate>> {
        self.within(partition, wanted, &self.candidates(partition, blocks)?)
    }

    /// Sorts the streams of `blocks`, which ascend, into classes, and drops the blocks that those rule
    /// out. It gives `None` where each batch must come with its own streams: for points, which may
    /// have too many; for rows whose streams inference or an erasure changes; and under `--scan-only`.
    pub fn classify(
        &self,
        partition: &Partition,
        blocks: &mut Vec<Candidate>,
    ) -> Result<Option<Classes<'_>>> {
        let span =
            blocks.first().zip(blocks.last()).map(|(first, last)| first.index..last.index + 1);
        let is_apt =
            !self.scan_only && partition.is_current() && partition.signal != Signal::Metrics;
        let Some(span) = span.filter(|_| is_apt) else { return Ok(None) };
        let classifier = match &self.ignoring_bodies {
            Some((keys, plain))
                if self.look_up(Some(keys), partition, span.clone())?.is_empty() =>
            {
                plain
            }
            _ => &self.classifier,
        };
        let classes = classifier.classify(pressure::in_turn(|| partition.stream_table())?);
        let hint = IndexHint::any_of(classes.filters.iter().map(RowFilter::index_hints));
        let left =
            self.look_up(hint.and_then(|it| Lookup::of_hints(vec![it])).as_ref(), partition, span)?;
        blocks.retain(|it| {
            left.binary_search(&it.index).is_ok() && classes.may_match_among(it.streams)
        });
        Ok(Some(classes))
    }
}

/// The lookup for bodies that have one of `fields`, unless none looks in bodies or the index lacks one.
fn body_keys(fields: &[Field]) -> Option<Lookup> {
    let keys = fields.iter().filter_map(|field| match field {
        Field::Attribute(Owner::Anyone, key) => Some(key),
        _ => None,
    });
    let names = Vec::from_iter(keys.flat_map(|key| key.names()));
    let is_indexed = !names.is_empty() && names.iter().all(|it| it.len() <= WALKED_PATH_BYTES_MAX);
    is_indexed.then(|| Lookup::any(names.into_iter().map(|name| terms::body_key(&key_term(name)))))
}
