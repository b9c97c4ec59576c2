//! The questions that `explore` draws about logs.

use rand::prelude::*;
use regex::bytes::Regex;

use super::templates::{ERROR, Template};
use super::{Log, Logs};
use crate::profile::Plan;
use crate::profile::fleet::explore::Tallies;
use crate::profile::fleet::explore::ask::Output::{Chart, List, Patterns, Table};
use crate::profile::fleet::explore::ask::{Ask, Key, Match, Measure, Place, Row, Test, Value};
use crate::profile::fleet::explore::draw::{Draw, OfInstance};
use crate::profile::fleet::system::Instance;
use crate::time::Nanos;

impl Row for Log {
    const IS_SPAN: bool = false;

    fn time(&self) -> Nanos {
        self.time
    }

    fn listed(&self) -> u128 {
        self.time.into()
    }

    fn is_failure(&self) -> bool {
        self.template.severity >= ERROR
    }

    fn push_body(&self, text: &mut Vec<u8>) {
        self.template.push_text(text, self.seed);
    }
}

impl OfInstance for Log {
    fn instance(&self) -> Instance {
        self.instance
    }
}

const fn key(name: &'static str, place: Place, value: fn(&Log) -> Option<Value>) -> Key<Log> {
    Key { name, place, value }
}

const LEVEL: Key<Log> = key("severity", Place::Intrinsic, |log| {
    Some(Value::Text(Template::level(log.template.severity)))
});
const LOGGER: Key<Log> =
    key("logger.name", Place::Record, |log| Some(Value::Text(&log.template.logger)));
const LINE: Key<Log> =
    key("code.line.number", Place::Record, |log| Some(Value::Number("", log.template.line)));
const THREAD: Key<Log> =
    key("thread.name", Place::Record, |log| Some(Value::Number("worker-", log.seed >> 59)));
const USER: Key<Log> =
    key("user.id", Place::Record, |log| Some(Value::Number("user-", log.context?.user.into())));
const EVENT: Key<Log> =
    key("event", Place::Map, |log| log.template.event.as_deref().map(Value::Text));
const TEMPLATE: Key<Log> = key("", Place::Record, |log| {
    Some(Value::Number("", std::ptr::from_ref(log.template).addr() as u64))
});

pub fn tallies(plan: &Plan, is_varied: bool) -> Tallies<Log> {
    let mut draw = Draw::new(plan, Logs::new(plan).varied(is_varied));
    let event = Key { place: if is_varied { Place::Json } else { Place::Map }, ..EVENT };
    Tallies::new(plan, || [searches(&mut draw), groups(&mut draw, event)].concat())
}

fn searches(draw: &mut Draw<Log>) -> Vec<Ask<Log>> {
    // Seven digits are more than a user's id has, which the API's search would also find.
    let number = draw.random.random_range(1_000_000..1 << 20).to_string();
    let absent = String::from_iter((0..2).map(|_| draw.random.random_range('a'..='z'))) + "q";
    let absent_address =
        format!("10.43.{}.{}", draw.random.random::<u8>(), draw.random.random::<u8>());
    let (word, other) = (draw.text(r"\b[a-z]{6,}\b"), draw.text(r"\b[a-z]{6,}\b"));
    let phrase = draw.text(r"\b[a-z]{3,} [a-z]{2,}\b");
    let id = draw.text(r"\b[0-9a-f]{16}\b");
    let before_number = draw.text(r"\b[a-z]{3,} [0-9]");
    let pattern = format!("{}[0-9]{{7}}", &before_number[..before_number.len() - 1]);
    let words = |text: &str| Test::body(Match::Words, text);
    let substring = |text: &str| Test::body(Match::Substring, text);
    vec![
        List.of([words(&number)]),
        List.of([words(&absent)]),
        List.of([words(&draw.text(r"\b10\.42\.[0-9]+\.[0-9]+\b"))]),
        List.of([words(&absent_address)]),
        List.of([substring(&id[3..])]),
        List.of([substring(&format!("{other} {word} {other}"))]),
        List.of([words(&phrase), draw.equal(&[Log::HOST, Log::POD])]),
        List.of([Test::body(Match::Pattern, &pattern)]),
        Chart.of([words(&word)]),
        Table.of([substring(&other[1..])]).by([Log::SERVICE]),
    ]
}

fn groups(draw: &mut Draw<Log>, event: Key<Log>) -> Vec<Ask<Log>> {
    let line = draw.random.random_range(400..490);
    vec![
        List.of([Test::Failed, draw.not_equal(&[Log::SERVICE, Log::ZONE])]),
        List.of([draw.equal(&[USER])]),
        List.of([draw.either(USER)]),
        Chart.of([draw.equal(&[Log::HOST, Log::VERSION, LOGGER])]).by([LEVEL]),
        Chart.of([Test::Failed]).by([draw.pick(&[Log::HOST, Log::ZONE, Log::VERSION])]),
        Table.of([]).by([draw.pick(&[Log::POD, Log::HOST]), draw.pick(&[LEVEL, LOGGER])]),
        Table.of([draw.equal(&[Log::SERVICE])]).by([THREAD]),
        Chart.of([draw.equal(&[THREAD]), Test::AtLeast(LINE, line)]),
        Table.of([draw.equal(&[Log::POD]), Test::Failed, Test::Has(USER)]).by([USER]),
        Table.of([Test::Has(LINE)]).by([Log::SERVICE]).measuring(Measure::Mean(LINE)),
        Table.of([Test::Has(event)]).by([event]),
        Chart.of([draw.equal(&[event])]).by([Log::ZONE]),
        Patterns.of([draw.equal(&[Log::SERVICE, Log::HOST])]).by([TEMPLATE]),
    ]
}

impl Draw<Log> {
    /// A match of `pattern` in a drawn body. It occurs in no other case, and in no attribute, so every
    /// language finds it in the same logs.
    fn text(&mut self, pattern: &str) -> String {
        let regex = Regex::new(&format!("(?-u){pattern}")).expect("questions have valid patterns");
        let mut all = b"WORKER USER".to_vec();
        for log in &self.sample {
            log.push_body(&mut all);
            all.push(b'\n');
            all.extend(log.template.logger.to_uppercase().bytes());
        }
        let all = String::from_utf8_lossy(&all);
        let lower = all.to_lowercase();
        self.find(|log, random| {
            let mut body = Vec::new();
            log.template.event.is_none().then(|| log.push_body(&mut body))?;
            let text = str::from_utf8(regex.find_iter(&body).choose(random)?.as_bytes()).ok()?;
            let is_plain = |part: &str| all.matches(part).count() == lower.matches(part).count();
            (is_plain(text) && is_plain(&text[1..])).then(|| text.into())
        })
    }
}
