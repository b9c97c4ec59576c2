//! Writes the next generation of a sealed partition whose rows change or go.
//!
//! The rows are read twice: a survey finds what the manifest and the dictionary must say, and the
//! second pass writes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use super::by_series::{self, SeriesMerge};
use super::derive::Rows;
use super::publish::{Draft, copy_commits, verify};
use super::reinfer::{self, Piece};
use crate::model::{Batch, GroupKey, RowId, Signal, Stream};
use crate::storage::embedded::context::Context;
use crate::storage::embedded::disk::intervals::Intervals;
use crate::storage::embedded::disk::manifest::Manifest;
use crate::storage::embedded::partition::Partition;
use crate::storage::embedded::partition::dictionary::Dictionary;
use crate::storage::embedded::partition::tables::{self, MetadataRows};
use crate::storage::versions::Versions;
use crate::storage::{Edit, StorageError};

type Result<T> = std::result::Result<T, StorageError>;

/// Why a partition is written again.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// The partition's rows are yet to be packed, so it is written even if none changes.
    Packing,
    Inference,
    Erasure,
    Cap,
}

/// A series' place in the sealed order of points.
type Place = (Arc<str>, Arc<str>, u64);

struct Edited {
    rows: Batch,
    /// The number of the batch's streams that it had before the edits. Any others follow them.
    old_streams: u32,
    is_changed: bool,
}

/// What a partition's rows come to.
#[derive(Default)]
struct Survey {
    is_changed: bool,
    rows: u32,
    bytes: usize,
    times: Intervals,
    /// The streams of spans or logs.
    dictionary: Dictionary,
    /// The metrics and services of points.
    groups: HashSet<GroupKey>,
    /// The size of the points that move into each series from another.
    moved: BTreeMap<Place, usize>,
    /// How many rows are left of each commit, by its first row.
    commits: BTreeMap<RowId, u64>,
}

/// Writes `old` again beside itself, by the current rules of inference and with `edits` made. It
/// writes nothing if no row would change.
pub fn rewrite(
    context: &Context,
    old: &Partition,
    (edits, cause): (&[&Edit], Cause),
    members: &[Partition],
) -> Result<Option<Partition>> {
    verify(old)?;
    let mut survey = Survey::of(old, edits)?;
    if !survey.is_changed && cause != Cause::Packing {
        return Ok(None);
    }
    let (signal, mut commits) = (old.signal, MetadataRows::default());
    let mut next = old.manifest.first_row;
    survey.commits.values_mut().for_each(|rows| next += std::mem::replace(rows, next));
    copy_commits(old, |first_row| survey.commits[&first_row], &mut commits)?;
    let manifest = Manifest {
        rows: survey.rows,
        deleted: old.manifest.deleted + u64::from(old.manifest.rows - survey.rows),
        thinned: old.manifest.thinned || cause == Cause::Cap,
        bytes: survey.bytes + survey.dictionary.bytes,
        stream_bytes: survey.dictionary.bytes,
        times: survey.times.clone(),
        block_rows: context.block_rows,
        generation: old.manifest.generation + 1,
        derived: Versions::current(signal),
        ..old.manifest.clone()
    };
    let parent = old.dir.path.parent().unwrap_or(&old.dir.path);
    let draft = Draft { context, signal, parent, manifest, members };
    if signal == Signal::Metrics {
        let sorted = sorted_points(old, edits, &survey, context.partition_bytes(signal))?;
        return draft.write_points(commits, (survey.groups.len(), sorted)).map(Some);
    }
    let streams = survey.dictionary.streams.clone();
    let number = |piece: Edited| survey.dictionary.number(piece.rows, &mut MetadataRows::default());
    let batches = pieces(old, edits)?.map(fallibly(number));
    let batches = batches.filter(|rows| !rows.as_ref().is_ok_and(Batch::is_empty));
    draft.write_rows((streams, commits), batches).map(Some)
}

fn fallibly<T, U>(mut map: impl FnMut(T) -> U) -> impl FnMut(Result<T>) -> Result<U> {
    move |item| item.map(&mut map)
}

fn pieces(old: &Partition, edits: &[&Edit]) -> Result<impl Iterator<Item = Result<Edited>>> {
    Ok(reinfer::pieces(old)?.map(fallibly(|Piece { mut rows, mut is_changed }| {
        let old_streams = rows.streams.len() as u32;
        edits.iter().for_each(|edit| is_changed |= edit.apply(old.signal, &mut rows, |_| true));
        Edited { rows, old_streams, is_changed }
    })))
}

fn place(stream: &Stream) -> Place {
    (stream.key.name.clone(), stream.key.service.clone(), stream.series)
}

impl Survey {
    fn of(old: &Partition, edits: &[&Edit]) -> Result<Self> {
        let commits = tables::read_commits(&*old.reader)?.into_iter();
        let commits = commits.map(|commit| (commit.first_row, 0)).collect();
        let mut survey = Self { commits, ..Self::default() };
        pieces(old, edits)?.try_for_each(|piece| piece.map(|it| survey.add(old.signal, it)))?;
        Ok(survey)
    }

    fn add(&mut self, signal: Signal, Edited { mut rows, old_streams, is_changed }: Edited) {
        let mut ids = &std::mem::take(&mut rows.id)[..];
        let end = ids.last().map_or(0, |last| last + 1);
        for (first_row, kept) in self.commits.range_mut(..end).rev() {
            let (earlier, own) = ids.split_at(ids.partition_point(|id| id < first_row));
            (*kept, ids) = (*kept + own.len() as u64, earlier);
            if ids.is_empty() {
                break;
            }
        }
        self.is_changed |= is_changed;
        self.rows += rows.len() as u32;
        self.bytes += rows.bytes();
        self.times.add_times(&rows.time);
        if signal != Signal::Metrics {
            self.dictionary.number(rows, &mut MetadataRows::default());
            return;
        }
        for run in rows.stream.chunk_by(u32::eq) {
            let stream = &rows.streams[run[0] as usize];
            self.groups.insert(stream.key.clone());
            if run[0] >= old_streams {
                let bytes = stream.bytes + run.len() * rows.bytes() / rows.len();
                *self.moved.entry(place(stream)).or_default() += bytes;
            }
        }
    }
}

/// The edited points in their sealed order. A masked label moves its points to another series, so
/// those are gathered and sorted apart, in passes that each hold about `pass_bytes`.
fn sorted_points<'a>(
    old: &'a Partition,
    edits: &'a [&Edit],
    survey: &Survey,
    pass_bytes: usize,
) -> Result<impl Iterator<Item = Rows> + use<'a>> {
    let (mut passes, mut bytes) = (Vec::<HashSet<u64>>::new(), 0);
    for ((.., series), own_bytes) in &survey.moved {
        bytes += own_bytes;
        match passes.last_mut().filter(|_| bytes <= pass_bytes) {
            Some(pass) => _ = pass.insert(*series),
            None => {
                passes.push(HashSet::from_iter([*series]));
                bytes = *own_bytes;
            }
        }
    }
    let gather = move |series: HashSet<u64>| -> Result<Vec<Batch>> {
        let moved =
            pieces(old, edits)?.map(fallibly(|Edited { mut rows, old_streams, .. }| {
                rows.retain(|it, row| {
                    it.stream[row] >= old_streams && series.contains(&it.stream_of(row).series)
                });
                Batch::concat([&rows])
            }));
        let points = Batch::concat(&moved.collect::<Result<Vec<_>>>()?);
        Ok(by_series::sort(&points, &by_series::ranks(&points.streams)).collect())
    };
    let moved = passes.into_iter().flat_map(move |series| match gather(series) {
        Ok(batches) => batches.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    });
    let unmoved = pieces(old, edits)?.map(fallibly(|Edited { mut rows, old_streams, .. }| {
        rows.retain(|it, row| it.stream[row] < old_streams);
        rows
    }));
    let inputs: [Box<dyn Iterator<Item = Rows>>; 2] = [Box::new(unmoved), Box::new(moved)];
    Ok(SeriesMerge::new(inputs.into_iter()))
}
