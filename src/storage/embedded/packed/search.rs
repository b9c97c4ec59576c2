//! Finds phrases in packed texts, without building the texts.
//!
//! A phrase is cut like a text. A word within it is a variable if it has a digit, and otherwise part
//! of the template. A word at its edge may be the end or the start of either. So the phrase has up to
//! four *readings*, each a piece of a template with a test for each hole. The templates rule out most
//! rows, and only the slots that a reading lands on are unpacked.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem::Finder;

use super::slot::{Decimals, Slot};
use super::texts::TextColumn;
use crate::model::template::{self, HOLE};
use crate::model::{Phrase, Phrases, Texts, text};
use crate::storage::StorageError;
use crate::storage::blocks::Verdict;

type Result<T> = std::result::Result<T, StorageError>;

/// The most places in one template at which a phrase is tried. Beyond that, texts are built.
const PLACES_MAX: usize = 64;

/// Tells which templates belong to texts that a test sees otherwise than as they are stored.
pub type IsDisguised = fn(&str) -> bool;

/// A search of one partition's columns, which remembers what it found in each template.
pub struct TextSearch {
    clauses: Vec<Vec<PhraseSearch>>,
    is_exact: bool,
}

struct PhraseSearch {
    phrase: Phrase,
    is_disguised: IsDisguised,
    readings: Vec<Reading>,
    by_template: Vec<Option<Placement>>,
}

struct Reading {
    piece: Finder<'static>,
    /// The test for each of the piece's holes.
    tests: Vec<VariableTest>,
}

#[derive(Clone)]
struct VariableTest {
    text: String,
    finder: Finder<'static>,
    any_case: bool,
    /// Whether the text must start the variable, and whether it must end it.
    edges: [bool; 2],
}

#[derive(Clone)]
enum Placement {
    Settled(Verdict),
    /// The readings that fit, by their indexes, each with the first hole that it lands on.
    Open(Vec<(usize, usize)>),
}

impl TextSearch {
    pub fn new(Phrases { clauses, is_exact }: Phrases, is_disguised: IsDisguised) -> Self {
        let search = |phrase| PhraseSearch {
            readings: readings(&phrase),
            phrase,
            is_disguised,
            by_template: Vec::new(),
        };
        let clauses = clauses.into_iter().map(|clause| clause.into_iter().map(search).collect());
        Self { clauses: clauses.collect(), is_exact }
    }

    /// Whether the text of each of `rows` passes.
    pub fn verdicts(&mut self, column: &TextColumn, rows: &[u32]) -> Result<Vec<Verdict>> {
        let mut all = vec![if self.is_exact { Verdict::Yes } else { Verdict::Unsure }; rows.len()];
        for clause in self.clauses.iter_mut().rev() {
            let mut any = vec![Verdict::No; rows.len()];
            for phrase in clause {
                phrase.raise(column, rows, &mut any)?;
            }
            all.iter_mut().zip(any).for_each(|(all, any)| *all = any.min(*all));
        }
        Ok(all)
    }
}

fn readings(Phrase { text, any_case, starts_word, ends_word }: &Phrase) -> Vec<Reading> {
    let (mut all, mut start) = (vec![(String::new(), Vec::new())], 0);
    for run in
        text.as_bytes().chunk_by(|a, b| a.is_ascii_alphanumeric() == b.is_ascii_alphanumeric())
    {
        let (word, end) = (&text[start..start + run.len()], start + run.len());
        let edges = [start > 0 || *starts_word, end < text.len() || *ends_word];
        let has_digit = run.iter().any(u8::is_ascii_digit);
        let may_vary = has_digit || run[0].is_ascii_alphanumeric() && edges != [true; 2];
        let mut varying = if may_vary { all.clone() } else { Vec::new() };
        for (piece, tests) in &mut varying {
            piece.push(HOLE);
            let finder = Finder::new(word).into_owned();
            tests.push(VariableTest { text: word.into(), finder, any_case: *any_case, edges });
        }
        all.retain_mut(|(piece, _)| (piece.push_str(word), !has_digit).1);
        all.append(&mut varying);
        start = end;
    }
    let reading =
        |(piece, tests): (String, _)| Reading { piece: Finder::new(&piece).into_owned(), tests };
    all.into_iter().map(reading).collect()
}

impl PhraseSearch {
    fn place_in(&self, template: &str) -> Placement {
        let Phrase { any_case, starts_word, ends_word, .. } = self.phrase;
        if (self.is_disguised)(template) || any_case && text::folds_into_ascii(template) {
            return Placement::Settled(Verdict::Unsure);
        }
        let mut folded = String::new();
        let template = if any_case {
            (text::push_folded(template, &mut folded), &*folded).1
        } else {
            template
        };
        let (template, mut places) = (template.as_bytes(), Vec::new());
        let is_of_word = |at: Option<usize>| {
            at.and_then(|at| template.get(at))
                .is_some_and(|it| it.is_ascii_alphanumeric() || *it == b'_')
        };
        for (index, Reading { piece, tests }) in self.readings.iter().enumerate() {
            let mut from = 0;
            while let Some(at) = template.get(from..).and_then(|rest| piece.find(rest)) {
                let (start, end) = (from + at, from + at + piece.needle().len());
                from = start + 1;
                if starts_word && is_of_word(start.checked_sub(1))
                    || ends_word && is_of_word(Some(end))
                {
                    continue;
                } else if tests.is_empty() {
                    return Placement::Settled(Verdict::Yes);
                } else if places.len() == PLACES_MAX {
                    return Placement::Settled(Verdict::Unsure);
                }
                places.push((index, template::count_holes(&template[..start])));
            }
        }
        if places.is_empty() { Placement::Settled(Verdict::No) } else { Placement::Open(places) }
    }

    /// Raises the verdict of each of `rows` to whether its text holds the phrase.
    fn raise(&mut self, column: &TextColumn, rows: &[u32], verdicts: &mut [Verdict]) -> Result<()> {
        self.by_template.resize(column.templates.len(), None);
        let is_spelt = |it: &VariableTest| column.alphabet.spells(&it.text, it.any_case);
        let is_possible =
            Vec::from_iter(self.readings.iter().map(|it| it.tests.iter().all(is_spelt)));
        let (mut by_code, mut hits) = (vec![Verdict::Unsure], Vec::new());
        for (code, id) in (1..).zip(&column.ids) {
            if self.by_template[*id as usize].is_none() {
                self.by_template[*id as usize] = Some(self.place_in(column.templates.get(*id)));
            }
            by_code.push(Verdict::No);
            match &self.by_template[*id as usize] {
                Some(Placement::Settled(verdict)) => by_code[code as usize] = *verdict,
                Some(Placement::Open(places)) => {
                    for (reading, hole) in
                        places.iter().filter(|(reading, _)| is_possible[*reading])
                    {
                        let found = self.readings[*reading].find(column, code, *hole)?;
                        hits.extend(found.into_iter().map(|ordinal| (code, ordinal)));
                    }
                }
                None => {}
            }
        }
        for (verdict, row) in verdicts.iter_mut().zip(rows) {
            *verdict = by_code[column.codes[*row as usize] as usize].max(*verdict);
        }
        if !hits.is_empty() {
            let (ordinals, mut end) = (column.ordinals(), 0);
            let starts =
                Vec::from_iter(ordinals.counts.iter().map(|count| (end += count, end - count).1));
            let place = |code: u32, ordinal: u32| (starts[code as usize] + ordinal) as usize;
            let mut found = vec![Verdict::No; column.codes.len()];
            hits.into_iter().for_each(|(code, ordinal)| found[place(code, ordinal)] = Verdict::Yes);
            for (verdict, row) in verdicts.iter_mut().zip(rows.iter().map(|row| *row as usize)) {
                *verdict = found[place(column.codes[row], ordinals.of_rows[row])].max(*verdict);
            }
        }
        Ok(())
    }
}

impl Reading {
    /// The ordinals of a template's rows whose variables pass, from the hole `first` on.
    fn find(&self, column: &TextColumn, code: u32, first: usize) -> Result<Vec<u32>> {
        let (rows, mut found) = (column.ordinals().counts[code as usize], None::<Vec<u32>>);
        // The last variable of an address or a time tends to be the rarest.
        for (index, test) in self.tests.iter().enumerate().rev() {
            let hole = first + index;
            let slot = column
                .slots(code, hole..hole + 1, |_, signs| signs.spells(&test.text, test.any_case))?;
            let mut own =
                slot.into_iter().flatten().next().map_or(Vec::new(), |it| test.find(&it, rows));
            own.retain(|ordinal| found.as_ref().is_none_or(|it| it.binary_search(ordinal).is_ok()));
            if found.insert(own).is_empty() {
                break;
            }
        }
        Ok(found.unwrap_or_default())
    }
}

impl VariableTest {
    /// The ordinals of the variables that pass, of a slot's `rows`.
    fn find(&self, slot: &Slot, rows: u32) -> Vec<u32> {
        match slot {
            Slot::Constant(variable) => (0..if self.passes(variable) { rows } else { 0 }).collect(),
            Slot::Numbers(decimals) => self.find_in_numbers(decimals),
            Slot::Texts(texts, own) => self.find_in_texts(texts, own.clone()),
        }
    }

    fn folded<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let has_capital = || text.bytes().fold(false, |any, sign| any | sign.is_ascii_uppercase());
        if self.any_case && has_capital() { text.to_ascii_lowercase().into() } else { text.into() }
    }

    fn passes(&self, variable: &str) -> bool {
        let variable = self.folded(variable);
        match self.edges {
            [true, true] => variable == self.text,
            [true, false] => variable.starts_with(&self.text),
            [false, true] => variable.ends_with(&self.text),
            [false, false] => variable.contains(&self.text),
        }
    }

    fn find_in_numbers(&self, decimals: &Decimals) -> Vec<u32> {
        let is_bare =
            decimals.prefix.is_empty() && decimals.suffix.is_empty() && decimals.digits_min == 0;
        let number =
            self.text.parse::<i64>().ok().filter(|_| is_bare && !self.text.starts_with('0'));
        let values = (0..).zip(&decimals.values);
        if let (Some(number), [true, true]) = (number, self.edges) {
            return values.filter(|(_, value)| **value == number).map(|(index, _)| index).collect();
        }
        // Digits cannot lie within a smaller number.
        let (least, mut text) = (number.unwrap_or(0), String::new());
        let passes = |(index, value): &(u32, &i64)| {
            **value >= least && {
                text.clear();
                decimals.push(*index as usize, &mut text);
                self.passes(&text)
            }
        };
        values.filter(passes).map(|(index, _)| index).collect()
    }

    /// Searches all the texts at once, and then sees where each match lies.
    fn find_in_texts(&self, texts: &Texts, own: Range<usize>) -> Vec<u32> {
        let (offset, ends) = (texts.start_of(own.start), &texts.parts().1[own.clone()]);
        let joined = self.folded(&texts.parts().0[offset..texts.start_of(own.end)]);
        let (mut found, mut from, mut index) = (Vec::new(), 0, 0);
        while let Some(at) = self.finder.find(&joined.as_bytes()[from..]) {
            index += ends[index..].partition_point(|end| end - offset <= from + at);
            found.extend(self.passes(texts.get(own.start + index)).then_some(index as u32));
            from = ends[index] - offset;
        }
        found
    }
}
