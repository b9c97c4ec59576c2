//! Cells as a rollup stores them: only the fields that their measure fills.

use serde::{Deserialize, Serialize};

use crate::model::{
    Accumulator, Durations, Exceptions, Measure, Nanos, Position, RowId, TimeRange, TraceId, Values,
};
use crate::storage::embedded::disk::sidecar::encode;
use crate::storage::embedded::disk::varint::{read_varint, write_varint};

/// A stored cell of exceptions. Its times count back from the slice's last, and its throws' keys
/// follow it in order.
#[derive(Serialize, Deserialize)]
struct StoredExceptions {
    last: u64,
    first: u64,
    /// The newest exception's row: its id, and how long before the exception it starts.
    row: (RowId, Nanos),
    traced: Option<(u64, [u8; 16])>,
    untraced: u64,
    /// The count of traced throws and the threshold, unless every key follows.
    sample: Option<(f64, u64)>,
}

/// Encodes a cell. Its slice's `times` stand in for its own where no page shows those.
pub fn write(measure: Measure, cell: &Accumulator, times: TimeRange, into: &mut Vec<u8>) {
    let until_end = |time: Nanos| (times.to - 1 - time) as u64;
    write_varint(cell.count, into);
    match measure {
        Measure::Count | Measure::Numbers => write_varint(until_end(cell.last_time), into),
        Measure::Exceptions => {
            let Exceptions { throws, newest, traced, .. } = cell.exceptions();
            let mut throws = throws.clone();
            throws.settle();
            let stored = StoredExceptions {
                last: until_end(cell.last_time),
                first: until_end(cell.first_time),
                row: (newest.id, cell.last_time - newest.time),
                traced: traced.map(|(time, id)| (until_end(time), id.0)),
                untraced: throws.untraced,
                sample: (throws.threshold < u64::MAX).then_some((throws.traced, throws.threshold)),
            };
            encode(&stored, into);
            into.extend(throws.keys.iter().flat_map(|key| key.to_le_bytes()));
        }
        Measure::Values => {
            let Values { sum, min, max } = *cell.values();
            encode(&[sum, min, max], into);
        }
        Measure::Durations => {
            let Durations { errors, sum, sketch, dropped, dropped_errors } = cell.durations();
            // The lowest bit says whether the drops follow. Most cells are small, and have none.
            let has_drops = *dropped != 0.0;
            encode(&(until_end(cell.last_time), errors << 1 | u64::from(has_drops), sum), into);
            if has_drops {
                encode(&[dropped, dropped_errors], into);
            }
            sketch.write(into);
        }
    }
}

/// Merges a stored cell into `into`. Gives `None` if the bytes are not one.
pub fn merge(
    measure: Measure,
    mut bytes: &[u8],
    times: TimeRange,
    into: &mut Accumulator,
) -> Option<()> {
    let time = |until_end: u64| times.to - 1 - until_end as Nanos;
    let count = read_varint(&mut bytes)?;
    let mut cell =
        Accumulator { count, first_time: times.from, last_time: time(0), ..Accumulator::default() };
    match measure {
        Measure::Count | Measure::Numbers => cell.last_time = time(read_varint(&mut bytes)?),
        Measure::Exceptions => {
            let (stored, keys) = postcard::take_from_bytes(bytes).ok()?;
            let StoredExceptions { last, first, row: (id, lead), traced, untraced, sample } =
                stored;
            (cell.last_time, cell.first_time) = (time(last), time(first));
            let traced = traced.map(|(until_end, id)| (time(until_end), TraceId(id)));
            into.note_exception(
                cell.last_time,
                Position { time: cell.last_time - lead, id },
                traced,
            );
            let (throws, keys) = (&mut into.exceptions_mut().throws, keys.as_chunks().0);
            let (count, threshold) = sample.unwrap_or((keys.len() as f64, u64::MAX));
            let kept = keys.partition_point(|key| u64::from_le_bytes(*key) <= throws.threshold);
            throws.untraced += untraced;
            throws.add_sample(
                count,
                threshold,
                keys[..kept].iter().copied().map(u64::from_le_bytes),
            );
        }
        Measure::Values => {
            let Values { sum, min, max } = cell.values_mut();
            [*sum, *min, *max] = postcard::from_bytes(bytes).ok()?;
        }
        Measure::Durations => {
            // Merge straight into `into`, which spares building a sketch only to merge it.
            let ((last, errors, sum), mut sketch): ((_, u64, f64), _) =
                postcard::take_from_bytes(bytes).ok()?;
            let own = into.durations_mut();
            (own.errors, own.sum, cell.last_time) =
                (own.errors + (errors >> 1), own.sum + sum, time(last));
            if errors & 1 == 1 {
                let drops: [f64; 2];
                (drops, sketch) = postcard::take_from_bytes(sketch).ok()?;
                (own.dropped, own.dropped_errors) =
                    (own.dropped + drops[0], own.dropped_errors + drops[1]);
            }
            own.sketch.merge_stored(sketch)?;
        }
    }
    into.merge(&cell);
    Some(())
}

/// Appends `key` and the length of `bytes` as varints, then `bytes`.
pub fn write_entry(key: usize, bytes: &[u8], into: &mut Vec<u8>) {
    write_varint(key as u64, into);
    write_varint(bytes.len() as u64, into);
    into.extend(bytes);
}

/// Reads the entries that [`write_entry`] wrote, with `None` for one that is cut short.
pub fn entries(mut bytes: &[u8]) -> impl Iterator<Item = Option<(usize, &[u8])>> {
    std::iter::from_fn(move || {
        let key = read_varint(&mut bytes)? as usize;
        let entry = read_varint(&mut bytes).and_then(|length| bytes.split_off(..length as usize));
        Some(entry.map(|entry| (key, entry)))
    })
}
