//! A column of strings, and search without regard to case.

use std::cell::RefCell;

use memchr::memmem::Finder;

/// Many strings in one allocation, laid out as Arrow lays them out.
#[derive(Clone, Debug, Default)]
pub struct Texts {
    joined: String,
    ends: Vec<usize>,
}

impl Texts {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// All the strings, and where each ends.
    pub fn parts(&self) -> (&str, &[usize]) {
        (&self.joined, &self.ends)
    }

    pub fn bytes(&self) -> usize {
        self.joined.len() + size_of_val(&self.ends[..])
    }

    #[inline]
    pub fn get(&self, row: usize) -> &str {
        let start = row.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.joined[start..self.ends[row]]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.len()).map(|row| self.get(row))
    }

    #[inline]
    pub fn push(&mut self, text: &str) {
        self.joined.push_str(text);
        self.ends.push(self.joined.len());
    }

    pub fn append(&mut self, other: &Self) {
        self.ends.extend(other.ends.iter().map(|end| self.joined.len() + end));
        self.joined.push_str(&other.joined);
    }

    /// Leaves the rows before `at`, and gives the others.
    pub fn split_off(&mut self, at: usize) -> Self {
        let mut ends = self.ends.split_off(at.min(self.len()));
        let start = self.ends.last().copied().unwrap_or(0);
        ends.iter_mut().for_each(|end| *end -= start);
        Self { joined: self.joined.split_off(start), ends }
    }

    /// The given rows, or none if the column is empty.
    pub fn take(&self, rows: &[u32]) -> Self {
        match (self.is_empty(), self.joined.is_empty()) {
            (true, _) => Self::default(),
            (_, true) => Self { joined: String::new(), ends: vec![0; rows.len()] },
            _ => rows.iter().map(|row| self.get(*row as usize)).collect(),
        }
    }
}

impl<T: AsRef<str>> Extend<T> for Texts {
    fn extend<I: IntoIterator<Item = T>>(&mut self, texts: I) {
        texts.into_iter().for_each(|text| self.push(text.as_ref()));
    }
}

impl<T: AsRef<str>> FromIterator<T> for Texts {
    fn from_iter<I: IntoIterator<Item = T>>(texts: I) -> Self {
        let mut column = Self::default();
        column.extend(texts);
        column
    }
}

/// Replaces `folded` with `text` in lower case.
///
/// Each character folds by itself, so a part of a text folds to a part of the folded text.
pub fn fold_case(text: &str, folded: &mut String) {
    folded.clear();
    if text.is_ascii() {
        folded.push_str(text);
        folded.make_ascii_lowercase();
    } else {
        let lower = text.chars().flat_map(char::to_lowercase);
        folded.extend(lower.map(|letter| if letter == 'ς' { 'σ' } else { letter }));
    }
}

/// Plain text to find in any case.
#[derive(Clone, Debug)]
pub struct Needle(Box<Finder<'static>>);

impl Needle {
    pub fn new(text: &str) -> Self {
        let mut folded = String::new();
        fold_case(text, &mut folded);
        Self(Box::new(Finder::new(&folded).into_owned()))
    }

    pub fn folded(&self) -> &[u8] {
        self.0.needle()
    }

    pub fn is_in(&self, text: &str) -> bool {
        thread_local!(static FOLDED: RefCell<String> = const { RefCell::new(String::new()) });
        FOLDED.with_borrow_mut(|folded| {
            fold_case(text, folded);
            self.0.find(folded.as_bytes()).is_some()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_is_pinned() {
        let mut folded = String::new();
        fold_case("AÉЖ ΟΔΟΣ οδος \u{212a}ß%", &mut folded);
        assert_eq!(folded, "aéж οδοσ οδοσ kß%");
    }
}
