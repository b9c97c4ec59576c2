//! What logs say. A template and a seed decide a body, so a tally need not keep the text.

use std::sync::LazyLock;

use serde_json::Value;

use crate::profile::fleet::draw::{ZIPF_RANKS, mix, push_address, push_decimal};
use crate::profile::fleet::system::built_attribute;
use crate::wire::Wire;

pub const ERROR: u8 = 17;
pub const WARN: u8 = 13;
pub const INFO: u8 = 9;
pub const DEBUG: u8 = 5;

/// The words that probes search for. No hole can spell either, so the template decides a match.
pub const WORDS: [&str; 2] = ["error", "request"];

/// Each pattern's severity and text. `@` is the subject. The holes are `%n` a number, `%a` an
/// address, `%h` a hexadecimal id and `%o` an order id. A pattern that starts with `{` and no quote
/// is a map, of `key=value` pairs of which `event` is the first.
const PATTERNS: [(u8, &str); 25] = [
    (INFO, "Handled @ request %h from %a in %n ms"),
    (DEBUG, "Cache hit for @:%n, expires in %n s"),
    (INFO, "Attached @ %n to order %o"),
    (INFO, "%a - - \"GET /api/v1/@/%n HTTP/1.1\" 200 %n \"-\" \"okhttp/4.12.0\""),
    (DEBUG, "Loaded %n @ rows in %n us on connection %n"),
    (INFO, "{event=@.updated id=%h revision=%n peer=%a"),
    (INFO, "Published @.changed to partition %n at offset %n, key %h"),
    (WARN, "Slow @ query took %n ms and read %n rows"),
    (INFO, "Order %o moved on after its @ was confirmed, total %n cents"),
    (DEBUG, "Sending request to %a:8080 for @ %h"),
    (INFO, "Session %h opened the @ page, variant %n"),
    (WARN, "Retrying @ call to %a after a transient error, waiting %n ms"),
    (INFO, "{event=@.charged order_id=%o amount=%n currency=EUR"),
    (INFO, "Reconciled @ batch %h\n  read: %n\n  written: %n\n  skipped: %n"),
    (DEBUG, "Lock on @/%n acquired by worker %h"),
    (WARN, "Client %a is close to its @ rate limit: %n calls this minute"),
    (INFO, "Token for @ scope refreshed, key id %h"),
    (INFO, "Webhook for @ %n delivered to %a with receipt %h"),
    (WARN, "Dropped stale @ event %h, %n ms behind"),
    (INFO, "Compacted the @ index from %n to %n entries"),
    (ERROR, "Error saving @ for order %o: deadlock detected in process %n"),
    (ERROR, "Timed out after %n ms waiting for @ request %h"),
    (
        ERROR,
        "Unhandled error in the @ handler\njava.lang.IllegalStateException: no version %n\n\
         \tat com.shop.@.Repository.load(Repository.java:88)\n\
         \tat com.shop.@.Service.apply(Service.java:141)\n\
         \tat com.shop.@.Controller.handle(Controller.java:57)\n\
         \tat java.base/java.lang.Thread.run(Thread.java:1583)",
    ),
    (ERROR, "{event=@.failed error=connection_refused peer=%a attempt=%n"),
    (ERROR, "Could not reach %a for @ %h: connection reset by peer"),
];
const SUBJECTS: [&str; ZIPF_RANKS / PATTERNS.len()] =
    ["item", "payment", "address", "invoice", "shipment", "coupon", "refund", "voucher"];
/// The patterns end with this many errors.
const ERROR_PATTERNS: usize = 5;

/// The templates, commonest first.
pub static TEMPLATES: LazyLock<[Template; ZIPF_RANKS]> =
    LazyLock::new(|| std::array::from_fn(Template::of_fleet));

pub struct Template {
    pub severity: u8,
    pub logger: String,
    pub line: u64,
    /// The value of the body's field `event`.
    pub event: Option<String>,
    /// Which of [`WORDS`] the template has.
    pub words: [bool; 2],
    pub has_order_id: bool,
    /// The encoded severity and constant attributes.
    pub fields: Vec<u8>,
    body: Body,
}

enum Body {
    Text(Text),
    Map(Vec<(String, Text)>),
}

/// Literal text, then any number of holes that each have literal text after them.
struct Text(String, Vec<(u8, String)>);

/// A template of the same subject that reports an error.
pub fn error_like(template: u8, bits: u64) -> u8 {
    let next_subject = (usize::from(template) / PATTERNS.len() + 1) * PATTERNS.len();
    (next_subject - 1 - bits as usize % ERROR_PATTERNS) as u8
}

/// 24 characters of Crockford's base 32. Even the last ten, with 50 bits, recur among a billion
/// logs only once in some 400,000 searches.
pub fn order_id(seed: u64) -> [u8; 24] {
    const ALPHABET: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
    let bits = [mix(!seed), mix(seed.rotate_left(32))];
    std::array::from_fn(|at| ALPHABET[(bits[at / 12] >> (at % 12 * 5)) as usize % 32])
}

impl Template {
    fn of_fleet(rank: usize) -> Self {
        let (severity, pattern) = PATTERNS[rank % PATTERNS.len()];
        let subject = SUBJECTS[rank / PATTERNS.len()];
        Self::new(
            rank,
            severity,
            format!("com.shop.{subject}.Service"),
            &pattern.replace('@', subject),
        )
    }

    pub fn level(severity: u8) -> &'static str {
        ["DEBUG", "INFO", "WARN", "ERROR"][usize::from(severity - DEBUG) / 4]
    }

    /// Makes a template from a pattern like those of [`PATTERNS`].
    pub fn new(rank: usize, severity: u8, logger: String, pattern: &str) -> Self {
        let pair = |pair: &str| {
            let (key, value) = pair.split_once('=').expect("a map's pattern has only pairs");
            (key.to_owned(), Text::parse(value))
        };
        let (body, event) = match pattern.strip_prefix('{').filter(|it| !it.starts_with('"')) {
            Some(pairs) => {
                let pairs = Vec::from_iter(pairs.split(' ').map(pair));
                let event = pairs[0].1.0.clone();
                (Body::Map(pairs), Some(event))
            }
            None => (Body::Text(Text::parse(pattern)), None),
        };
        let line = mix(rank as u64) % 500 + 1;
        let fields = Wire::encode(|log| {
            log.varint(2, severity.into());
            log.bytes(3, Self::level(severity));
            log.text_attribute(6, "logger.name", &logger);
            log.int_attribute(6, "code.line.number", line as i64);
        });
        let words = WORDS.map(|word| pattern.to_lowercase().contains(word));
        Self {
            severity,
            logger,
            line,
            event,
            words,
            has_order_id: pattern.contains("%o"),
            fields,
            body,
        }
    }

    /// Appends the body's text, which for a map is JSON.
    pub fn push_text(&self, text: &mut Vec<u8>, seed: u64) {
        match &self.body {
            Body::Text(body) => body.push(text, seed, 0),
            Body::Map(pairs) => {
                for (salt, (key, value)) in (0..).zip(pairs) {
                    let parts = [if salt == 0 { "{\"" } else { "\",\"" }, key, "\":\""];
                    parts.iter().for_each(|part| text.extend_from_slice(part.as_bytes()));
                    value.push(text, seed, salt);
                }
                text.extend_from_slice(b"\"}");
            }
        }
    }

    /// Writes the body as an `AnyValue`.
    pub fn write(&self, any: &mut Wire, seed: u64) {
        match &self.body {
            Body::Text(text) => any.message(1, |string| text.push(&mut string.0, seed, 0)),
            Body::Map(pairs) => any.message(6, |map| {
                for (salt, (key, text)) in (0..).zip(pairs) {
                    built_attribute(map, 1, key, |value| text.push(value, seed, salt));
                }
            }),
        }
    }

    /// The body as the API gives it.
    pub fn json(&self, seed: u64) -> Value {
        let string = |text: &Text, salt| {
            let mut bytes = Vec::new();
            text.push(&mut bytes, seed, salt);
            Value::from(String::from_utf8_lossy(&bytes))
        };
        match &self.body {
            Body::Text(text) => string(text, 0),
            Body::Map(pairs) => {
                (0..).zip(pairs).map(|(salt, (key, text))| (key, string(text, salt))).collect()
            }
        }
    }
}

impl Text {
    fn parse(pattern: &str) -> Self {
        let mut parts = pattern.split('%');
        let head = parts.next().unwrap_or_default().to_owned();
        Self(head, parts.map(|part| (part.as_bytes()[0], part[1..].to_owned())).collect())
    }

    /// Appends the text with its holes filled. `salt` makes a map's values differ.
    fn push(&self, text: &mut Vec<u8>, seed: u64, salt: u64) {
        text.extend_from_slice(self.0.as_bytes());
        let mut bits = seed ^ salt;
        for (hole, literal) in &self.1 {
            bits = mix(bits);
            match hole {
                // A number of any length up to seven digits.
                b'n' => push_decimal(text, (bits & 0xf_ffff) >> (bits >> 60)),
                b'a' => push_address(text, bits),
                b'h' => text.extend((0..16).map(|at| HEX[(bits >> (4 * at)) as usize % 16])),
                b'o' => text.extend_from_slice(&order_id(seed)),
                _ => unreachable!("a pattern has an unknown hole"),
            }
            text.extend_from_slice(literal.as_bytes());
        }
    }
}

const HEX: &[u8; 16] = b"0123456789abcdef";
