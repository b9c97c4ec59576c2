//! Finds the terms of each block.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::{HashMap, HashSet, HashSetExt};
use xxhash_rust::xxh3::xxh3_64;

use super::postings::{Posting, Term, entry};
use super::terms::{self, Graded, Numbers};
use super::zones;
use crate::model::{Batch, Exception, Signal, Stream, attribute, json, searched, text};

/// Caps a block's grams, or a blob's index would outgrow the blob. Ordinary text has far fewer.
const TEXT_BYTES_PER_GRAM: usize = 4;
/// The most text of one exception, or of one stream's attributes, that is cut into grams.
const SHORT_TEXT_BYTES_MAX: usize = 4096;

/// Builds the index entries of one partition.
pub struct Indexer {
    signal: Signal,
    block_rows: usize,
    /// How many rows have been indexed.
    position: usize,
    /// The terms of each stream, by its id in the partition.
    streams: Vec<StreamTerms>,
    sources: HashMap<u128, Box<[Term]>>,
    found: BlockTerms,
}

struct StreamTerms {
    plain: Box<[Term]>,
    graded: Box<[Graded]>,
    has_fields: bool,
    /// The highest grade among the stream's rows in the current block, if it has any.
    grade: Option<u8>,
}

struct BlockTerms {
    block: u32,
    entries: Vec<Posting>,
    /// A cache of recent entries, which drops most duplicates at once. Sorting drops the rest.
    recent: Box<[Posting]>,
}

impl BlockTerms {
    #[inline]
    fn add(&mut self, term: Term) {
        let entry = entry(term, self.block);
        let slot = &mut self.recent[term as usize & (self.recent.len() - 1)];
        if std::mem::replace(slot, entry) != entry {
            self.entries.push(entry);
        }
    }

    /// Adds the terms of each distinct word, XORed with `salt`, unless they are far over `most`.
    fn add_words(&mut self, Words { folded, is_joined }: &Words, salt: Term, most: usize) {
        // Only the last word in each slot is remembered, as `recent` and sorting drop the rest.
        let (before, mut words) = (self.entries.len(), vec![0; self.recent.len()]);
        terms::for_each_word(folded.as_bytes(), |word| {
            let word = &folded.as_bytes()[word];
            let hash = xxh3_64(word) | 1 << 63;
            let slot = hash as usize & (words.len() - 1);
            if std::mem::replace(&mut words[slot], hash) != hash {
                terms::of_word(word, |term| self.add(term ^ salt));
            }
        });
        terms::of_addresses(folded.as_bytes(), true, |term| self.add(term ^ salt));
        if *is_joined || self.entries.len() - before > most + self.recent.len() {
            // `recent` would otherwise hide a later term that equals a dropped one.
            self.recent.fill(Posting::MAX);
            self.entries.truncate(before);
            self.add(terms::UNINDEXED_TEXT ^ salt);
        }
    }
}

impl Indexer {
    pub fn new(signal: Signal, block_rows: u32) -> Self {
        let recent = vec![Posting::MAX; (2 * block_rows as usize).next_power_of_two()].into();
        let found = BlockTerms { block: 0, entries: Vec::new(), recent };
        Self {
            signal,
            block_rows: block_rows as usize,
            position: 0,
            streams: Vec::new(),
            sources: HashMap::default(),
            found,
        }
    }

    /// The sorted entries of `batch`, which holds the partition's next rows and has these `exceptions`.
    pub fn entries(
        &mut self,
        batch: &Batch,
        mut exceptions: &[(usize, Exception)],
    ) -> Vec<Posting> {
        let known = self.streams.len();
        self.streams.extend(
            batch.streams[known..].iter().map(|stream| StreamTerms::of(self.signal, stream)),
        );
        for (block, rows) in zones::blocks(self.block_rows, self.position, batch.len()) {
            self.found.block = block as u32;
            self.add_streams(batch, rows.clone());
            if self.signal != Signal::Metrics {
                self.add_rows(batch, rows.clone());
            }
            let own;
            (own, exceptions) =
                exceptions.split_at(exceptions.partition_point(|it| it.0 < rows.end));
            own.iter().for_each(|(_, exception)| self.add_exception(exception));
            if self.signal == Signal::Logs {
                self.add_text(batch, rows);
            }
        }
        self.position += batch.len();
        let mut entries = std::mem::take(&mut self.found.entries);
        entries.sort_unstable();
        entries.dedup();
        entries
    }

    fn add_streams(&mut self, batch: &Batch, rows: Range<usize>) {
        let mut present = Vec::new();
        for row in rows {
            let grade = match self.signal {
                Signal::Traces => terms::duration_grade(batch.duration[row]),
                Signal::Logs | Signal::Metrics => 0,
            };
            let highest = &mut self.streams[batch.stream[row] as usize].grade;
            present.extend(highest.is_none().then_some(batch.stream[row] as usize));
            *highest = Some(grade).max(*highest);
        }
        let mut sources = Vec::new();
        for id in present {
            let terms = &mut self.streams[id];
            let grade = terms.grade.take().unwrap_or(0);
            terms.plain.iter().for_each(|term| self.found.add(*term));
            terms.graded.iter().for_each(|graded| self.found.add(graded.at(grade)));
            sources.extend((self.signal != Signal::Metrics).then(|| &batch.streams[id].source));
        }
        sources.sort_unstable_by_key(|source| source.identity);
        sources.dedup_by_key(|source| source.identity);
        for source in sources {
            let of_resource = || shared_terms(&source.resource.0).into();
            let terms = self.sources.entry(source.identity).or_insert_with(of_resource);
            terms.iter().for_each(|term| self.found.add(*term));
        }
    }

    fn add_rows(&mut self, batch: &Batch, rows: Range<usize>) {
        for row in rows {
            if !batch.trace_id[row].is_none() {
                self.found.add(terms::trace_id(batch.trace_id[row]));
            }
            let found = &mut self.found;
            attribute::terms_of_row(batch.attributes.get(row), &mut |it| {
                pair_terms(it, |term| found.add(term))
            });
            if self.signal == Signal::Logs && self.streams[batch.stream[row] as usize].has_fields {
                attribute::terms_of_object(batch.body.get(row), &mut |pair| {
                    pair_terms(pair, |term| found.add(term));
                    if pair.ends_with(':') {
                        found.add(terms::body_key(pair));
                    }
                });
            }
        }
    }

    fn add_exception(&mut self, Exception { kind, message, fingerprint, .. }: &Exception) {
        let group = terms::exception(Some(*fingerprint));
        [group, terms::exception(None)].into_iter().for_each(|term| self.found.add(term));
        let message = text::without_colours(message);
        short_text_terms(&format!("{kind} {message}"), |term| self.found.add(term ^ group));
    }

    /// Indexes the texts of logs. Most bodies repeat in a block, so each is taken once.
    fn add_text(&mut self, batch: &Batch, rows: Range<usize>) {
        let (mut distinct, mut bytes) = (HashSet::with_capacity(rows.len()), 0);
        let (mut bodies, mut values) = (Words::default(), Words::default());
        for row in rows {
            let body = batch.body_text(row);
            bytes += body.len() + batch.attributes.get(row).len();
            if distinct.insert(body.clone()) {
                bodies.push(&body);
                if let Cow::Owned(plain) = text::without_colours(&body) {
                    bodies.push(&plain);
                }
            }
            searched::at_least_beside_body(batch, row, |text| values.push(text));
        }
        self.found.add_words(&bodies, 0, bytes / TEXT_BYTES_PER_GRAM);
        self.found.add_words(&values, terms::IN_VALUES, bytes / TEXT_BYTES_PER_GRAM);
    }
}

/// Some texts, folded and joined.
#[derive(Default)]
struct Words {
    folded: String,
    /// Whether folding may have joined two words, which a search for either would then miss.
    is_joined: bool,
}

impl Words {
    #[inline]
    fn push(&mut self, text: &str) {
        text::push_folded(text, &mut self.folded);
        self.folded.push(' ');
        self.is_joined |= text::folds_into_ascii(text);
    }
}

fn short_text_terms(text: &str, mut add: impl FnMut(Term)) {
    if text.len() > SHORT_TEXT_BYTES_MAX || text::folds_into_ascii(text) {
        return add(terms::UNINDEXED_TEXT);
    }
    let mut folded = String::new();
    text::push_folded(text, &mut folded);
    let folded = folded.as_bytes();
    terms::for_each_word(folded, |word| terms::of_word(&folded[word], &mut add));
    terms::of_addresses(folded, true, add);
}

/// Visits the terms of a `"key":`, or of a `"key":value` and of its number.
#[inline]
fn pair_terms(pair: &str, mut add: impl FnMut(Term)) {
    add(terms::attribute(pair));
    let split = json::quoted_length(pair).and_then(|length| pair.split_at_checked(length + 1));
    let Some((key, value)) = split.filter(|(_, value)| !value.is_empty()) else { return };
    let number = match value.as_bytes() {
        [b'"', b'0'..=b'9' | b'+' | b'-' | b'.' | b'i' | b'I' | b'\\', ..]
        | [b'{', b'"', b'$', ..] => attribute::text_of(value).parse().ok(),
        _ => value.parse().ok(),
    };
    let (numbers, number) = (Numbers::of(key), number.filter(|number: &f64| !number.is_nan()));
    add(number.map_or(numbers.others(), |number| numbers.at(number)));
}

/// The terms of a stream's or resource's attributes. A stream has its rows' attribute keys too.
fn shared_terms(stored: &str) -> Vec<Term> {
    let mut all = Vec::new();
    attribute::terms_of_object(stored, &mut |pair| pair_terms(pair, |term| all.push(term)));
    all
}

impl StreamTerms {
    fn of(signal: Signal, stream: &Stream) -> Self {
        let mut plain = vec![terms::service(&stream.key.service)];
        let mut graded = Vec::new();
        if signal != Signal::Metrics {
            plain.extend(shared_terms(&stream.attributes.0));
        }
        match signal {
            Signal::Traces => {
                let names = [None, Some(&*stream.descriptor.name)].into_iter();
                let names = names.chain(stream.key.endpoint.then_some(Some(&*stream.key.name)));
                graded.extend(names.map(|name| Graded::spans(name, stream.error)));
            }
            Signal::Logs => {
                plain.push(Graded::logs().at(stream.key.severity));
                searched::any_value(&stream.attributes.0, &mut |text| {
                    short_text_terms(text, |term| plain.push(term ^ terms::IN_VALUES));
                    false
                });
            }
            Signal::Metrics => plain.push(terms::metric(&stream.key.name)),
        }
        let has_fields = stream.descriptor.inferred.fields;
        Self { plain: plain.into(), graded: graded.into(), has_fields, grade: None }
    }
}
