//! The literal phrases that a text must hold to pass a test. Indexes and templates look for those.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::TextTest;
use super::text::{Needle, push_folded};

/// The most alternatives in a clause. Beyond that, looking for each costs more than the test.
const ALTERNATIVES_MAX: usize = 16;
const CLAUSES_MAX: usize = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Phrase {
    /// The text, which is folded if the case does not matter.
    pub text: String,
    pub any_case: bool,
    /// Whether the first sign is an ASCII letter or digit that follows no such sign, nor `_`.
    pub starts_word: bool,
    /// Whether the last sign is an ASCII letter or digit that no such sign follows, nor `_`.
    pub ends_word: bool,
}

/// What a test implies: that the text holds a phrase of each clause.
#[derive(Debug, Default, PartialEq)]
pub struct Phrases {
    /// The clauses, with the one whose phrases are longest last.
    pub clauses: Vec<Vec<Phrase>>,
    /// Whether every such text passes, unless it has a letter that [folds into ASCII][folds].
    ///
    /// [folds]: super::text::folds_into_ascii
    pub is_exact: bool,
}

impl Phrase {
    pub fn in_any_case(needle: &Needle) -> Self {
        let text = String::from_utf8_lossy(needle.folded()).into_owned();
        Self { text, any_case: true, ..Self::default() }
    }

    pub fn needle(&self) -> Needle {
        Needle::new(&self.text)
    }
}

impl TextTest {
    pub fn phrases(&self) -> Phrases {
        let only = |phrase, is_exact| Phrases { clauses: vec![vec![phrase]], is_exact };
        let literal = |text: &String| Phrase { text: text.clone(), ..Phrase::default() };
        match self {
            Self::Contains(text) => only(literal(text), true),
            Self::Equal(text) => only(literal(text), false),
            Self::ContainsInAnyCase(needle) => only(Phrase::in_any_case(needle), true),
            Self::Pattern(regex) => {
                regex_syntax::parse(regex.as_str()).map(|it| Phrases::of(&it)).unwrap_or_default()
            }
            Self::OneOf(_) | Self::Quantity(_) => Phrases::default(),
        }
    }
}

impl Phrases {
    fn of(pattern: &Hir) -> Self {
        match pattern.kind() {
            HirKind::Capture(capture) => Self::of(&capture.sub),
            HirKind::Repetition(repeated) if repeated.min > 0 => {
                Self { is_exact: false, ..Self::of(&repeated.sub) }
            }
            HirKind::Alternation(branches) => Self::of_any(branches).unwrap_or_default(),
            HirKind::Concat(parts) => Self::of_sequence(parts),
            _ if Letters::of(pattern).is_some() => Self::of_sequence(std::slice::from_ref(pattern)),
            _ => Self::default(),
        }
    }

    fn of_any(branches: &[Hir]) -> Option<Self> {
        let (mut clause, mut is_exact) = (Vec::new(), true);
        for mut branch in branches.iter().map(Self::of) {
            is_exact &= branch.is_exact;
            clause.extend(branch.clauses.pop()?);
        }
        (clause.len() <= ALTERNATIVES_MAX).then(|| Self { clauses: vec![clause], is_exact })
    }

    fn of_sequence(parts: &[Hir]) -> Self {
        let is_edge = |index: Option<usize>| {
            let part = index.and_then(|index| parts.get(index));
            part.is_some_and(|part| *part.kind() == HirKind::Look(Look::WordAscii))
        };
        let (mut clauses, mut is_exact, mut next) = (Vec::new(), false, 0);
        while let Some(part) = parts.get(next) {
            let run = Vec::from_iter(parts[next..].iter().map_while(Letters::of));
            if run.is_empty() {
                clauses.extend(Self::of(part).clauses);
                next += 1;
                continue;
            }
            let (phrase, is_as_written) =
                Letters::join(&run, [next.checked_sub(1), Some(next + run.len())].map(is_edge));
            let edges = usize::from(phrase.starts_word) + usize::from(phrase.ends_word);
            is_exact = is_as_written && run.len() + edges == parts.len();
            clauses.push(vec![phrase]);
            next += run.len();
        }
        clauses.sort_by_key(|clause| clause.iter().map(|phrase| phrase.text.len()).min());
        clauses.drain(..clauses.len().saturating_sub(CLAUSES_MAX));
        Self { clauses, is_exact }
    }
}

/// A part of a pattern that stands for fixed letters.
enum Letters<'a> {
    Literal(&'a str),
    /// An ASCII letter in either case, as `(?i)` gives it.
    AnyCase(char),
}

impl<'a> Letters<'a> {
    fn of(part: &'a Hir) -> Option<Self> {
        match part.kind() {
            HirKind::Literal(literal) => str::from_utf8(&literal.0).ok().map(Self::Literal),
            HirKind::Class(Class::Unicode(class)) => {
                let members = class.iter().flat_map(|range| range.start()..=range.end());
                let members = Vec::from_iter(members.take(4));
                let [upper, lower, others @ ..] = &members[..] else { return None };
                let is_pair = upper.is_ascii_uppercase() && upper.to_ascii_lowercase() == *lower;
                let is_whole =
                    matches!((lower, others), (_, []) | ('k', ['\u{212a}']) | ('s', ['ſ']));
                (is_pair && is_whole).then_some(Self::AnyCase(*lower))
            }
            _ => None,
        }
    }

    /// The phrase of a run, given whether it has `\b` on each side, and whether it means the same.
    fn join(run: &[Self], [is_after_edge, is_before_edge]: [bool; 2]) -> (Phrase, bool) {
        let any_case = run.iter().any(|it| matches!(it, Self::AnyCase(_)));
        let (mut text, mut is_as_written) = (String::new(), true);
        for letters in run {
            match letters {
                Self::Literal(literal) if any_case => {
                    is_as_written &= literal.chars().all(|it| it.is_ascii() && !it.is_alphabetic());
                    push_folded(literal, &mut text);
                }
                Self::Literal(literal) => text.push_str(literal),
                Self::AnyCase(letter) => text.push(*letter),
            }
        }
        let is_of_word = |sign: char| sign.is_ascii_alphanumeric();
        let starts_word = is_after_edge && text.starts_with(is_of_word);
        let ends_word = is_before_edge && text.ends_with(is_of_word);
        (Phrase { text, any_case, starts_word, ends_word }, is_as_written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(pattern: &str) -> String {
        let regex = regex::Regex::new(&pattern.replace(r"\b", r"(?-u:\b)")).unwrap();
        let Phrases { clauses, is_exact } = TextTest::Pattern(regex).phrases();
        let phrase = |Phrase { text, any_case, starts_word, ends_word }: &Phrase| {
            let sign = |is_set: &bool, sign| if *is_set { sign } else { "" };
            [sign(any_case, "~"), sign(starts_word, "<"), text, sign(ends_word, ">")].concat()
        };
        let clause = |clause: &Vec<Phrase>| Vec::from_iter(clause.iter().map(phrase)).join("|");
        Vec::from_iter(clauses.iter().map(clause)).join("&") + if is_exact { "" } else { "?" }
    }

    #[test]
    fn a_pattern_gives_the_phrases_that_it_needs() {
        for (pattern, phrases) in [
            (r"\b503\b", "<503>"),
            (r"(?i)\bDisks 1\.2", "~<disks 1.2"),
            ("(timed out|refused)", "timed out|refused"),
            (r"took [0-9]+ ms", " ms&took ?"),
            ("[Ee]rror", "~error?"),
            (r"\b-x", "-x?"),
            ("a+(b|c*)", "a?"),
            ("^", "?"),
        ] {
            assert_eq!(shown(pattern), phrases, "{pattern}");
        }
    }
}
