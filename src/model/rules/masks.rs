//! Hides what varies in names and messages, so that those of one kind compare equal.

const ID: &str = "{id}";
const UUID_BYTES: usize = 36;

/// Masks a span's name or a path.
pub fn name(name: &str) -> String {
    let mut masked = String::with_capacity(name.len());
    for word in name.split_inclusive(' ') {
        let (word, space) = word.split_at(word.trim_end_matches(' ').len());
        if word.contains('/') {
            let path = word.split(['?', '#']).next().unwrap_or_default();
            for (index, segment) in path.split('/').enumerate() {
                masked.push_str(if index == 0 { "" } else { "/" });
                if is_number(segment) || is_email(segment) {
                    masked.push_str(ID);
                } else {
                    push_without_ids(segment, &mut masked);
                }
            }
        } else {
            push_without_ids(word, &mut masked);
        }
        masked.push_str(space);
    }
    masked
}

/// Appends `text` with its UUIDs and its long numbers and tokens masked.
pub fn push_without_ids(mut text: &str, masked: &mut String) {
    while let Some(start) = text.find(|letter: char| letter.is_ascii_alphanumeric()) {
        masked.push_str(&text[..start]);
        text = &text[start..];
        let run = text.bytes().take_while(u8::is_ascii_alphanumeric).count();
        let (length, is_id) =
            if starts_with_uuid(text) { (UUID_BYTES, true) } else { (run, is_id(&text[..run])) };
        masked.push_str(if is_id { ID } else { &text[..length] });
        text = &text[length..];
    }
    masked.push_str(text);
}

fn is_id(run: &str) -> bool {
    let is_hex = || run.bytes().all(|byte| byte.is_ascii_hexdigit());
    run.len() >= 4 && is_number(run)
        || has_digit(run) && (run.len() >= 16 || run.len() >= 8 && is_hex())
}

pub fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}

fn is_email(text: &str) -> bool {
    let parts = text.split_once('@').or_else(|| text.split_once("%40"));
    parts.is_some_and(|(user, host)| !user.is_empty() && host.trim_end_matches('.').contains('.'))
}

fn starts_with_uuid(text: &str) -> bool {
    let fits = |(index, byte): (usize, &u8)| match index {
        8 | 13 | 18 | 23 => *byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    text.as_bytes().get(..UUID_BYTES).is_some_and(|bytes| bytes.iter().enumerate().all(fits))
}

/// Masks an exception's message.
pub fn message(mut text: &str) -> String {
    let is_in_word = |letter: char| letter.is_alphanumeric() || "_-.@+".contains(letter);
    let mut masked = String::with_capacity(text.len());
    // A quote that is never closed is not looked for again, or a message of them would take long.
    let mut quotes = vec!['"', '\'', '`'];
    while let Some(first) = text.chars().next() {
        let (mut length, mut varies) = (first.len_utf8(), false);
        if is_in_word(first) {
            let word = &text[..text.find(|it| !is_in_word(it)).unwrap_or(text.len())];
            // A full stop at the end belongs to the sentence.
            let word = Some(word.trim_end_matches('.')).filter(|it| !it.is_empty()).unwrap_or(word);
            (length, varies) = (
                word.len(),
                has_digit(word) || starts_with_uuid(word) || is_email(word) || is_random(word),
            );
        } else if quotes.contains(&first) && !masked.ends_with(char::is_alphanumeric) {
            let closes = |end: &usize| !text[end + 1..].starts_with(char::is_alphanumeric);
            match text.match_indices(first).skip(1).map(|(end, _)| end).find(closes) {
                Some(end) => (length, varies) = (end + 1, true),
                None => quotes.retain(|quote| *quote != first),
            }
        }
        masked.push_str(if varies { "#" } else { &text[..length] });
        text = &text[length..];
    }
    masked
}

/// Whether a word with no digit is still a token: it mixes cases far more than a name in camel case.
fn is_random(word: &str) -> bool {
    let letters = word.rsplit(['_', '-', '.']).next().unwrap_or_default().as_bytes();
    let capitals = letters.iter().filter(|it| it.is_ascii_uppercase()).count();
    let rises =
        letters.windows(2).filter(|it| it[0].is_ascii_lowercase() && it[1].is_ascii_uppercase());
    letters.len() >= 8 && 3 * capitals > letters.len() && rises.count() >= 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_ids_and_keep_their_words() {
        for (sent, masked) in [
            ("GET /orders/7/items?page=2", "GET /orders/{id}/items"),
            ("/carts/0b9d6c1e-52aa-4f0c-9e37-1c2d3e4f5a6b.json", "/carts/{id}.json"),
            ("GET /u/ann@example.com/v2/s3#top", "GET /u/{id}/v2/s3"),
            ("retry 3 of job-20231114 é", "retry 3 of job-{id} é"),
            ("is it ready?", "is it ready?"),
        ] {
            assert_eq!(name(sent), masked);
        }
    }

    #[test]
    fn messages_lose_their_values_and_keep_their_words() {
        for (sent, masked) in [
            ("can't open 'it's here' for red@example.com.", "can't open # for #."),
            ("dial 10.0.0.7:80 took 1.5s, ref qZkTwPxa", "dial #:# took #, ref #"),
            ("getUserById got \"é\" and ' ...", "getUserById got # and ' ..."),
        ] {
            assert_eq!(message(sent), masked);
        }
    }
}
