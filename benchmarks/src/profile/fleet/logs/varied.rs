//! A second set of logs, in the shapes of real systems': thousands of templates, long lines and JSON.

use std::sync::LazyLock;

use rand::prelude::*;

use super::templates::{DEBUG, ERROR, INFO, Template, WARN};

const COUNT: usize = 5000;
const VOCABULARY: usize = 4000;
const LOGGERS: usize = 300;
/// One template in this many reports an error.
const ERROR_EVERY: usize = 8;

/// The templates, commonest first. They are the same for every seed.
static TEMPLATES: LazyLock<Vec<Template>> = LazyLock::new(|| {
    let mut random = SmallRng::seed_from_u64(0);
    let words = Vec::from_iter((0..VOCABULARY).map(|_| word(&mut random)));
    (0..COUNT).map(|rank| template(rank, &words, &mut random)).collect()
});

pub fn draw(random: &mut SmallRng, is_error: bool) -> &'static Template {
    let rank = skewed(random, COUNT / ERROR_EVERY) * ERROR_EVERY;
    &TEMPLATES[rank + if is_error { 0 } else { random.random_range(1..ERROR_EVERY) }]
}

/// A rank below `count`, where the `n`th is about `n` times rarer than the first.
fn skewed(random: &mut SmallRng, count: usize) -> usize {
    ((count as f64).powf(random.random()) as usize).clamp(1, count) - 1
}

fn word(random: &mut SmallRng) -> String {
    const LETTERS: [&[u8]; 2] = [b"bcdfghklmnprstvw", b"aeiou"];
    let length = random.random_range(3..11);
    LETTERS
        .iter()
        .cycle()
        .take(length)
        .map(|all| char::from(all[random.random_range(0..all.len())]))
        .collect()
}

fn template(rank: usize, words: &[String], random: &mut SmallRng) -> Template {
    const HOLES: [&str; 8] =
        ["%n", "%n", "%n ms", "%h", "%a", "%a:%n", "blk_%n", "/var/data/%n/%h.log"];
    let is_long = rank > 2 * ERROR_EVERY && random.random_ratio(1, 16);
    let length = if is_long { random.random_range(60..250) } else { random.random_range(4..16) };
    let part = |_| match random.random_ratio(1, if is_long { 16 } else { 5 }) {
        true => HOLES[random.random_range(0..HOLES.len())],
        false => &words[skewed(random, VOCABULARY)],
    };
    let text = Vec::from_iter((0..length).map(part)).join(" ");
    let [a, b] = [(); 2].map(|()| &words[skewed(random, VOCABULARY)]);
    let (pattern, event) = match rank % 5 {
        1 => {
            let fields = format!(r#""msg":"{text}","took_ms":%n,"{b}":{{"id":"%h","peer":"%a"}}"#);
            (format!(r#"{{"event":"{a}.{b}",{fields}}}"#), Some(format!("{a}.{b}")))
        }
        2 => (format!(r#"component={a} msg="{text}" {b}=%n"#), None),
        _ => (text, None),
    };
    let severity = [INFO, INFO, INFO, DEBUG, WARN][random.random_range(0..5)];
    let severity = if rank.is_multiple_of(ERROR_EVERY) { ERROR } else { severity };
    let logger = format!("org.{}.Main", words[VOCABULARY - 1 - skewed(random, LOGGERS)]);
    let mut template = Template::new(rank, severity, logger, &pattern);
    template.event = event;
    template
}
