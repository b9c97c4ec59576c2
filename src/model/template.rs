//! Splits a text into its template and its variables.
//!
//! A *variable* is a whole run of ASCII letters and digits that has a digit, such as `503` or `4f9a`.
//! The *template* has a `0` in place of each. It has no other digit, so nothing needs escaping, and
//! a template is its own template. This is part of the format.

use std::ops::Range;

/// The sign that stands for a variable.
pub const HOLE: char = '0';
/// The most of a template that a pattern shows.
const PATTERN_BYTES_MAX: usize = 512;

/// The places of a text's variables, in order.
#[inline]
pub fn variables(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut end) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let digit = end + first_digit(&bytes[end..])?;
        let before = bytes[end..digit].iter().rev().take_while(|it| it.is_ascii_alphabetic());
        let start = digit - before.count();
        end = digit + bytes[digit..].iter().take_while(|it| it.is_ascii_alphanumeric()).count();
        Some(start..end)
    })
}

/// Finds the first digit, eight bytes at a time.
#[inline]
fn first_digit(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        // Digits become 0 to 9, and are then the only bytes that the sum leaves below 128.
        let word = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'0'));
        let digits = !(((word & (ONES * 127)) + ONES * (128 - 10)) | word) & (ONES * 128);
        if digits != 0 {
            return Some(8 * index + digits.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(u8::is_ascii_digit).map(|index| 8 * words.len() + index)
}

/// Appends the template of `text` to `template`, and hands each variable to `take`.
#[inline]
pub fn split<'a>(text: &'a str, template: &mut String, mut take: impl FnMut(&'a str)) {
    let mut copied = 0;
    for variable in variables(text) {
        template.push_str(&text[copied..variable.start]);
        template.push(HOLE);
        copied = variable.end;
        take(&text[variable]);
    }
    template.push_str(&text[copied..]);
}

pub fn of(text: &str) -> String {
    let mut template = String::with_capacity(text.len());
    split(text, &mut template, |_| ());
    template
}

pub fn count_holes(template: &[u8]) -> usize {
    memchr::memchr_iter(HOLE as u8, template).count()
}

/// Appends `template` to `text`, with what `push` appends for each hole, given its number.
#[inline]
pub fn fill(template: &str, text: &mut String, mut push: impl FnMut(usize, &mut String)) {
    let mut copied = 0;
    for (hole, at) in memchr::memchr_iter(HOLE as u8, template.as_bytes()).enumerate() {
        text.push_str(&template[copied..at]);
        push(hole, text);
        copied = at + 1;
    }
    text.push_str(&template[copied..]);
}

/// A text's template as people read it: `<_>` stands for a variable, or for several that only a sign
/// parts, as in an address or a date.
pub fn pattern(text: &str) -> String {
    let template = of(text);
    let end =
        (0..=template.len().min(PATTERN_BYTES_MAX)).rfind(|it| template.is_char_boundary(*it));
    let (shown, rest) = template.split_at(end.unwrap_or(0));
    let mut pieces = shown.split(HOLE).peekable();
    let mut pattern = pieces.next().unwrap_or_default().to_owned();
    while let Some(piece) = pieces.next() {
        if pieces.peek().is_none() || ![".", ":", "-", "/", ","].contains(&piece) {
            pattern.extend(["<_>", piece]);
        }
    }
    pattern + if rest.is_empty() { "" } else { "…" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_its_template_with_its_variables() {
        let text = "é7 GET /v1/ab_c12x took 0.25ms for 10.0.0.1:80, ±\0 9";
        let (mut template, mut variables, mut back) = (String::new(), Vec::new(), String::new());
        split(text, &mut template, |variable| variables.push(variable));
        assert_eq!(template, "é0 GET /0/ab_0 took 0.0 for 0.0.0.0:0, ±\0 0");
        fill(&template, &mut back, |hole, text| text.push_str(variables[hole]));
        assert_eq!(back, text);
        assert_eq!(pattern(text), "é<_> GET /<_>/ab_<_> took <_> for <_>, ±\0 <_>");
        assert_eq!(pattern(&template), pattern(text));
    }
}
