//! Regular expressions, read as Go's are.

use regex::{Regex, RegexBuilder};

use super::malformed;
use crate::query::Result;

/// The most memory for a compiled pattern, and again for its cache.
const COMPILED_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Anchor {
    Whole,
    Anywhere,
}

pub fn compile(pattern: &str, anchor: Anchor) -> Result<Regex> {
    regex(pattern, anchor).map_err(malformed)
}

/// Compiles a pattern, or says what is wrong with it.
pub fn regex(pattern: &str, anchor: Anchor) -> std::result::Result<Regex, String> {
    let build = |pattern: &str| {
        let mut builder = RegexBuilder::new(pattern);
        builder.size_limit(COMPILED_BYTES_MAX).dfa_size_limit(COMPILED_BYTES_MAX).nest_limit(32);
        builder.build().map_err(|error| {
            // Only the error's last line is useful: the others repeat the rewritten pattern.
            let cause = error.to_string();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("a regular expression is wrong: {cause}")
        })
    };
    // Check the pattern before anchoring it, or `a)|(b` would pass.
    let pattern = translate(pattern);
    let anywhere = build(&pattern)?;
    if anchor == Anchor::Whole { build(&format!("^(?s:{pattern})$")) } else { Ok(anywhere) }
}

/// The text that `pattern` matches, if it is a plain literal.
pub fn literal(pattern: &str) -> Option<String> {
    let (mut text, mut letters) = (String::new(), pattern.chars());
    while let Some(letter) = letters.next() {
        text.push(match letter {
            '\\' => letters.next().filter(char::is_ascii_punctuation)?,
            _ if r".+*?()|[]{}^$".contains(letter) => return None,
            _ => letter,
        });
    }
    Some(text)
}

/// Rewrites a Go pattern for `regex`. In Go, classes like `\w` are ASCII, and fewer signs special.
fn translate(pattern: &str) -> String {
    let (mut out, mut rest, mut class_start) = (String::new(), pattern, None);
    while let Some(letter) = rest.chars().next() {
        rest = &rest[letter.len_utf8()..];
        match (letter, class_start) {
            ('\\', _) => rest = translate_escape(rest, &mut out),
            ('[', None) => {
                out.push_str(if rest.starts_with('^') { "[^" } else { "[" });
                rest = rest.strip_prefix('^').unwrap_or(rest);
                class_start = Some(out.len());
            }
            ('[', Some(_)) if rest.starts_with(':') && rest.contains(":]") => {
                let (name, after) = rest.split_once(":]").unwrap_or_default();
                out.extend(["[", name, ":]"]);
                rest = after;
            }
            (']', Some(start)) if out.len() > start => {
                out.push(']');
                class_start = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => out.extend(['\\', letter]),
            ('-', Some(start))
                if out.len() == start || out.ends_with('-') && !out.ends_with(r"\-") =>
            {
                out.push_str(r"\-")
            }
            ('{', None) if !is_repetition(rest) => out.push_str(r"\{"),
            _ => out.push(letter),
        }
    }
    out
}

/// Translates the escape that starts `text`, after its backslash. Gives the remaining text.
fn translate_escape<'a>(text: &'a str, out: &mut String) -> &'a str {
    let mut letters = text.chars();
    let (letter, rest) = (letters.next(), letters.as_str());
    match letter {
        Some('d') => out.push_str("[0-9]"),
        Some('D') => out.push_str("[^0-9]"),
        Some('w') => out.push_str("[[:word:]]"),
        Some('W') => out.push_str("[[:^word:]]"),
        Some('s') => out.push_str(r"[\t\n\f\r ]"),
        Some('S') => out.push_str(r"[^\t\n\f\r ]"),
        Some('b') => out.push_str(r"(?-u:\b)"),
        Some('B') => out.push_str(r"(?-u:\B)"),
        Some(sign @ ('<' | '>')) => out.push(sign),
        Some('Q') => {
            let (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
            out.push_str(&regex::escape(quoted));
            return rest;
        }
        Some(letter @ ('p' | 'P' | 'x')) if rest.starts_with('{') => {
            out.extend(['\\', letter, '{']);
            return &rest[1..];
        }
        _ => out.extend(['\\'].into_iter().chain(letter)),
    }
    rest
}

fn is_repetition(after_brace: &str) -> bool {
    let skip = |text| str::trim_start_matches(text, |letter: char| letter.is_ascii_digit());
    let rest = skip(after_brace);
    rest.len() < after_brace.len() && rest.strip_prefix(',').map_or(rest, skip).starts_with('}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_in_go() {
        for (pattern, matching, other) in [
            ("/users/{id}", "/users/{id}", "/users/1"),
            ("a{2,3}", "aaa", "a{2,3}"),
            (r"\w+", "a_1", "é"),
            (r"[\d&&[]+", "1&[", "a"),
            ("[+--][--/]", ",.", ".,"),
            (r"[^]a]", "b", "]"),
            ("[[:upper:]]x", "Ax", "ax"),
            (r"\Qa.b\E.", "a.b\n", "axbc"),
            (r"\p{Greek}\<", "α<", "a<"),
            ("a|b", "b", "ab"),
        ] {
            let regex = compile(pattern, Anchor::Whole).unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{pattern}");
        }
        for pattern in ["a)|(b", "[a", "a\\", "(a{1000}){1000}"] {
            assert!(compile(pattern, Anchor::Whole).is_err(), "{pattern}");
        }
    }
}
