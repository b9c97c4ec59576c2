//! Sorts streams into classes that one query cannot tell apart.
//!
//! A count by host sees a dozen classes in 30,000 streams. Its filter and its groups are worked out
//! on one stream of each, once for all partitions.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Block, PairIds, Result};
use crate::model::{
    Columns, Dependencies, Digest, Field, Filter, Locus, RowFilter, Signal, Stream, StreamTable,
};

/// The most that a classifier remembers from earlier partitions, in classes and in digests.
const CLASSES_MAX: usize = 1 << 14;
const DIGESTS_MAX: usize = 1 << 17;

pub struct Classifier {
    filter: Filter,
    /// The fields that are read of each selected row.
    fields: Vec<Field>,
    pub dependencies: Dependencies,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The digests of sources and of shapes, by their hashes.
    sources: HashMap<u128, u64>,
    shapes: HashMap<u128, u64>,
    classes: HashMap<(u64, u64), Arc<Class>>,
}

pub struct Class {
    /// A number that no other class in the process has.
    pub id: u64,
    /// One of the class's streams, which stands for all.
    pub stream: Arc<Stream>,
    /// Where the rows have each of the classifier's fields.
    pub loci: Vec<Locus>,
    /// A hash of what the stream leaves of the filter, or `None` if no row can match.
    residue: Option<u64>,
}

/// The classes of one table's streams.
pub struct Classes<'a> {
    pub table: StreamTable,
    pub fields: &'a [Field],
    pub all: Vec<Arc<Class>>,
    /// The stream of each class, as a batch holds streams.
    pub streams: Arc<Vec<Arc<Stream>>>,
    /// The index of each stream's class.
    pub of_streams: Vec<u32>,
    /// The distinct filters that are left for rows, and each class's index among them if it has any.
    pub filters: Vec<RowFilter<'a>>,
    pub filter_of: Vec<Option<u32>>,
    /// Whether rows of each of the table's sources may match.
    pub wants_source: Vec<bool>,
}

impl Classifier {
    pub fn new(signal: Signal, filter: Filter, fields: Vec<Field>) -> Self {
        let dependencies = Dependencies::of(signal, &filter, &fields);
        Self { filter, fields, dependencies, known: Mutex::default() }
    }

    pub fn classify(&self, table: StreamTable) -> Classes<'_> {
        let (sources, shapes) = self.digests(&table);
        let bounds = (sources.distinct.len(), shapes.distinct.len());
        let (mut ids, mut firsts) = (PairIds::new(bounds, table.len()), Vec::new());
        let class_of = |(stream, (source, shape)): (usize, (&u32, &u32))| {
            let pair = (sources.ids[*source as usize], shapes.ids[*shape as usize]);
            ids.get_or_insert_with(pair, || {
                firsts.push((pair, stream));
                firsts.len() as u32 - 1
            })
        };
        let pairs = table.pairs.sources.iter().zip(&table.pairs.shapes);
        let of_streams = pairs.enumerate().map(class_of).collect();
        let all = {
            let known = &mut self.known.lock().classes;
            let class = |&((source, shape), stream): &((u32, u32), usize)| {
                let digests = (sources.distinct[source as usize], shapes.distinct[shape as usize]);
                known.entry(digests).or_insert_with(|| self.class_of(table.stream(stream))).clone()
            };
            Vec::from_iter(firsts.iter().map(class))
        };

        let (mut filters, mut indexes) = (Vec::new(), HashMap::default());
        let filter_of = |class: &Arc<Class>| {
            Some(*indexes.entry(class.residue?).or_insert_with(|| {
                filters.push(self.filter.for_stream(&class.stream).unwrap_or_default());
                filters.len() as u32 - 1
            }))
        };
        let filter_of = Vec::from_iter(all.iter().map(filter_of));
        let mut is_wanted = vec![false; sources.distinct.len()];
        for (((source, _), _), filter) in firsts.iter().zip(&filter_of) {
            is_wanted[*source as usize] |= filter.is_some();
        }
        let wants_source = sources.ids.iter().map(|id| is_wanted[*id as usize]).collect();
        let streams = Arc::new(all.iter().map(|class| class.stream.clone()).collect());
        let fields = &self.fields;
        Classes { table, fields, all, streams, of_streams, filters, filter_of, wants_source }
    }

    fn digests(&self, StreamTable { factors, .. }: &StreamTable) -> (Numbered, Numbered) {
        let known = &mut *self.known.lock();
        known.shapes.reserve(factors.shapes.len().saturating_sub(known.shapes.len()));
        if known.classes.len() > CLASSES_MAX
            || known.sources.len() + known.shapes.len() > DIGESTS_MAX
        {
            *known = Known::default();
        }
        let sources = factors.sources.iter().map(|it| {
            *known.sources.entry(it.identity).or_insert_with(|| self.dependencies.of_source(it))
        });
        let shapes = factors.shapes.iter().map(|it| {
            *known.shapes.entry(it.shape).or_insert_with(|| self.dependencies.of_shape(it))
        });
        (Numbered::of(sources), Numbered::of(shapes))
    }

    fn class_of(&self, stream: Arc<Stream>) -> Arc<Class> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let residue = self.filter.for_stream(&stream).map(|left| {
            let mut digest = Digest::default();
            left.hash(&mut digest);
            digest.finish()
        });
        let fields = if residue.is_some() { &self.fields[..] } else { &[] };
        let loci = fields.iter().map(|field| field.locate(&stream)).collect();
        Arc::new(Class { id: SERIAL.fetch_add(1, Ordering::Relaxed), stream, loci, residue })
    }
}

/// Some digests, as indexes into the distinct ones.
struct Numbered {
    ids: Vec<u32>,
    distinct: Vec<u64>,
}

impl Numbered {
    fn of(digests: impl Iterator<Item = u64>) -> Self {
        let (mut distinct, mut known) = (Vec::new(), HashMap::default());
        let id = |digest| {
            *known.entry(digest).or_insert_with(|| {
                distinct.push(digest);
                distinct.len() as u32 - 1
            })
        };
        Self { ids: digests.map(id).collect(), distinct }
    }
}

impl Class {
    /// Whether the stream decides all of the classifier's fields.
    pub fn is_settled(&self) -> bool {
        self.loci.iter().all(|locus| *locus == Locus::Stream)
    }
}

impl Classes<'_> {
    /// Whether the streams decide the filter and every field, so that rows need only be counted.
    pub fn are_settled(&self) -> bool {
        self.filters.iter().all(RowFilter::is_trivial) && self.all.iter().all(|it| it.is_settled())
    }

    /// The columns that the filters and the fields are read from.
    pub fn columns(&self) -> Columns {
        let loci = self.all.iter().flat_map(|class| self.fields.iter().zip(&class.loci));
        let of_fields = loci.map(|(field, locus)| field.columns_at(locus));
        of_fields
            .chain(self.filters.iter().map(RowFilter::columns))
            .fold(Columns::NONE, |a, b| a | b)
    }

    /// Whether rows may match whose streams' ids lie between these two.
    pub fn may_match_among(&self, (least, most): (u32, u32)) -> bool {
        let among =
            self.of_streams.iter().take((most as usize).saturating_add(1)).skip(least as usize);
        !self.filters.is_empty() && { among }.any(|class| self.filter_of[*class as usize].is_some())
    }

    /// The ids of the streams whose rows may match.
    pub fn wanted_streams(&self) -> Vec<u32> {
        let mut all = Vec::from_iter(0..self.of_streams.len() as u32);
        super::keep(&mut all, |id, _| self.filter_of[self.of_streams[id] as usize].is_some());
        all
    }

    /// The class of each of a block's `rows`.
    pub fn of_rows(&self, block: &dyn Block, rows: &[u32]) -> Result<Vec<u32>> {
        if self.all.len() == 1 {
            return Ok(vec![0; rows.len()]);
        }
        let mut ids = block.streams(rows)?;
        ids.iter_mut().for_each(|id| *id = self.of_streams[*id as usize]);
        Ok(ids)
    }

    /// The class of each of `streams`. Gives `None` if one is not in the table.
    pub fn of_ids(&self, streams: &[u32]) -> Option<Vec<u32>> {
        let is_sound =
            streams.iter().copied().max().is_none_or(|it| (it as usize) < self.table.len());
        is_sound.then(|| streams.iter().map(|id| self.of_streams[*id as usize]).collect())
    }
}
