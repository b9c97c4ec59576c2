//! Puts points in the order in which they are sealed: by metric, service, series, time and arrival.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::model::{Batch, Stream};
use crate::storage::Fault;

pub fn compare(a: &Arc<Stream>, b: &Arc<Stream>) -> Ordering {
    let [a, b] = [a, b].map(|stream| (&stream.facets.name, &stream.facets.service, stream.series));
    a.cmp(&b)
}

/// Joins partitions' points, and gives them in chunks of whole series.
///
/// Sorted inputs are read side by side, a piece at a time, so the result can be far larger than memory.
pub struct BySeries<Pieces> {
    streams: Arc<Vec<Arc<Stream>>>,
    /// Numbers the series in order, by stream.
    ranks: Vec<u32>,
    inputs: Vec<Input<Pieces>>,
    sorted: bool,
}

struct Input<Pieces> {
    pieces: Pieces,
    held: Batch,
    /// No piece to come has a series before this one.
    reached: u32,
}

const END: u32 = u32::MAX;

impl<Pieces: Iterator<Item = Result<Batch, Fault>>> BySeries<Pieces> {
    /// `inputs` are in order of arrival. All refer to `streams`, which are sorted by [`compare`].
    pub fn new(streams: Arc<Vec<Arc<Stream>>>, inputs: Vec<Pieces>, sorted: bool) -> Self {
        let series = streams.chunk_by(|a, b| compare(a, b).is_eq());
        let ranks = (0..).zip(series).flat_map(|(rank, same)| vec![rank; same.len()]).collect();
        let input = |pieces| Input { pieces, held: Batch::default(), reached: 0 };
        Self { streams, ranks, inputs: inputs.into_iter().map(input).collect(), sorted }
    }

    /// Reads on in the input that is furthest behind. Gives the first series that may have more.
    fn advance(&mut self) -> Result<u32, Fault> {
        if let Some(input) = self.inputs.iter_mut().min_by_key(|input| input.reached) {
            match input.pieces.next().transpose()? {
                Some(piece) => {
                    let last = piece.stream.last().filter(|_| self.sorted);
                    input.reached = last.map_or(input.reached, |id| self.ranks[*id as usize]);
                    input.held.append(&piece, |stream| stream);
                }
                None => input.reached = END,
            }
        }
        let reached = self.inputs.iter().map(|input| input.reached).min().unwrap_or(END);
        Ok(reached)
    }

    fn take_before(&mut self, rank: u32) -> Batch {
        let parts = self.inputs.iter_mut().filter_map(|Input { held, .. }| {
            let whole = held.stream.partition_point(|id| self.ranks[*id as usize] < rank);
            let rest = (whole > 0).then(|| held.split_off(whole))?;
            Some(std::mem::replace(held, rest))
        });
        let joined = parts.reduce(|mut joined, part| {
            joined.append(&part, |stream| stream);
            joined
        });
        Batch { streams: self.streams.clone(), ..joined.unwrap_or_default() }
    }

    fn sort(&self, points: &Batch) -> Batch {
        let ranks = points.stream.iter().map(|id| self.ranks[*id as usize] as usize);
        let (first, last) = (ranks.clone().min().unwrap_or(0), ranks.clone().max().unwrap_or(0));
        let mut series = vec![Vec::new(); last - first + 1];
        (0_u32..).zip(ranks).for_each(|(row, rank)| series[rank - first].push(row));
        series.iter_mut().for_each(|rows| rows.sort_by_key(|row| points.time[*row as usize]));
        points.take(&series.concat())
    }
}

impl<Pieces: Iterator<Item = Result<Batch, Fault>>> Iterator for BySeries<Pieces> {
    type Item = Result<Batch, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let reached = match self.advance() {
                Ok(reached) => reached,
                Err(fault) => return Some(Err(fault)),
            };
            let points = self.take_before(reached);
            if !points.is_empty() {
                return Some(Ok(self.sort(&points)));
            } else if reached == END {
                return None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::model::{Attributes, Descriptor, Signal, Source};

    #[test]
    fn pieces_of_any_size_come_out_as_whole_series_in_order() {
        let source = Arc::new(Source::new(Attributes::default(), Default::default()));
        // Each series has two streams.
        let stream = |id: u32| {
            let descriptor =
                Descriptor { name: (id / 2).to_string(), flags: id, ..Descriptor::default() };
            Arc::new(Stream::new(
                Signal::Metrics,
                source.clone(),
                descriptor,
                Attributes::default(),
            ))
        };
        let streams = Arc::new(Vec::from_iter((0..16).map(stream)));
        let mut random = SmallRng::seed_from_u64(1);
        for round in 0..100 {
            let (sorted, mut all) = (round % 4 > 0, Vec::new());
            let input = |input: i64| {
                let row = |row: i64| {
                    (random.random_range(0..16), random.random_range(0..5), 99 * input + row)
                };
                let mut rows: Vec<(u32, i64, i64)> = (0..round % 60).map(row).collect();
                all.extend(rows.clone());
                rows.sort_by_key(|(stream, time, _)| sorted.then_some((stream / 2, *time)));
                let piece = |rows: &[_]| {
                    let (stream, time, start_time) = rows.iter().copied().collect();
                    Ok(Batch { stream, time, start_time, ..Batch::default() })
                };
                Vec::from_iter(rows.chunks(random.random_range(1..9)).map(piece)).into_iter()
            };
            let inputs = (0..3).map(input).collect();
            let chunks = Vec::from_iter(BySeries::new(streams.clone(), inputs, sorted).flatten());

            all.sort_by_key(|(stream, time, _)| (stream / 2, *time));
            let arrivals = chunks.iter().flat_map(|chunk| chunk.start_time.iter().copied());
            assert!(arrivals.eq(all.iter().map(|(.., arrival)| *arrival)), "round {round}");
            assert!(chunks.is_sorted_by(|a, b| a.stream[a.len() - 1] / 2 < b.stream[0] / 2));
        }
    }
}
