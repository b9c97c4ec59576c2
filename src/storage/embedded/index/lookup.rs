//! Turns a filter into terms that every block with a match must hold. It may let through a block
//! with no match, and never the other way round.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use super::postings::{self, Term};
use super::terms::{self, Graded, Numbers};
use crate::model::{ExceptionFilter, IndexHint, Phrase, Selection, Signal};
use crate::storage::StorageError;
use crate::storage::embedded::disk::sidecar::Opened;

/// The most grams for each word. Each costs two reads per partition, and few are enough.
const GRAMS_MAX: usize = 3;
const WORDS_MAX: usize = 4;
/// The most groups of exceptions that are looked up one by one.
const GROUPS_MAX: usize = 256;

#[derive(Clone, Debug)]
pub enum Lookup {
    Terms(RangeInclusive<Term>),
    /// An intersection, never empty. It stops at the first empty result, so the rarest come first.
    All(Vec<Lookup>),
    Any(Vec<Lookup>),
}

impl Lookup {
    /// The index lookup for a selection, or `None` if the index cannot help.
    pub fn of(selection: &Selection) -> Option<Self> {
        Self::of_hints(selection.filter.index_hints(selection.signal))
    }

    pub fn of_hints(hints: Vec<IndexHint>) -> Option<Self> {
        let (mut rare, mut common) = (Vec::new(), Vec::new());
        let (mut span_name, mut outcomes, mut grade) = (None, &[false, true][..], 0);
        for hint in hints {
            match hint {
                IndexHint::TraceIds(ids) => {
                    rare.push(Self::any(ids.iter().copied().map(terms::trace_id)))
                }
                IndexHint::Contains(phrase) => rare.extend(Self::text(&phrase, 0)),
                IndexHint::Mentions(phrase) => {
                    let places = [0, terms::IN_VALUES].map(|it| Self::text(&phrase, it));
                    rare.extend(places.into_iter().collect::<Option<_>>().map(Self::Any));
                }
                IndexHint::Attribute(all) => {
                    rare.push(Self::any(all.iter().map(|it| terms::attribute(it))))
                }
                IndexHint::Numbers { keys, bounds, or_text } => {
                    let of_key = |key: &String| {
                        let numbers = Numbers::of(key);
                        let within =
                            Self::Terms(numbers.at(*bounds.start())..=numbers.at(*bounds.end()));
                        [within].into_iter().chain(or_text.then(|| Self::term(numbers.others())))
                    };
                    rare.push(Self::Any(keys.iter().flat_map(of_key).collect()));
                }
                IndexHint::Exception(filter) => rare.extend(Self::exception(filter)),
                IndexHint::AnyOf(all) => rare.extend(
                    all.into_iter().map(Self::of_hints).collect::<Option<_>>().map(Self::Any),
                ),
                IndexHint::MinEnd(_) => {}
                IndexHint::SpanName(name) => span_name = Some(name),
                IndexHint::Error => outcomes = &[true],
                IndexHint::MinDuration(least) => grade = grade.max(terms::duration_grade(least)),
                IndexHint::Service(name) => common.push(Self::term(terms::service(name))),
                IndexHint::Metrics(names) => {
                    common.push(Self::any(names.into_iter().map(terms::metric)))
                }
                IndexHint::MinSeverity(least) => {
                    common.push(Self::Terms(Graded::logs().from(least)))
                }
            }
        }
        // A name, a failure and a least duration are one term, as they must hold for the same span.
        if span_name.is_some() || outcomes.len() == 1 || grade > 0 {
            let spans = |error: &bool| Self::Terms(Graded::spans(span_name, *error).from(grade));
            rare.push(Self::Any(outcomes.iter().map(spans).collect()));
        }
        Self::all(rare.into_iter().chain(common))
    }

    fn term(term: Term) -> Self {
        Self::Terms(term..=term)
    }

    pub fn any(terms: impl Iterator<Item = Term>) -> Self {
        Self::Any(terms.map(Self::term).collect())
    }

    fn all(lookups: impl Iterator<Item = Self>) -> Option<Self> {
        Some(Vec::from_iter(lookups)).filter(|all| !all.is_empty()).map(Self::All)
    }

    fn exception(ExceptionFilter { signal, text, groups, .. }: &ExceptionFilter) -> Option<Self> {
        let of_group = |group| {
            let term = terms::exception(Some(group));
            text.as_ref()
                .and_then(|text| Self::text(&Phrase::in_any_case(text), term))
                .unwrap_or(Self::term(term))
        };
        match groups.as_ref().filter(|groups| groups.len() <= GROUPS_MAX) {
            Some(groups) => Some(Self::Any(groups.iter().copied().map(of_group).collect())),
            // The zones of spans tell which blocks have an exception.
            None => (*signal == Signal::Logs).then(|| Self::term(terms::exception(None))),
        }
    }

    /// The lookup for a phrase, with its terms XORed with `salt`. The words at its edges may lie
    /// anywhere within words of the text.
    fn text(phrase: &Phrase, salt: Term) -> Option<Self> {
        let (needle, mut words, mut all) = (phrase.needle(), Vec::new(), Vec::new());
        let folded = needle.folded();
        terms::of_addresses(folded, phrase.ends_word, |term| all.push(term));
        all.reverse();
        all.truncate(GRAMS_MAX);
        terms::for_each_word(folded, |word| words.push(word));
        // Words with a digit tend to be rarer than others, and long ones than short ones.
        let has_digit = |word: &[u8]| word.iter().any(u8::is_ascii_digit);
        words.sort_by_key(|word| Reverse((has_digit(&folded[word.clone()]), word.len())));
        for place in words.into_iter().take(WORDS_MAX) {
            let is_whole = (place.start > 0 || phrase.starts_word)
                && (place.end < folded.len() || phrase.ends_word);
            let (word, mut long) = (&folded[place], Vec::new());
            terms::long_grams(word, |term| long.push(term));
            match terms::token(word).filter(|_| is_whole && word.is_ascii()) {
                Some(token) => all.push(token),
                None => all.extend(
                    [long, terms::short_grams(word).collect()].into_iter().flat_map(|grams| {
                        let step = grams.len().div_ceil(GRAMS_MAX).max(1);
                        grams.into_iter().rev().step_by(step)
                    }),
                ),
            }
        }
        let all = Self::all(all.into_iter().map(|term| Self::term(term ^ salt)))?;
        Some(Self::Any(vec![all, Self::term(terms::UNINDEXED_TEXT ^ salt)]))
    }

    /// Leaves out the terms that are known to be absent. Gives `None` if nothing can then match.
    pub fn narrow(&self, may_hold: &impl Fn(Term) -> bool) -> Option<Self> {
        let narrow = |lookup: &Self| lookup.narrow(may_hold);
        match self {
            Self::Terms(terms) => {
                (terms.start() != terms.end() || may_hold(*terms.start())).then(|| self.clone())
            }
            Self::All(all) => all.iter().map(narrow).collect::<Option<_>>().map(Self::All),
            Self::Any(any) => {
                let left = Vec::from_iter(any.iter().filter_map(narrow));
                (!left.is_empty()).then_some(Self::Any(left))
            }
        }
    }

    /// The blocks that may hold a match, in order.
    pub fn blocks(&self, file: &Opened) -> Result<Vec<u32>, StorageError> {
        let mut blocks = Vec::new();
        match self {
            Self::Terms(terms) => postings::visit(file, terms, |_, block| blocks.push(block))?,
            Self::Any(lookups) => {
                lookups
                    .iter()
                    .try_for_each(|lookup| lookup.blocks(file).map(|more| blocks.extend(more)))?;
            }
            Self::All(lookups) => {
                for (index, lookup) in lookups.iter().enumerate() {
                    let mut both = lookup.blocks(file)?;
                    both.retain(|block| index == 0 || blocks.binary_search(block).is_ok());
                    blocks = both;
                    if blocks.is_empty() {
                        break;
                    }
                }
            }
        }
        blocks.sort_unstable();
        blocks.dedup();
        Ok(blocks)
    }
}
