//! A column of strings, and search without regard to case.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;

use memchr::memmem::Finder;

/// Many strings in one allocation, laid out as Arrow lays them out.
#[derive(Clone, Debug, Default)]
pub struct Texts {
    joined: String,
    ends: Vec<usize>,
}

impl Texts {
    /// The strings that end at `ends` in `joined`, unless those do not cut it into strings.
    pub fn from_parts(joined: String, ends: Vec<usize>) -> Option<Self> {
        let is_sound = ends.is_sorted()
            && ends.last().unwrap_or(&0) == &joined.len()
            && (joined.is_ascii() || ends.iter().all(|end| joined.is_char_boundary(*end)));
        is_sound.then_some(Self { joined, ends })
    }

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
        &self.joined[self.start_of(row)..self.ends[row]]
    }

    /// Where a row starts among all the strings.
    #[inline]
    pub fn start_of(&self, row: usize) -> usize {
        row.checked_sub(1).map_or(0, |previous| self.ends[previous])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.len()).map(|row| self.get(row))
    }

    #[inline]
    pub fn push(&mut self, text: &str) {
        self.joined.push_str(text);
        self.ends.push(self.joined.len());
    }

    /// Adds the string that `write` appends.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut String)) {
        write(&mut self.joined);
        self.ends.push(self.joined.len());
    }

    /// Adds `rows` of `other`, unless that column is empty.
    pub fn append(&mut self, other: &Self, rows: Range<usize>) {
        if let Some(ends) = other.ends.get(rows.clone()) {
            let bytes = other.start_of(rows.start)..other.start_of(rows.end);
            self.ends.extend(ends.iter().map(|end| self.joined.len() + (end - bytes.start)));
            self.joined.push_str(&other.joined[bytes]);
        }
    }

    /// Adds the strings between Arrow's `offsets` into `bytes`. Gives `None` if they are not UTF-8.
    pub fn append_arrow(&mut self, bytes: &[u8], offsets: &[i32]) -> Option<()> {
        let (start, ends) = offsets.split_first()?;
        let ends = ends.iter().map(|end| (end - start) as usize);
        let text = str::from_utf8(bytes.get(*start as usize..*offsets.last()? as usize)?).ok()?;
        ends.clone().all(|end| text.is_char_boundary(end)).then(|| {
            self.ends.extend(ends.map(|end| self.joined.len() + end));
            self.joined.push_str(text);
        })
    }

    pub fn clear(&mut self) {
        self.joined.clear();
        self.ends.clear();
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

/// Appends `text` in lower case.
///
/// Each character folds by itself, so a part of a text folds to a part of the folded text.
pub fn push_folded(text: &str, folded: &mut String) {
    if text.is_ascii() {
        let start = folded.len();
        folded.push_str(text);
        folded[start..].make_ascii_lowercase();
    } else {
        let lower = text.chars().flat_map(char::to_lowercase);
        folded.extend(lower.map(|letter| match letter {
            'ς' => 'σ',
            'ſ' => 's',
            _ => letter,
        }));
    }
}

/// Whether `text` has a letter beyond ASCII that folds to one within it, and so can join two words.
#[inline]
pub fn folds_into_ascii(text: &str) -> bool {
    !text.is_ascii() && text.contains(['İ', 'ſ', '\u{212a}'])
}

/// Removes a terminal's control sequences, such as the `ESC[31m` that turns text red.
#[inline]
pub fn without_colours(text: &str) -> Cow<'_, str> {
    if !text.contains('\x1b') {
        return text.into();
    }
    let mut pieces = text.split("\x1b[");
    let plain = pieces.next().unwrap_or_default().to_owned();
    Cow::Owned(pieces.fold(plain, |plain, piece| {
        let last = piece.trim_start_matches(|letter| matches!(letter, '0'..='?'));
        plain + last.strip_prefix(|letter| matches!(letter, '@'..='~')).unwrap_or(last)
    }))
}

/// A substring to search for, ignoring case.
#[derive(Clone, Debug)]
pub struct Needle(Box<Finder<'static>>);

impl Needle {
    pub fn new(text: &str) -> Self {
        let mut folded = String::new();
        push_folded(text, &mut folded);
        Self(Box::new(Finder::new(&folded).into_owned()))
    }

    pub fn folded(&self) -> &[u8] {
        self.0.needle()
    }

    pub fn is_in(&self, text: &str) -> bool {
        thread_local!(static FOLDED: RefCell<String> = const { RefCell::new(String::new()) });
        FOLDED.with_borrow_mut(|folded| {
            folded.clear();
            push_folded(text, folded);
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
        push_folded("AÉЖ ΟΔΟΣ οδος \u{212a}ſß%", &mut folded);
        assert_eq!(folded, "aéж οδοσ οδοσ ksß%");
    }
}
