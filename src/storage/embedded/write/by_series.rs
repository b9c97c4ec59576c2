//! Puts points in the order in which they are sealed: by metric, service, series, time and arrival.

use std::cmp::Ordering;
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{Batch, Stream};
use crate::storage::StorageError;

/// The rows in a batch: few enough to stay in the processor's cache from sorting to writing.
const BATCH_ROWS: usize = 16_384;

fn compare(a: &Arc<Stream>, b: &Arc<Stream>) -> Ordering {
    if a.series == b.series {
        return Ordering::Equal;
    }
    let [a, b] = [a, b].map(|stream| (&stream.key.name, &stream.key.service, stream.series));
    a.cmp(&b)
}

/// Numbers the series of `streams` in their sealed order, and gives each stream's number.
pub fn ranks(streams: &[Arc<Stream>]) -> Vec<u32> {
    // Texts are slow to compare, so only the groups of a metric and a service are sorted by them.
    let mut groups = HashMap::<_, Vec<_>>::default();
    for (id, Stream { key, series, .. }) in streams.iter().map(Arc::as_ref).enumerate() {
        groups.entry((&key.name, &key.service)).or_default().push((*series, id));
    }
    let (mut groups, mut ranks) = (Vec::from_iter(groups), vec![0; streams.len()]);
    groups.sort_unstable_by_key(|(key, _)| *key);
    groups.iter_mut().for_each(|(_, members)| members.sort_unstable());
    let series = groups.iter().flat_map(|(_, members)| members.chunk_by(|a, b| a.0 == b.0));
    (0..).zip(series).for_each(|(rank, same)| same.iter().for_each(|(_, id)| ranks[*id] = rank));
    ranks
}

/// Sorts `points`, which are in order of arrival, into batches of whole series. `ranks` gives each
/// stream's series.
pub fn sort<'a>(points: &'a Batch, ranks: &[u32]) -> impl Iterator<Item = Batch> + use<'a> {
    let (mut rows, ends) = rows_by_series(points, ranks);
    let (mut ends, mut done, mut keys) = (ends.into_iter(), 0, Vec::new());
    std::iter::from_fn(move || {
        let start = done;
        while done - start < BATCH_ROWS
            && let Some(end) = ends.next()
        {
            sort_by_time(&mut rows[std::mem::replace(&mut done, end)..end], points, &mut keys);
        }
        (done > start).then(|| points.take(&rows[start..done]))
    })
}

/// Sorts ascending `rows` by time, and keeps their order within a time. `keys` is a buffer to
/// reuse.
fn sort_by_time(rows: &mut [u32], points: &Batch, keys: &mut Vec<u64>) {
    let time = |row: &u32| points.time[*row as usize] as u64;
    if rows.is_sorted_by_key(time) {
        return;
    }
    let (first, last) = rows.iter().map(time).fold((u64::MAX, 0), |(a, b), t| (a.min(t), b.max(t)));
    let row_bits = points.len().ilog2() + 1;
    if (last - first).leading_zeros() < row_bits {
        return rows.sort_by_key(time);
    }
    // Packing the time and the row into one word makes the sort several times faster.
    keys.extend(rows.iter().map(|row| (time(row) - first) << row_bits | u64::from(*row)));
    keys.sort_unstable();
    rows.iter_mut()
        .zip(keys.drain(..))
        .for_each(|(row, key)| *row = (key % (1 << row_bits)) as u32);
}

/// Orders the rows by series, with a counting sort. Also gives where each series ends.
fn rows_by_series(points: &Batch, ranks: &[u32]) -> (Vec<u32>, Vec<usize>) {
    let ranks = points.stream.iter().map(|id| ranks[*id as usize] as usize);
    let (first, last) = ranks.clone().fold((usize::MAX, 0), |(a, b), r| (a.min(r), b.max(r)));
    let mut next = vec![0; (last + 1).saturating_sub(first)];
    ranks.clone().for_each(|rank| next[rank - first] += 1);
    next.iter_mut().fold(0, |start, slot| start + std::mem::replace(slot, start));
    let mut rows = vec![0; points.len()];
    for (row, rank) in (0..).zip(ranks) {
        rows[next[rank - first]] = row;
        next[rank - first] += 1;
    }
    (rows, next)
}

/// Merges partitions' sorted points into batches of whole series.
///
/// The inputs are read side by side, a piece at a time, so the result can be far larger than
/// memory.
pub struct SeriesMerge<Pieces>(Vec<Input<Pieces>>);

struct Input<Pieces> {
    pieces: Pieces,
    held: Batch,
    /// How many of the held rows have been output.
    given: usize,
}

impl<Pieces: Iterator<Item = Result<Batch, StorageError>>> Input<Pieces> {
    /// The stream of the next row, if any is left.
    fn peek(&mut self) -> Result<Option<&Arc<Stream>>, StorageError> {
        while self.given == self.held.len() {
            let Some(piece) = self.pieces.next() else { return Ok(None) };
            (self.held, self.given) = (piece?, 0);
        }
        Ok(Some(self.held.stream_of(self.given)))
    }
}

impl<Pieces: Iterator<Item = Result<Batch, StorageError>>> SeriesMerge<Pieces> {
    /// `inputs` are in order of arrival. Each piece has streams of its own.
    pub fn new(inputs: impl Iterator<Item = Pieces>) -> Self {
        Self(inputs.map(|pieces| Input { pieces, held: Batch::default(), given: 0 }).collect())
    }

    /// The next series in any input.
    fn next_series(&mut self) -> Result<Option<u64>, StorageError> {
        let mut least = None;
        for input in &mut self.0 {
            least = least.into_iter().chain(input.peek()?).min_by(|a, b| compare(a, b));
        }
        Ok(least.map(|stream| stream.series))
    }

    fn next_batch(&mut self) -> Result<Batch, StorageError> {
        let (mut points, mut streams) = (Batch::default(), Vec::new());
        let (mut ids, mut order, mut keys) = (HashMap::default(), Vec::new(), Vec::new());
        while points.len() < BATCH_ROWS
            && let Some(series) = self.next_series()?
        {
            let start = points.len();
            for input in &mut self.0 {
                while let Some(stream) = input.peek()?.filter(|it| it.series == series) {
                    let id = *ids.entry(stream.identity).or_insert_with(|| {
                        streams.push(stream.clone());
                        streams.len() as u32 - 1
                    });
                    let rest = &input.held.stream[input.given..];
                    let end = input.given + rest.iter().take_while(|own| **own == rest[0]).count();
                    points.append_rows(
                        &input.held,
                        std::mem::replace(&mut input.given, end)..end,
                        |_| id,
                    );
                }
            }
            order.extend(start as u32..points.len() as u32);
            sort_by_time(&mut order[start..], &points, &mut keys);
        }
        points.streams = Arc::new(streams);
        Ok(if order.is_sorted() { points } else { points.take(&order) })
    }
}

impl<Pieces: Iterator<Item = Result<Batch, StorageError>>> Iterator for SeriesMerge<Pieces> {
    type Item = Result<Batch, StorageError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.next_batch()).filter(|batch| !batch.as_ref().is_ok_and(Batch::is_empty))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::model::{Attributes, Descriptor, Signal, Source};

    /// A stream, a time and an arrival. Each series has two streams.
    type Point = (u32, i64, i64);

    fn points(random: &mut SmallRng, arrivals: std::ops::Range<i64>) -> Vec<Point> {
        arrivals.map(|at| (random.random_range(0..16), random.random_range(0..5), at)).collect()
    }

    fn in_order(mut points: Vec<Point>) -> Vec<Point> {
        points.sort_by_key(|(stream, time, arrival)| (stream / 2, *time, *arrival));
        points
    }

    /// Sixteen streams, of which each two differ only in their description.
    fn streams() -> Arc<Vec<Arc<Stream>>> {
        let source = Arc::new(Source::new(Attributes::default(), Default::default()));
        let stream = |id: u32| {
            let mut descriptor =
                Descriptor { name: format!("m{}", id / 2), ..Descriptor::default() };
            descriptor.metric.description = id.to_string();
            Arc::new(Stream::new(
                Signal::Metrics,
                source.clone(),
                &descriptor.into(),
                Attributes::default(),
            ))
        };
        Arc::new((0..16).map(stream).collect())
    }

    fn batch(points: &[Point]) -> Batch {
        let (stream, time, start_time) = points.iter().copied().collect();
        Batch { streams: streams(), stream, time, start_time, ..Batch::default() }
    }

    fn assert_whole_series_in_order(batches: &[Batch], points: Vec<Point>) {
        let arrivals = batches.iter().flat_map(|batch| batch.start_time.iter().copied());
        assert!(arrivals.eq(in_order(points).into_iter().map(|(.., arrival)| arrival)));
        assert!(
            batches
                .is_sorted_by(|a, b| a.stream_of(a.len() - 1).key.name < b.stream_of(0).key.name)
        );
    }

    #[test]
    fn a_head_comes_out_in_batches_of_whole_series() {
        let points = points(&mut SmallRng::seed_from_u64(1), 0..3 * BATCH_ROWS as i64);
        let batches = Vec::from_iter(sort(&batch(&points), &ranks(&streams())));
        assert_eq!(batches.len(), 3);
        assert_whole_series_in_order(&batches, points);
    }

    #[test]
    fn times_that_lie_centuries_apart_are_sorted_too() {
        let mut points = points(&mut SmallRng::seed_from_u64(1), 0..1000);
        points.iter_mut().for_each(|(_, time, _)| *time *= i64::MAX / 5);
        assert_whole_series_in_order(
            &Vec::from_iter(sort(&batch(&points), &ranks(&streams()))),
            points,
        );
    }

    #[test]
    fn pieces_of_any_size_are_merged_into_whole_series() {
        let mut random = SmallRng::seed_from_u64(1);
        for rows in 0..100 {
            let inputs = [0, 100, 200].map(|at| in_order(points(&mut random, at..at + rows)));
            let pieces = |input| <[_]>::chunks(input, random.random_range(1..9)).map(batch).map(Ok);
            let merged = SeriesMerge::new(inputs.iter().map(Vec::as_slice).map(pieces));
            assert_whole_series_in_order(&Vec::from_iter(merged.flatten()), inputs.concat());
        }
    }
}
