//! One group of packed rows, as a block. Each column is unpacked only if it is asked for.

use std::cell::OnceCell;
use std::ops::Range;

use bytes::Bytes;
use foldhash::HashSet;

use super::pieces::{self, RUNS, SOURCE_RUNS};
use super::read::PackedRows;
use crate::model::{
    Batch, Column, Columns, Field, Locus, Nanos, Part, RowId, TextTest, Texts, TimeRange, TraceId,
};
use crate::storage::StorageError;
use crate::storage::blocks::{Block, Classes, Coded, RowVisitor, Verdict, keep};
use crate::storage::embedded::packed::attributes::Layouts;
use crate::storage::embedded::packed::ids::Ids;
use crate::storage::embedded::packed::numbers::Unpacker;
use crate::storage::embedded::packed::runs::{self, Run};
use crate::storage::embedded::packed::search::{IsDisguised, TextSearch};
use crate::storage::embedded::packed::texts::{Fetch, TextColumn, get_or_try};
use crate::storage::embedded::packed::{codes, damaged};

type Result<T> = std::result::Result<T, StorageError>;

pub struct Group<'a> {
    pub(super) partition: &'a PackedRows<'a>,
    positions: Range<u32>,
    pub(super) query: Option<&'a Classes<'a>>,
    runs: OnceCell<Vec<Run>>,
    bodies: OnceCell<Option<TextColumn<'a>>>,
    pub(super) layouts: OnceCell<Option<Layouts>>,
}

impl PackedRows<'_> {
    /// Each group that has rows at `positions`, with the indexes of those rows in it.
    pub fn groups<'g>(
        &'g self,
        positions: &'g [Range<u32>],
        classes: Option<&'g Classes>,
    ) -> impl Iterator<Item = (impl Block + 'g, Range<u32>)> {
        positions.iter().flat_map(move |wanted| {
            self.pieces.groups(wanted.clone()).map(move |own| {
                let within =
                    wanted.start.saturating_sub(own.start)..wanted.end.min(own.end) - own.start;
                (Group::new(self, own, classes), within)
            })
        })
    }

    /// Reads the rows at `positions`, with the partition's stream ids and no streams.
    pub fn rows(&self, columns: Columns, positions: &[Range<u32>]) -> Result<Batch> {
        let mut all = Batch::default();
        for (group, within) in self.groups(positions, None) {
            all.append(&group.batch(columns, &Vec::from_iter(within))?, |stream| stream);
        }
        Ok(all)
    }
}

impl<'a> Group<'a> {
    fn new(
        partition: &'a PackedRows<'a>,
        positions: Range<u32>,
        query: Option<&'a Classes<'a>>,
    ) -> Self {
        let (runs, bodies, layouts) = Default::default();
        Self { partition, positions, query, runs, bodies, layouts }
    }

    pub(super) fn len(&self) -> usize {
        self.positions.len()
    }

    pub(super) fn fetch(&self, name: &str) -> Result<Bytes> {
        self.partition.fetch(name, self.positions.start)
    }

    pub(super) fn variables_of(&self, name: &str) -> Fetch<'a> {
        let (partition, name, first_row) =
            (self.partition, pieces::of_variables(name), self.positions.start);
        Box::new(move || partition.fetch(&name, first_row))
    }

    /// The column of `length` texts in the piece `name`, unless they are all empty.
    pub(super) fn texts(&self, name: &str, length: usize) -> Result<Option<TextColumn<'a>>> {
        let head = self.fetch(name)?;
        if head.is_empty() {
            return Ok(None);
        }
        let column =
            TextColumn::new(&head, length, self.partition.templates()?, self.variables_of(name));
        column.map(Some).ok_or_else(damaged)
    }

    fn bodies(&self) -> Result<Option<&TextColumn<'a>>> {
        let unpack = || self.texts(pieces::of_column(Column::Body), self.len());
        get_or_try(&self.bodies, unpack).map(Option::as_ref)
    }

    fn integers(&self, column: Column, rows: &[u32]) -> Result<Vec<i64>> {
        let packed = self.fetch(pieces::of_column(column))?;
        Unpacker::whole(&packed, self.len()).pick(rows, 0, |it| it).ok_or_else(damaged)
    }

    fn runs(&self) -> Result<&Vec<Run>> {
        get_or_try(&self.runs, || {
            runs::unpack_times(&self.fetch(RUNS)?, self.len() as u32).ok_or_else(damaged)
        })
    }

    /// The runs of rows whose sources the query may want.
    fn of_wanted_sources(&self) -> Result<Vec<Range<u32>>> {
        let is_wanted = self.query.map_or(&[][..], |query| &query.wants_source);
        let packed =
            if is_wanted.contains(&false) { self.fetch(SOURCE_RUNS)? } else { Bytes::new() };
        runs::of_sources(&packed, self.len() as u32, is_wanted).ok_or_else(damaged)
    }

    /// The ids of `rows` in a column that knows none of another. A row that is `NONE` has zeros.
    fn ids<const N: usize>(&self, column: Column, rows: &[u32]) -> Result<Vec<[u8; N]>> {
        let packed = self.fetch(pieces::of_column(column))?;
        let ids = Ids::pick(&packed, (self.len(), 0), rows).ok_or_else(damaged)?;
        Ok(ids.each_new(0).map(|id| id.unwrap_or([0; N])).collect())
    }

    /// The parents' ids of `rows`. Their first codes stand for the span ids of the group's rows.
    fn parent_ids(&self, rows: &[u32]) -> Result<Vec<[u8; 8]>> {
        let packed = self.fetch(pieces::of_column(Column::ParentId))?;
        let ids = Ids::pick(&packed, (self.len(), self.len()), rows).ok_or_else(damaged)?;
        let known = self.ids(Column::SpanId, &ids.codes)?;
        Ok(ids.each_new(self.len()).zip(known).map(|(new, known)| new.unwrap_or(known)).collect())
    }

    /// Copies `rows` with just these `columns`.
    fn copy(&self, columns: Columns, rows: &[u32]) -> Result<Batch> {
        let (each, mut batch) = (|| rows.iter().copied(), Batch::default());
        let spans = |ids: Vec<[u8; 8]>| ids.into_iter().map(i64::from_be_bytes).collect();
        let texts = |column: Option<&TextColumn>| match column {
            Some(column) => column.texts(rows),
            None => Ok(Texts::from_iter(each().map(|_| ""))),
        };
        (batch.time, batch.id) =
            (self.integers(Column::Time, rows)?, each().map(|row| self.id(row)).collect());
        for column in
            self.partition.signal.columns().iter().copied().filter(|it| columns.contains(*it))
        {
            match column {
                Column::Duration => batch.duration = self.integers(column, rows)?,
                Column::ObservedAfter => batch.observed_after = self.integers(column, rows)?,
                Column::TraceId => {
                    batch.trace_id = self.ids(column, rows)?.into_iter().map(TraceId).collect()
                }
                Column::SpanId => batch.span_id = spans(self.ids(column, rows)?),
                Column::ParentId => batch.parent_id = spans(self.parent_ids(rows)?),
                Column::Body => batch.body = texts(self.bodies()?)?,
                Column::Attributes => batch.attributes = self.attributes(rows)?,
                Column::Details => {
                    batch.details =
                        texts(self.texts(pieces::of_column(column), self.len())?.as_ref())?
                }
                Column::Time | Column::Stream | Column::StartTime | Column::Value => {}
            }
        }
        Ok(batch)
    }

    /// Searches `rows` of a column, and remembers what its templates hold for the next group.
    pub(super) fn search_in(
        &self,
        (column, is_of_bodies): (&TextColumn, bool),
        (test, is_disguised): (&TextTest, IsDisguised),
        rows: &[u32],
    ) -> Result<Vec<Verdict>> {
        let (mut searches, key) =
            (self.partition.searches.borrow_mut(), std::ptr::from_ref(test).addr());
        let new = || TextSearch::new(test.phrases(), is_disguised);
        searches.entry((key, is_of_bodies)).or_insert_with(new).verdicts(column, rows)
    }

    /// Where `field` lies in a template.
    fn part_in(&self, field: &Field, id: u32, template: &'a str) -> Part<'a> {
        let mut known = self.partition.parts.borrow_mut();
        let place = known.entry((std::ptr::from_ref(field).addr(), id)).or_insert_with(|| {
            match field.part_in_template(template) {
                Part::Unclear => None,
                Part::Absent => Some(None),
                Part::At(part) => {
                    let start = part.as_ptr().addr() - template.as_ptr().addr();
                    Some(Some(start..start + part.len()))
                }
            }
        });
        place
            .clone()
            .map_or(Part::Unclear, |it| it.map_or(Part::Absent, |it| Part::At(&template[it])))
    }
}

impl Block for Group<'_> {
    fn streams(&self, rows: &[u32]) -> Result<Vec<u32>> {
        let packed = self.fetch(pieces::of_column(Column::Stream))?;
        let count = self.query.map_or(usize::MAX, |query| query.table.len());
        codes::pick_indexes(&mut &packed[..], (self.len(), count), rows).ok_or_else(damaged)
    }

    fn candidates(&self, range: TimeRange) -> Result<Vec<u32>> {
        let (wanted, mut rows, mut is_cut) = (self.of_wanted_sources()?, Vec::new(), false);
        for run in self.runs()?.iter().filter(|run| range.overlap(run.times).is_some()) {
            let part = |own: &Range<u32>| own.start.max(run.rows.start)..own.end.min(run.rows.end);
            wanted.iter().for_each(|own| rows.extend(part(own)));
            is_cut |= !range.covers(run.times);
        }
        if is_cut && !rows.is_empty() {
            let times = self.integers(Column::Time, &rows)?;
            keep(&mut rows, |_, place| range.contains(times[place]));
        }
        Ok(rows)
    }

    fn times(&self, rows: &[u32], is_alike: &dyn Fn(TimeRange) -> bool) -> Result<Vec<Nanos>> {
        let mut times = Vec::with_capacity(rows.len());
        for run in self.runs()? {
            let end = rows.partition_point(|row| *row < run.rows.end);
            if end > times.len() && !is_alike(run.times) {
                return self.integers(Column::Time, rows);
            }
            times.resize(end, run.times.to - 1);
        }
        Ok(times)
    }

    fn durations(&self, rows: &[u32]) -> Result<Vec<Nanos>> {
        self.integers(Column::Duration, rows)
    }

    fn id(&self, row: u32) -> RowId {
        self.partition.first_row + RowId::from(self.positions.start + row)
    }

    fn batch(&self, columns: Columns, rows: &[u32]) -> Result<Batch> {
        Ok(Batch { stream: self.streams(rows)?, ..self.copy(columns, rows)? })
    }

    fn each_row(&self, columns: Columns, rows: &[u32], visit: RowVisitor) -> Result<()> {
        if let Some(query) = self.query.filter(|_| !rows.is_empty()) {
            let stream = query.of_rows(self, rows)?;
            let batch =
                Batch { stream, streams: query.streams.clone(), ..self.copy(columns, rows)? };
            (0..batch.len()).for_each(|row| visit(&batch, row));
        }
        Ok(())
    }

    fn coded(&self, field: &Field, locus: &Locus, rows: &[u32]) -> Result<Option<Coded>> {
        match locus {
            Locus::Attribute(key) => self.attribute(key, rows).map(Some),
            Locus::Template => Ok(self.bodies()?.map(|bodies| bodies.templates(rows))),
            Locus::Body => {
                let templates = self.partition.templates()?;
                let part_of = |id| self.part_in(field, id, templates.get(id));
                self.bodies()?.map(|bodies| bodies.parts(rows, &part_of)).transpose()
            }
            Locus::Stream | Locus::Row => Ok(None),
        }
    }

    fn search(&self, field: &Field, test: &TextTest, rows: &[u32]) -> Result<Vec<Verdict>> {
        // A structured body is searched without its tags. A search also drops colours, and undoes escapes.
        let is_disguised: IsDisguised = match field {
            Field::Body => |template| template.contains("\"$"),
            _ => |template| template.contains("\"$") || template.contains(['\x1b', '\\']),
        };
        let mut verdicts = match self.bodies()? {
            Some(bodies) => self.search_in((bodies, true), (test, is_disguised), rows)?,
            None => vec![test.passes("").into(); rows.len()],
        };
        if *field == Field::Searched {
            self.search_attributes(test, rows, &mut verdicts)?;
        }
        Ok(verdicts)
    }

    fn in_traces(&self, wanted: &HashSet<TraceId>, rows: &[u32]) -> Result<Vec<Verdict>> {
        let packed = self.fetch(pieces::of_column(Column::TraceId))?;
        let Ids { codes, new } =
            Ids::<16>::pick(&packed, (self.len(), 0), rows).ok_or_else(damaged)?;
        let all = new.iter().copied().map(TraceId).chain([TraceId::default()]);
        let by_code = Vec::from_iter(all.map(|id| Verdict::from(wanted.contains(&id))));
        Ok(codes.iter().map(|code| by_code[new.len().min(*code as usize)]).collect())
    }
}
