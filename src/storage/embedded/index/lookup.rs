//! Turns a filter into terms that every block with a match must hold. It may let through a block
//! with no match, and never the other way round.

use std::ops::RangeInclusive;

use super::postings::Term;
use super::terms::{self, Graded};
use crate::model::{ExceptionFilter, IndexHint, Selection, Signal};
use crate::storage::StorageError;
use crate::storage::embedded::disk::sidecar::{Opened, Postings};

/// The most grams for each word or phase. Each costs two reads per partition, and few are enough.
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

    fn of_hints(hints: Vec<IndexHint>) -> Option<Self> {
        let (mut rare, mut common) = (Vec::new(), Vec::new());
        let (mut span_name, mut outcomes, mut grade) = (None, &[false, true][..], 0);
        for hint in hints {
            match hint {
                IndexHint::TraceIds(ids) => {
                    rare.push(Self::any(ids.iter().copied().map(terms::trace_id)))
                }
                IndexHint::Contains(needle) => rare.extend(Self::text(needle.folded(), 0)),
                IndexHint::Mentions(needle) => {
                    let places = [0, terms::IN_VALUES].map(|it| Self::text(needle.folded(), it));
                    rare.extend(places.into_iter().collect::<Option<_>>().map(Self::Any));
                }
                IndexHint::Attribute(all) => {
                    rare.push(Self::any(all.iter().map(|it| terms::attribute(it))))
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

    fn any(terms: impl Iterator<Item = Term>) -> Self {
        Self::Any(terms.map(Self::term).collect())
    }

    fn all(lookups: impl Iterator<Item = Self>) -> Option<Self> {
        Some(Vec::from_iter(lookups)).filter(|all| !all.is_empty()).map(Self::All)
    }

    fn exception(ExceptionFilter { signal, text, groups, .. }: &ExceptionFilter) -> Option<Self> {
        let of_group = |group| {
            let term = terms::exception(Some(group));
            text.as_ref()
                .and_then(|text| Self::text(text.folded(), term))
                .unwrap_or(Self::term(term))
        };
        match groups.as_ref().filter(|groups| groups.len() <= GROUPS_MAX) {
            Some(groups) => Some(Self::Any(groups.iter().copied().map(of_group).collect())),
            // The zones of spans tell which blocks have an exception.
            None => (*signal == Signal::Logs).then(|| Self::term(terms::exception(None))),
        }
    }

    /// The lookup for a substring, with its terms XORed with `salt`. Each of its words may lie
    /// anywhere within a word of the text.
    fn text(folded: &[u8], salt: Term) -> Option<Self> {
        let spread = |grams: Vec<Term>| {
            let step = grams.len().div_ceil(GRAMS_MAX).max(1);
            Self::all(grams.into_iter().rev().step_by(step).map(|gram| Self::term(gram ^ salt)))
        };
        let mut words = Vec::new();
        terms::for_each_word(folded, |word| words.push(word));
        words.sort_by_key(|word| std::cmp::Reverse(word.len()));
        let lookups = words.into_iter().take(WORDS_MAX).flat_map(|word| {
            let phases =
                (0..terms::STRIDE).map(|phase| spread(terms::long_grams(word, phase).collect()));
            [
                phases.collect::<Option<_>>().map(Self::Any),
                spread(terms::short_grams(word).collect()),
            ]
        });
        Some(Self::Any(vec![
            Self::all(lookups.flatten())?,
            Self::term(terms::UNINDEXED_TEXT ^ salt),
        ]))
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
            Self::Terms(terms) => Postings::visit(file, terms, |_, block| blocks.push(block))?,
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
