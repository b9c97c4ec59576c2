//! Reads a search of logs, such as `payment "timed out" -retry /KX-\d+/ status>=500`.
//!
//! People type it, so anything that is not clearly another term is a word, and a phrase that is not
//! closed runs to the end.

use super::conditions::{Condition, operator_of};
use super::languages::{Anchor, regex};
use crate::model::text::Needle;
use crate::model::{Comparison, Field, Filter, Owner, TextTest, json, logfmt};

type Result<T> = std::result::Result<T, String>;

const TERMS_MAX: usize = 32;

pub fn parse(search: &str) -> Result<Filter> {
    // Phones and word processors curl quotes.
    let search = search.replace(['“', '”'], "\"");
    let (mut terms, mut rest) = (Vec::new(), search.trim());
    while !rest.is_empty() {
        if terms.len() == TERMS_MAX {
            return Err(format!("it has over {TERMS_MAX} terms"));
        }
        // A flag such as `--dry-run` is a word.
        let starts_term = |sign: char| !sign.is_whitespace() && sign != '-';
        let negated = rest.strip_prefix('-').filter(|it| it.starts_with(starts_term));
        let (term, after) = term(negated.unwrap_or(rest))?;
        terms.extend(term.map(|term| if negated.is_some() { term.negated() } else { term }));
        rest = after.trim_start();
    }
    Ok(Filter::And(terms))
}

/// Reads the term that `text` starts with, and gives the rest too. An empty phrase is no term.
fn term(text: &str) -> Result<(Option<Filter>, &str)> {
    let searched = |test| Filter::Compare(Field::Searched, Comparison::Text(test));
    if let Some((pattern, rest)) = pattern(text) {
        let regex = regex(&format!("(?i){pattern}"), Anchor::Anywhere)?;
        return Ok((Some(searched(TextTest::Pattern(regex))), rest));
    } else if let Some((condition, rest)) = condition(text) {
        let fields = [
            Field::attribute(Owner::Anyone, condition.key),
            Field::PairInBody(condition.key.into()),
        ];
        return Ok((Some(condition.on(fields)), rest));
    }
    let (word, rest) = text.split_at(value_length(text));
    let phrase =
        word.strip_prefix('"').map(|it| it.strip_suffix('"').unwrap_or(it).replace("\\\"", "\""));
    let text = Some(phrase.as_deref().unwrap_or(word)).filter(|text| !text.is_empty());
    Ok((text.map(|text| searched(TextTest::ContainsInAnyCase(Needle::new(text)))), rest))
}

/// The length of the phrase or the word that `text` starts with.
fn value_length(text: &str) -> usize {
    let end = match text.starts_with('"') {
        true => json::quoted_length(text),
        false => text.find(char::is_whitespace),
    };
    end.unwrap_or(text.len())
}

/// Splits off a `/pattern/`. It ends at the first slash that ends a word, so `/api/cart` is none.
fn pattern(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_prefix('/')?;
    let closes = |end: &usize| {
        let (pattern, rest) = (&inner[..*end], &inner[end + 1..]);
        !pattern.is_empty()
            && !pattern.ends_with(['\\', ' '])
            && rest.chars().next().is_none_or(char::is_whitespace)
    };
    let end = inner.match_indices('/').map(|(end, _)| end).find(closes)?;
    // A slash that starts a later word is that of another term.
    (!inner[..end].contains(" /") && !inner.starts_with(' '))
        .then(|| (&inner[..end], &inner[end + 1..]))
}

/// Splits off a `key=value`, which may have spaces around its operator.
fn condition(text: &str) -> Option<(Condition<'_>, &str)> {
    let after_key = text.trim_start_matches(logfmt::is_of_key);
    let from_operator = Some(after_key.trim_start()).filter(|_| after_key.len() < text.len())?;
    let after_operator = &from_operator[operator_of(from_operator)?.0.len()..];
    let after_operator = after_operator.strip_prefix('=').unwrap_or(after_operator);
    let is_spaced = from_operator.len() < after_key.len();
    let value = if is_spaced { after_operator.trim_start() } else { after_operator };
    let length = Some(value_length(value)).filter(|length| *length > 0)?;
    let (whole, rest) = text.split_at(text.len() - value.len() + length);
    Some((Condition::parse(whole).ok()?, rest))
}
