//! The rollup by stream, which answers any filter and grouping that streams decide.
//!
//! A sealed partition has each stream's count for each hour, and for each five minutes if that is
//! still far less than the rows. Hours also have last times, and spans' sums and sketches. Each of
//! those is a piece of its own, so a query reads only what it shows.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::cover::Cover;
use crate::model::time::{self, HOUR, MINUTE};
use crate::model::{Aggregation, Batch, Measure, Nanos, Outputs, Sketch, Stream, TimeRange};
use crate::storage::StorageError;
use crate::storage::aggregate::Aggregator;
use crate::storage::blocks::Classes;
use crate::storage::embedded::backend::database::BLOCK_ROWS_MAX;
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::disk::sidecar::{
    BlockHandle, Opened, Sidecar, SidecarWriter, damaged,
};
use crate::storage::embedded::packed::codes::{pack_indexes, unpack_indexes};
use crate::storage::embedded::packed::numbers::{Unpacker, pack_doubles, pack_integers};
use crate::storage::versions::BY_STREAM;

const FINE_STEP: Nanos = 5 * MINUTE;
/// The fewest rows for each cell at which the hours are stored, and the five minutes.
const CELL_ROWS_MIN: [usize; 2] = [2, 4];

/// The stored section: the slices of each level, coarsest first.
type Levels = Vec<Vec<Slice>>;

#[derive(Serialize, Deserialize)]
struct Slice {
    times: TimeRange,
    /// How many streams have rows in the slice.
    cells: u32,
    /// The ids of the slice's streams, and then their counts.
    counts: BlockHandle,
    /// How long before the slice's end each has its last row.
    last_times: Option<BlockHandle>,
    sums: Option<BlockHandle>,
    /// The length of each sketch, and then the sketches.
    sketches: Option<BlockHandle>,
}

#[derive(Default)]
pub struct Builder {
    streams: Arc<Vec<Arc<Stream>>>,
    cells: Vec<Cell>,
    ids: HashMap<(Nanos, u32), u32>,
    /// The cell of each stream's last row, which is nearly always that of its next row too.
    recent: Vec<Option<u32>>,
    /// Each span's cell, and the bucket of its duration.
    spans: Vec<(u32, u16)>,
}

#[derive(Clone, Copy)]
struct Cell {
    start: Nanos,
    stream: u32,
    count: u32,
    times: TimeRange,
    sum: f64,
}

impl Builder {
    pub fn add(&mut self, rows: &Batch) {
        self.streams = rows.streams.clone();
        self.recent.resize(self.streams.len(), None);
        for (row, (&time, &stream)) in rows.time.iter().zip(&rows.stream).enumerate() {
            let (start, times) = (time::floor(time, FINE_STEP), TimeRange::at(time));
            let recent = &mut self.recent[stream as usize];
            let id =
                recent.filter(|id| self.cells[*id as usize].start == start).unwrap_or_else(|| {
                    *recent.insert(*self.ids.entry((start, stream)).or_insert_with(|| {
                        self.cells.push(Cell { start, stream, count: 0, times, sum: 0.0 });
                        self.cells.len() as u32 - 1
                    }))
                });
            let cell = &mut self.cells[id as usize];
            (cell.count, cell.times) = (cell.count + 1, cell.times.hull(times));
            if !rows.duration.is_empty() {
                cell.sum += rows.elapsed(row) as f64;
                self.spans.push((id, Sketch::bucket_of(rows.elapsed(row))));
            }
        }
    }

    pub fn write(&self, manifest: &Manifest, into: &mut SidecarWriter) {
        // A partition with smaller blocks is allowed more, as it is for the other rollups.
        let rows = manifest.rows as usize * (BLOCK_ROWS_MAX / manifest.block_rows) as usize;
        let ((hours, places), (minutes, _)) = (self.level(HOUR), self.level(FINE_STEP));
        if hours.is_empty() || hours.len() * CELL_ROWS_MIN[0] > rows {
            return;
        }
        let mut sketches = self.sketches(&hours, &places);
        let hour = |cells| {
            let sketches = sketches.as_mut().map(|all| all.by_ref().take(<[Cell]>::len(cells)));
            Slice::write_whole(cells, sketches, into)
        };
        let mut levels: Levels =
            vec![hours.chunk_by(|a, b| a.start == b.start).map(hour).collect()];
        let slices = minutes.chunk_by(|a, b| a.start == b.start);
        if minutes.len() * CELL_ROWS_MIN[1] <= rows && slices.clone().count() > levels[0].len() {
            levels.push(slices.map(|cells| Slice::write_counts(cells, into)).collect());
        }
        into.add(BY_STREAM.to_owned(), &levels);
    }

    /// The cells at `step` in order of time and stream, and the place among them of each own cell.
    fn level(&self, step: Nanos) -> (Vec<Cell>, Vec<u32>) {
        let key = |(id, cell): (usize, &Cell)| (time::floor(cell.start, step), cell.stream, id);
        let mut order = Vec::from_iter(self.cells.iter().enumerate().map(key));
        order.sort_unstable();
        let (mut level, mut places) = (Vec::<Cell>::new(), vec![0; order.len()]);
        for (start, stream, id) in order {
            let cell = Cell { start, ..self.cells[id] };
            match level.last_mut().filter(|last| (last.start, last.stream) == (start, stream)) {
                Some(last) => {
                    (last.count, last.sum) = (last.count + cell.count, last.sum + cell.sum);
                    last.times = last.times.hull(cell.times);
                }
                None => level.push(cell),
            }
            places[id] = level.len() as u32 - 1;
        }
        (level, places)
    }

    /// The stored sketch of each of `cells`, if the rows are spans.
    fn sketches(&self, cells: &[Cell], places: &[u32]) -> Option<impl Iterator<Item = Vec<u8>>> {
        let mut end = 0;
        let mut next =
            Vec::from_iter(cells.iter().map(|cell| (end += cell.count, end - cell.count).1));
        let mut buckets = vec![0; self.spans.len()];
        for (cell, bucket) in &self.spans {
            let next = &mut next[places[*cell as usize] as usize];
            (buckets[*next as usize], *next) = (*bucket, *next + 1);
        }
        let mut counts = Vec::new();
        let sketch = move |(cell, end): (&Cell, u32)| {
            let own = &mut buckets[(end - cell.count) as usize..end as usize];
            let (weight, mut stored) =
                ((self.streams[cell.stream as usize].weight + 0.5) as u32, Vec::new());
            own.sort_unstable();
            counts.clear();
            counts.extend(
                own.chunk_by(u16::eq).map(|run| (run[0], run.len() as u64 * u64::from(weight))),
            );
            Sketch::write_buckets(counts.iter().copied(), &mut stored);
            stored
        };
        (!self.spans.is_empty()).then(|| cells.iter().zip(next).map(sketch))
    }
}

impl Slice {
    fn write_counts(cells: &[Cell], into: &mut SidecarWriter) -> Self {
        let mut packed = Vec::new();
        pack_indexes(&Vec::from_iter(cells.iter().map(|cell| cell.stream)), &mut packed);
        pack_indexes(&Vec::from_iter(cells.iter().map(|cell| cell.count)), &mut packed);
        let times = cells.iter().map(|cell| cell.times).fold(cells[0].times, TimeRange::hull);
        let (cells, counts) = (cells.len() as u32, into.put_plain(&packed));
        Self { times, cells, counts, last_times: None, sums: None, sketches: None }
    }

    fn write_whole(
        cells: &[Cell],
        sketches: Option<impl Iterator<Item = Vec<u8>>>,
        into: &mut SidecarWriter,
    ) -> Self {
        let mut slice = Self::write_counts(cells, into);
        let mut put = |write: &dyn Fn(&mut Vec<u8>)| {
            let mut packed = Vec::new();
            write(&mut packed);
            Some(into.put_plain(&packed))
        };
        let until_end = Vec::from_iter(cells.iter().map(|cell| slice.times.to - cell.times.to));
        slice.last_times = put(&|packed| pack_integers(&until_end, packed));
        if let Some(sketches) = sketches.map(Vec::from_iter) {
            slice.sums =
                put(&|packed| pack_doubles(&Vec::from_iter(cells.iter().map(|it| it.sum)), packed));
            slice.sketches = put(&|packed| {
                pack_indexes(&Vec::from_iter(sketches.iter().map(|it| it.len() as u32)), packed);
                sketches.iter().for_each(|sketch| packed.extend(sketch));
            });
        }
        slice
    }

    /// Reads the pieces that are `wanted`. The others are empty.
    fn read(&self, file: &Opened, wanted: Outputs) -> Result<[Vec<u8>; 4], StorageError> {
        let piece = |place: Option<BlockHandle>, is_wanted| match place.filter(|_| is_wanted) {
            Some(place) => file.unpack(place),
            None => Ok(Vec::new()),
        };
        Ok([
            piece(Some(self.counts), true)?,
            piece(self.last_times, wanted.times)?,
            piece(self.sums, wanted.sum)?,
            piece(self.sketches, wanted.percentiles)?,
        ])
    }

    /// Adds the cells of the streams that match. Gives `None` if `pieces` are not this slice's.
    fn add_to(
        &self,
        pieces: &[Vec<u8>; 4],
        classes: &Classes,
        aggregator: &mut Aggregator,
    ) -> Option<()> {
        let ([mut packed, last_times, sums, mut sketches], cells) =
            (pieces.each_ref().map(|it| &it[..]), self.cells as usize);
        let of_cells = classes.of_ids(&unpack_indexes(
            &mut packed,
            cells.min(classes.table.len()),
            usize::MAX,
        )?)?;
        let counts = unpack_indexes(&mut packed, of_cells.len(), usize::MAX)?;
        let (mut until_end, mut own_sums, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        if !last_times.is_empty() {
            until_end = Unpacker::whole(last_times, counts.len()).integers()?;
        }
        if !sums.is_empty() {
            Unpacker::whole(sums, counts.len()).doubles(&mut own_sums)?;
        }
        if !sketches.is_empty() {
            lengths = unpack_indexes(&mut sketches, counts.len(), usize::MAX)?;
        }

        // Far fewer classes than cells remain, so all but sketches is first added up by class.
        let (drafts, last) = (aggregator.drafts_of_classes(classes), self.times.to - 1);
        let mut totals = vec![(0, Nanos::MAX, 0.0); drafts.len()];
        for (cell, (class, count)) in of_cells.iter().zip(counts).enumerate() {
            let (total, least, sum) = &mut totals[*class as usize];
            *total += u64::from(count);
            *least = until_end.get(cell).copied().unwrap_or(0).min(*least);
            *sum += own_sums.get(cell).unwrap_or(&0.0);
        }
        let measure = aggregator.aggregation.measure;
        for ((count, until_end, sum), (draft, stream)) in
            totals.into_iter().zip(drafts.iter().zip(classes.streams.iter()))
        {
            let Some(draft) = draft.filter(|_| count > 0) else { continue };
            let number = aggregator.number_of(stream);
            if measure == Measure::Numbers && number.is_none() {
                continue;
            }
            let cell = aggregator.cell_of_draft(draft, last);
            cell.count_many_at(count, last.saturating_sub(until_end));
            if let Some(number) = number {
                cell.numbers_mut().add(number, stream.weight * count as f64);
                cell.numbers_mut().rank(number, stream.weight, count as u32);
            } else if measure == Measure::Durations {
                cell.add_outcomes(count, stream.error, stream.weight);
                cell.durations_mut().sum += stream.weight * sum;
            }
        }
        for (class, length) in of_cells.iter().zip(lengths) {
            let sketch = sketches.split_off(..length as usize)?;
            if let Some(draft) = drafts[*class as usize] {
                aggregator
                    .cell_of_draft(draft, last)
                    .durations_mut()
                    .sketch
                    .merge_stored(sketch)?;
            }
        }
        Some(())
    }
}

/// Adds what a partition's rollup has for streams that decide all. Gives the times whose rows must
/// still be read.
pub fn add_to(
    aggregator: &mut Aggregator,
    sidecar: &Sidecar,
    classes: &Classes,
) -> Result<Vec<TimeRange>, StorageError> {
    let Aggregation { measure, outputs, selection, .. } = &*aggregator.aggregation;
    let wanted = match measure {
        Measure::Count | Measure::Numbers => Outputs { times: outputs.times, ..Outputs::COUNTS },
        Measure::Durations => *outputs,
        _ => return Ok(vec![selection.range]),
    };
    let levels: Levels = sidecar.section(BY_STREAM)?.unwrap_or_default();
    let (mut cover, usable) =
        (Cover::new(&aggregator.aggregation), if wanted == Outputs::COUNTS { 2 } else { 1 });
    let taken =
        levels.into_iter().take(usable).flat_map(|slices| cover.descend(slices, |it| it.times));
    let taken = Vec::from_iter(taken);
    let (leftovers, file) = (cover.into_leftovers(), sidecar.open()?);
    for (_, slice) in taken {
        slice
            .add_to(&slice.read(&file, wanted)?, classes, aggregator)
            .ok_or_else(|| damaged(()))?;
    }
    Ok(leftovers)
}
