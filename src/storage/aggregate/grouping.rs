//! Adds a block's rows to their cells, also where the rows themselves tell their groups.
//!
//! A class gives a *draft* of its rows' group. Each label that lies in the rows then leads from one
//! draft to the next, so a row costs a lookup of two numbers and builds no text.

use foldhash::HashMap;

use super::{Aggregator, NO_BUCKET, group_bytes};
use crate::model::{
    Accumulator, Batch, Field, FieldValue, Filter, Group, Locus, Measure, Nanos, Outputs, Record,
    Stream, StreamTable, TimeRange,
};
use crate::storage::StorageError;
use crate::storage::blocks::{Block, Class, Classes, Classifier, PairIds, PlainBlock, keep};

type Result<T> = std::result::Result<T, StorageError>;

/// The size at which drafts are forgotten. They only spare work.
const DRAFT_BYTES_MAX: usize = 8 << 20;
const UNKNOWN: u32 = u32::MAX;

#[derive(Default)]
pub struct Drafts {
    all: Vec<Draft>,
    /// The draft that a class gives, by its id.
    of_classes: HashMap<u64, u32>,
    of_groups: HashMap<Group, u32>,
    /// The draft that follows from another by a label: by its place, and its text's number.
    steps: HashMap<(u32, usize, u32), u32>,
    /// The texts of labels, and the number of each.
    texts: Vec<Box<str>>,
    numbers: HashMap<Box<str>, u32>,
    pub bytes: usize,
}

struct Draft {
    group: Group,
    /// The aggregator's id for the group, once that has been asked for.
    id: u32,
    /// The cell of the draft's last row, which is nearly always that of its next row too.
    bucket: TimeRange,
    cell: u32,
}

impl Drafts {
    fn add(&mut self, group: Group) -> u32 {
        self.bytes += group_bytes(&group) / 4;
        self.all.push(Draft { group, id: UNKNOWN, bucket: NO_BUCKET, cell: 0 });
        self.all.len() as u32 - 1
    }

    fn number_of(&mut self, text: &str) -> u32 {
        self.numbers.get(text).copied().unwrap_or_else(|| {
            self.bytes += 2 * text.len() + 64;
            self.texts.push(text.into());
            self.numbers.insert(text.into(), self.texts.len() as u32 - 1);
            self.texts.len() as u32 - 1
        })
    }

    /// The draft that has the text `number` as its label at `place`, and is otherwise `draft`.
    fn step(&mut self, draft: u32, place: usize, number: u32) -> u32 {
        self.steps.get(&(draft, place, number)).copied().unwrap_or_else(|| {
            let mut group = self.all[draft as usize].group.clone();
            group
                .labels
                .get_mut(place)
                .into_iter()
                .for_each(|label| *label = self.texts[number as usize].to_string());
            let next = self.add(group);
            self.steps.insert((draft, place, number), next);
            next
        })
    }
}

/// Some rows of a block, with the class of each.
struct Rows<'a> {
    block: &'a dyn Block,
    classes: &'a Classes<'a>,
    indexes: Vec<u32>,
    of_classes: Vec<u32>,
}

/// What `read` makes of the first value that each of `rows` has for a field. A row that has none at
/// `locus` gives `None`.
fn first_values<T: Copy>(
    block: &dyn Block,
    (field, locus): (&Field, &Locus),
    rows: &[u32],
    mut read: impl FnMut(FieldValue) -> T,
) -> Result<Vec<Option<T>>> {
    let mut values = match block.coded(field, locus, rows)? {
        Some(coded) => coded.map(None, |stored| {
            let mut first = None;
            field
                .any_stored(locus, stored, |it| (first = Some(read(it)), true).1)
                .map(|_| Some(first))
        }),
        None => vec![None; rows.len()],
    };
    if values.iter().any(Option::is_none) {
        let mut unclear = rows.to_vec();
        keep(&mut unclear, |_, place| values[place].is_none());
        let mut open = values.iter_mut().filter(|value| value.is_none());
        block.each_row(field.columns_at(locus), &unclear, &mut |batch, row| {
            let mut first = None;
            field.any_at(locus, (batch, row), &mut |it| (first = Some(read(it)), true).1);
            open.next().into_iter().for_each(|value| *value = Some(first));
        })?;
    }
    Ok(values.into_iter().map(Option::flatten).collect())
}

impl Rows<'_> {
    /// The [`first_values`] of the field at `index`, each from where the row's class says. A row whose
    /// class decides the field gives `None`.
    fn open_values<T: Copy>(
        &self,
        index: usize,
        mut read: impl FnMut(FieldValue) -> T,
    ) -> Result<Vec<Option<T>>> {
        let Self { block, classes, indexes, of_classes } = self;
        let (field, mut loci) = (&classes.fields[index], Vec::<&Locus>::new());
        for locus in classes.all.iter().filter_map(|class| class.loci.get(index)) {
            loci.extend((!loci.contains(&locus)).then_some(locus));
        }
        if let [locus] = loci[..]
            && *locus != Locus::Stream
        {
            return first_values(*block, (field, locus), indexes, read);
        }
        let mut values = vec![None; indexes.len()];
        for locus in loci.into_iter().filter(|locus| **locus != Locus::Stream) {
            let is_own =
                Vec::from_iter(classes.all.iter().map(|it| it.loci.get(index) == Some(locus)));
            let mut places = Vec::from_iter(0..indexes.len() as u32);
            keep(&mut places, |place, _| is_own[of_classes[place] as usize]);
            let own = Vec::from_iter(places.iter().map(|place| indexes[*place as usize]));
            if !own.is_empty() {
                let found = first_values(*block, (field, locus), &own, &mut read)?;
                places.iter().zip(found).for_each(|(place, value)| values[*place as usize] = value);
            }
        }
        Ok(values)
    }
}

impl Aggregator<'_> {
    /// Adds rows that are all selected, and that have the aggregation's columns.
    pub fn add_rows(&mut self, batch: Batch) -> Result<()> {
        let aggregation = &*self.aggregation;
        if aggregation.measure == Measure::Exceptions || aggregation.is_by_stream() {
            self.add(&batch);
            return Ok(());
        }
        let (signal, fields) = (aggregation.selection.signal, aggregation.fields().cloned());
        let new = || Classifier::new(signal, Filter::ANYTHING, fields.collect());
        let classifier = self.classifier.take().unwrap_or_else(new);
        let classes = classifier.classify(StreamTable::of(signal, &batch.streams));
        let rows = Vec::from_iter(0..batch.len() as u32);
        self.add_block(&PlainBlock::new(batch, &classes)?, &classes, rows)?;
        drop(classes);
        self.classifier = Some(classifier);
        Ok(())
    }

    /// Adds `rows` of a block. `classes` must be for the aggregation's fields.
    pub fn add_block(
        &mut self,
        block: &dyn Block,
        classes: &Classes,
        indexes: Vec<u32>,
    ) -> Result<()> {
        let Outputs { times, sum, percentiles } = self.aggregation.outputs;
        let of_classes = classes.of_rows(block, &indexes)?;
        let mut rows = Rows { block, classes, indexes, of_classes };
        let numbers = self.numbers(&mut rows)?;
        let drafts = self.drafts_of_rows(&rows)?;
        let is_alike = |range: TimeRange| {
            let bucket_of = |time| self.aggregation.bucket_of(time);
            !times && bucket_of(range.from) == bucket_of(range.to - 1)
        };
        let times = block.times(&rows.indexes, &is_alike)?;
        let facts = Vec::from_iter(classes.streams.iter().map(|it| (it.error, it.weight)));
        let facts_of = |place: usize| facts[rows.of_classes[place] as usize];
        match self.aggregation.measure {
            Measure::Durations if sum || percentiles => {
                let durations = block.durations(&rows.indexes)?;
                self.add_placed(&drafts, &times, |cell, place| {
                    let (is_error, weight) = facts_of(place);
                    cell.add_duration(durations[place].max(0), is_error, weight);
                });
            }
            Measure::Durations => self.add_placed(&drafts, &times, |cell, place| {
                let (is_error, weight) = facts_of(place);
                cell.add_outcomes(1, is_error, weight);
            }),
            Measure::Numbers => self.add_placed(&drafts, &times, |cell, place| {
                let (all, number, (_, weight)) =
                    (cell.numbers_mut(), numbers[place], facts_of(place));
                all.add(number, weight);
                if percentiles {
                    all.rank(number, weight, 1);
                }
            }),
            _ => self.add_placed(&drafts, &times, |_, _| {}),
        }
        Ok(())
    }

    /// The number that each row has for the measured field. Rows that have none are dropped.
    fn numbers(&self, rows: &mut Rows) -> Result<Vec<f64>> {
        if self.aggregation.of.is_none() {
            return Ok(Vec::new());
        }
        // A field's numbers are finite, so NaN can stand for none.
        let own =
            rows.open_values(self.aggregation.by.len(), |it| it.to_number().unwrap_or(f64::NAN))?;
        let mut shared = vec![None; rows.classes.all.len()];
        let mut of_class = |class: usize| {
            let number = || self.number_of(&rows.classes.streams[class]).unwrap_or(f64::NAN);
            *shared[class].get_or_insert_with(number)
        };
        let number =
            |(own, class): (Option<f64>, &u32)| own.unwrap_or_else(|| of_class(*class as usize));
        let mut numbers = Vec::from_iter(own.into_iter().zip(&rows.of_classes).map(number));
        if numbers.iter().any(|number| number.is_nan()) {
            for list in [&mut rows.indexes, &mut rows.of_classes] {
                keep(list, |_, place| !numbers[place].is_nan());
            }
            numbers.retain(|number| !number.is_nan());
        }
        Ok(numbers)
    }

    /// The number that a stream has for the measured field.
    pub fn number_of(&self, stream: &Stream) -> Option<f64> {
        let values = self.aggregation.of.as_ref()?.values(Record::of_stream(stream));
        FieldValue::from(values.first()?).to_number()
    }

    fn drafts_of_rows(&mut self, rows: &Rows) -> Result<Vec<u32>> {
        let (classes, of_classes) = (rows.classes, self.drafts_of_classes(rows.classes));
        let draft = |class: &u32| of_classes[*class as usize].unwrap_or_default();
        let mut drafts = Vec::from_iter(rows.of_classes.iter().map(draft));
        let labels = self.aggregation.by.iter().enumerate().filter(|(_, field)| field.is_label());
        for (place, (index, _)) in labels.enumerate() {
            if classes
                .all
                .iter()
                .all(|class| class.loci.get(index).is_none_or(|it| *it == Locus::Stream))
            {
                continue;
            }
            let known = &mut self.drafts;
            let texts = rows.open_values(index, |it| known.number_of(&it.to_text()))?;
            let mut steps = PairIds::new((known.all.len(), known.texts.len()), drafts.len());
            for (draft, text) in drafts.iter_mut().zip(texts) {
                if let Some(text) = text {
                    *draft = steps
                        .get_or_insert_with((*draft, text), || known.step(*draft, place, text));
                }
            }
        }
        Ok(drafts)
    }

    /// The draft of each class whose rows may match. Earlier drafts may no longer be used.
    pub fn drafts_of_classes(&mut self, classes: &Classes) -> Vec<Option<u32>> {
        let Self { drafts, aggregation, .. } = self;
        if drafts.bytes > DRAFT_BYTES_MAX {
            *drafts = Drafts::default();
        }
        let mut draft_of = |class: &Class| {
            drafts.of_classes.get(&class.id).copied().unwrap_or_else(|| {
                let group = aggregation.own_group_of(Record::of_stream(&class.stream), 0);
                let draft = drafts
                    .of_groups
                    .get(&group)
                    .copied()
                    .unwrap_or_else(|| drafts.add(group.clone()));
                drafts.of_groups.insert(group, draft);
                drafts.of_classes.insert(class.id, draft);
                drafts.bytes += 32;
                draft
            })
        };
        let wanted = classes.all.iter().zip(&classes.filter_of);
        wanted.map(|(class, filter)| filter.map(|_| draft_of(class))).collect()
    }

    #[inline]
    fn add_placed(
        &mut self,
        drafts: &[u32],
        times: &[Nanos],
        measure: impl Fn(&mut Accumulator, usize),
    ) {
        self.added_since_measured += drafts.len();
        for (place, (draft, time)) in drafts.iter().zip(times).enumerate() {
            let cell = self.cell_of_draft(*draft, *time);
            measure(cell, place);
            cell.count_at(*time);
        }
    }

    /// The cell of a draft's group for `time`, which the caller must not leave empty.
    #[inline]
    pub fn cell_of_draft(&mut self, draft: u32, time: Nanos) -> &mut Accumulator {
        let Draft { bucket, cell, .. } = self.drafts.all[draft as usize];
        let cell = if bucket.contains(time) { cell } else { self.move_draft(draft as usize, time) };
        &mut self.cells[cell as usize]
    }

    #[cold]
    fn move_draft(&mut self, draft: usize, time: Nanos) -> u32 {
        let id = match &self.drafts.all[draft] {
            Draft { id: UNKNOWN, group, .. } => {
                self.group_id(self.aggregation.pooled(group.clone()))
            }
            known => known.id,
        };
        let bucket = self.bucket_around(time);
        let cell = self.cell_id(id, bucket.from);
        self.added_since_measured += 4;
        let draft = &mut self.drafts.all[draft];
        (draft.id, draft.bucket, draft.cell) = (id, bucket, cell);
        cell
    }
}
