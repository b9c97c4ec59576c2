//! A table of series, with an index of their labels.
//!
//! A metric's series combine a few sources with a few sets of attributes. So the table holds each
//! of those once, and a matcher is tested once for each distinct value, not for each series.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use super::rules::series_labels;
use super::stream::hash_canonical;
use super::value::Pairs;
use super::{Attributes, Descriptor, Label, Labels, Signal, Source, Stream, Template, Texts};

/// Streams of points, one to a row. A series has several if, say, its description changes.
#[derive(Default)]
pub struct SeriesTable {
    rows: Vec<Row>,
    sources: Vec<Arc<Source>>,
    descriptors: Vec<Arc<Descriptor>>,
    /// Each distinct set of attributes, in its stored form.
    sets: Texts,
    set_hashes: Vec<[u8; 16]>,
    /// The sets' labels as indexes into `labels`, and where each set's start.
    set_labels: Vec<u32>,
    set_starts: Vec<u32>,
    labels: Vec<Label>,
    bytes: usize,
}

struct Row {
    id: u64,
    source: u32,
    descriptor: u32,
    set: u32,
}

/// One row of a [`SeriesTable`].
#[derive(Clone, Copy)]
pub struct Series<'a> {
    table: &'a SeriesTable,
    row: &'a Row,
}

#[derive(Default)]
pub struct SeriesTableBuilder<'a> {
    table: SeriesTable,
    sources: HashMap<u128, u32>,
    /// The descriptors' indexes by address.
    descriptors: HashMap<usize, u32>,
    /// The sets' indexes by their text, and by whether their names are verbatim.
    sets: HashMap<(&'a str, bool), u32>,
    labels: HashMap<Label, u32>,
    names: HashMap<Arc<str>, Arc<str>>,
}

/// The index of `key`'s item in `items`, to which it is added if it is new.
fn intern<K: Hash + Eq, T>(
    indexes: &mut HashMap<K, u32>,
    key: K,
    items: &mut Vec<T>,
    item: impl FnOnce() -> T,
) -> u32 {
    *indexes.entry(key).or_insert_with(|| {
        items.push(item());
        items.len() as u32 - 1
    })
}

impl<'a> SeriesTableBuilder<'a> {
    pub fn push(
        &mut self,
        source: &Arc<Source>,
        descriptor: &Arc<Descriptor>,
        attributes: &'a str,
    ) {
        let key = (attributes, source.is_verbatim);
        let set = self.sets.get(&key).copied().unwrap_or_else(|| self.add_set(key));
        let (table, address) = (&mut self.table, Arc::as_ptr(descriptor) as usize);
        table.rows.push(Row {
            id: source.series_id(descriptor, &table.set_hashes[set as usize]),
            source: intern(&mut self.sources, source.identity, &mut table.sources, || {
                source.clone()
            }),
            descriptor: intern(&mut self.descriptors, address, &mut table.descriptors, || {
                descriptor.clone()
            }),
            set,
        });
    }

    fn add_set(&mut self, key @ (attributes, is_verbatim): (&'a str, bool)) -> u32 {
        let (table, pairs) = (&mut self.table, Pairs::parse(attributes));
        table.set_starts.push(table.set_labels.len() as u32);
        let labels =
            if is_verbatim { Labels::verbatim(&pairs) } else { Labels::of_pairs(&pairs, |_| true) };
        for (name, value) in labels.as_slice() {
            let name = self.names.entry(name.clone()).or_insert_with(|| name.clone());
            let label = (name.clone(), value.clone());
            table.set_labels.push(intern(
                &mut self.labels,
                label.clone(),
                &mut table.labels,
                || label,
            ));
        }
        table.sets.push(attributes);
        table.set_hashes.push(hash_canonical(&pairs));
        *self.sets.entry(key).or_insert(table.sets.len() as u32 - 1)
    }

    pub fn finish(mut self) -> SeriesTable {
        self.table.set_starts.push(self.table.set_labels.len() as u32);
        self.table.rows.shrink_to_fit();
        self.table.bytes = self.table.measure();
        self.table
    }
}

impl SeriesTable {
    pub fn of<'a>(streams: impl IntoIterator<Item = &'a Stream>) -> Self {
        let mut builder = SeriesTableBuilder::default();
        for Stream { source, descriptor, attributes, .. } in streams {
            builder.push(source, descriptor, &attributes.0);
        }
        builder.finish()
    }

    pub fn get(&self, row: u32) -> Series<'_> {
        Series { table: self, row: &self.rows[row as usize] }
    }

    pub fn rows(&self) -> std::ops::Range<u32> {
        0..self.rows.len() as u32
    }

    /// The table's approximate size in memory, with its share of its sources.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn measure(&self) -> usize {
        let labels = self.labels.iter().map(|(_, value)| 56 + value.len()).sum::<usize>();
        let indexes = 4 * (self.set_labels.len() + self.set_starts.len())
            + self.sources.iter().map(Source::shared_bytes).sum::<usize>();
        let descriptors = 2 * size_of::<Descriptor>() * self.descriptors.len();
        size_of_val(&self.rows[..])
            + self.sets.bytes()
            + 16 * self.sets.len()
            + labels
            + indexes
            + descriptors
    }

    fn labels_of(&self, set: usize) -> &[u32] {
        &self.set_labels[self.set_starts[set] as usize..self.set_starts[set + 1] as usize]
    }

    /// The rows whose descriptor is wanted.
    pub fn rows_described(&self, is_wanted: impl Fn(&Descriptor) -> bool) -> Vec<u32> {
        let wanted = Vec::from_iter(self.descriptors.iter().map(|it| is_wanted(it)));
        self.rows().filter(|row| wanted[self.rows[*row as usize].descriptor as usize]).collect()
    }

    /// Keeps the `rows` whose source is accepted. Where that says `None`, `of_series` decides.
    pub fn retain_by_source(
        &self,
        rows: &mut Vec<u32>,
        of_source: impl Fn(&Source) -> Option<bool>,
        of_series: impl Fn(Series) -> bool,
    ) {
        let by_source = Vec::from_iter(self.sources.iter().map(|source| of_source(source)));
        rows.retain(|row| {
            by_source[self.rows[*row as usize].source as usize]
                .unwrap_or_else(|| of_series(self.get(*row)))
        });
    }

    /// Keeps the `rows` for which `accepts` holds of [`Series::label`].
    pub fn retain(&self, rows: &mut Vec<u32>, name: &str, accepts: impl Fn(&str) -> bool) {
        let of_label = |(own, value): &Label| (**own == *name).then(|| accepts(value));
        let by_label = Vec::from_iter(self.labels.iter().map(of_label));
        let of_set = |set| self.labels_of(set).iter().find_map(|label| by_label[*label as usize]);
        let by_set = Vec::from_iter((0..self.sets.len()).map(of_set));
        let of_source = |source: &Arc<Source>| {
            Some(source.labels().all.get(name)).filter(|value| !value.is_empty()).map(&accepts)
        };
        let by_source = Vec::from_iter(self.sources.iter().map(of_source));
        let (if_absent, overrides) = (accepts(""), series_labels::overrides(name));
        rows.retain(|row| {
            let Row { source, set, .. } = self.rows[*row as usize];
            let (own, inherited) = (by_set[set as usize], by_source[source as usize]);
            if overrides { inherited.or(own) } else { own.or(inherited) }.unwrap_or(if_absent)
        });
    }
}

impl<'a> Series<'a> {
    pub fn id(self) -> u64 {
        self.row.id
    }

    pub fn source(self) -> &'a Arc<Source> {
        &self.table.sources[self.row.source as usize]
    }

    pub fn descriptor(self) -> &'a Arc<Descriptor> {
        &self.table.descriptors[self.row.descriptor as usize]
    }

    /// A hash of the points' attributes, whatever their order.
    pub fn attributes_hash(self) -> [u8; 16] {
        self.table.set_hashes[self.row.set as usize]
    }

    /// The points' attributes, in their stored form.
    pub fn attributes(self) -> &'a str {
        self.table.sets.get(self.row.set as usize)
    }

    /// Builds the stream, for a [`Filter`](super::Filter) or a [`Field`](super::Field) to look at.
    pub fn to_stream(self) -> Stream {
        let (template, attributes) =
            (Template::unstored(self.descriptor()), Attributes(self.attributes().into()));
        Stream::new(Signal::Metrics, self.source().clone(), &template, attributes)
    }

    fn own_labels(self) -> impl Iterator<Item = &'a Label> {
        let indexes = self.table.labels_of(self.row.set as usize).iter();
        indexes.map(|index| &self.table.labels[*index as usize])
    }

    /// The value of a label, which may be any attribute of the points or of their resource.
    pub fn label(self, name: &str) -> &'a str {
        let inherited = || self.source().labels().all.get(name);
        match self.own_labels().find(|(own, _)| **own == *name) {
            Some((_, own)) if !series_labels::overrides(name) || inherited().is_empty() => own,
            _ => inherited(),
        }
    }

    /// The series' labels in no order, with those of the resource's that are `asked` for.
    pub fn labels(self, asked: &'a [String]) -> impl Iterator<Item = &'a Label> {
        let source = self.source().labels();
        let is_overridden = |name: &str| series_labels::overrides(name) && source.all.has(name);
        let extra = asked.iter().filter(|name| !source.shown.has(name));
        let inherited =
            source.shown.as_slice().iter().chain(extra.filter_map(|name| source.all.label(name)));
        let is_inherited = move |(name, _): &&Label| {
            series_labels::overrides(name) || self.own_labels().all(|(own, _)| own != name)
        };
        self.own_labels()
            .filter(move |(name, _)| !is_overridden(name))
            .chain(inherited.filter(is_inherited))
    }
}
