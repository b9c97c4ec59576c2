//! Telemetry from a small, badly behaved system.
//!
//! Values come from short lists, so that filters match and groups collide. Times cluster and land
//! on whole seconds, minutes and hours, where buckets and summaries have their edges.

mod calls;
mod lines;
mod throws;

use std::rc::Rc;

use rand::prelude::*;

use super::meters::{Meters, Pace};
use crate::otlp::build::*;
use crate::otlp::*;

pub const SERVICES: [&str; 4] = ["cart", "checkout", "Поиск", "unknown_service"];
pub const DURATIONS_NS: [u64; 5] = [0, 1, 250_000, 40 * MILLISECOND, 3 * SECOND];

/// More rows than a dictionary with one-byte codes could give a value each.
const LARGE_REQUEST_RECORDS: usize = 320;

pub trait Choices: Rng + Sized {
    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options.choose(self).unwrap().clone()
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.random_ratio(1, odds)
    }

    fn maybe<T: Clone>(&mut self, odds: u32, options: &[T]) -> Option<T> {
        self.one_in(odds).then(|| self.pick(options))
    }

    /// Uniform in the logarithm, so that every order of magnitude gets its turn.
    fn magnitude(&mut self, min: u64, max: u64) -> u64 {
        self.random_range((min as f64).ln()..(max as f64).ln()).exp() as u64
    }

    /// Leaves a time alone, or rounds it down to a whole unit.
    fn round(&mut self, time: u64) -> u64 {
        time - time % self.pick(&[1, 1, 1, MILLISECOND, SECOND, SECOND, MINUTE, HOUR])
    }
}

impl Choices for SmallRng {}

pub struct Workload {
    rng: SmallRng,
    now: u64,
    last_time: u64,
    serial: u64,
    origins: Vec<Rc<Origin>>,
    /// Each trace so far, and the time around which its spans start.
    traces: Vec<(Vec<u8>, u64)>,
    spans: Vec<Record>,
    requests: [usize; 3],
    meters: Meters,
}

impl Workload {
    pub fn new(mut rng: SmallRng, pace: Pace) -> Self {
        let origins = origins();
        let meters = Meters::new(SmallRng::from_rng(&mut rng), &origins, pace);
        let traces = vec![(vec![7; 16], T0)];
        let (spans, requests) = Default::default();
        Self { rng, now: T0, last_time: T0, serial: 0, origins, traces, spans, requests, meters }
    }

    /// The records of the next request.
    pub fn next(&mut self, signal: Signal) -> Vec<Record> {
        self.now += self.rng.magnitude(10 * SECOND, DAY);
        self.requests[signal as usize] += 1;
        let count = match self.requests[signal as usize] {
            3 => LARGE_REQUEST_RECORDS,
            _ => self.rng.random_range(1..60),
        };
        match signal {
            Signal::Traces => {
                (0..count).map(|_| self.span(count == LARGE_REQUEST_RECORDS)).collect()
            }
            Signal::Logs => (0..count).map(|_| self.log()).collect(),
            Signal::Metrics => self.meters.collect(count),
        }
    }

    fn time(&mut self) -> u64 {
        let rng = &mut self.rng;
        let time = match rng.random_range(0..100) {
            0..15 => return self.last_time,
            15..25 => rng.random_range(T0..self.now),
            25 => rng.random_range(HOUR..DAY),
            26 => self.now + 30_000 * DAY,
            _ => self.now - rng.magnitude(MILLISECOND, 20 * MINUTE),
        };
        self.last_time = rng.round(time);
        self.last_time
    }

    fn attributes(&mut self) -> Vec<KeyValue> {
        self.serial += 1;
        let rng = &mut self.rng;
        let options = [
            attr("region", rng.pick(&["eu", "EU", "us", ""])),
            attr("region", "a \"quoted\" 100% \\ région"),
            attr("retries", rng.random_range(-1..4_i64)),
            attr("ratio", rng.pick(&[-0.5, 0.25, 2.5])),
            attr("cached", rng.random::<bool>()),
            attr("mixed", rng.pick(&[any(2), any(2.0), any("2"), any(2.5), any("two"), any(true)])),
            attr("big", (1_i64 << 53) + rng.random_range(0..3)),
            attr("blob", vec![0xfb_u8, rng.random_range(0..2)]),
            attr("tags", vec![any("a"), any(rng.random_range(0..2_i64))]),
            attr("user", vec![attr("id", rng.random_range(0..2_i64)), attr("name", "Zoë")]),
            attr(rng.pick(&["a.b", "a_b", "A.B", "a>=b"]), rng.pick(&["x", "y=z"])),
        ];
        let mut attributes: Vec<_> =
            (0..rng.random_range(0..4)).map(|_| rng.pick(&options)).collect();
        attributes.push(attr("request.id", format!("r{:x}", self.serial * 0x9e37_79b9)));
        // This key has few values, then so many that it leaves the streams, and then other types.
        attributes.extend(rng.random::<bool>().then(|| match self.serial / 200 % 4 {
            0 => attr("moving", rng.random_range(0..2_i64)),
            1 => attr("moving", self.serial as i64 - 300),
            2 => {
                attr("moving", rng.pick(&[any(self.serial as i64), any(self.serial as f64 / 4.0)]))
            }
            _ => attr("moving", rng.pick(&[any(self.serial.to_string()), any("x1"), any(1)])),
        }));
        attributes.shuffle(rng);
        attributes
    }

    /// Most records of a trace are of one fault, which its id decides.
    fn exception(&mut self, trace_id: &[u8]) -> Vec<KeyValue> {
        let any_fault = self.rng.random();
        let own = trace_id.first().copied().filter(|_| !self.rng.one_in(5));
        throws::recorded(&mut self.rng, own.unwrap_or(any_fault))
    }

    fn recent_trace(&mut self) -> (Vec<u8>, u64) {
        let recent = self.rng.pick(&[1, 2, 3, usize::MAX]);
        self.rng.pick(&self.traces[self.traces.len().saturating_sub(recent)..])
    }

    /// A time that no other exception has, so that each group has one newest.
    fn exception_time(&self, time: u64) -> u64 {
        time - time % MILLISECOND + self.serial
    }

    fn span(&mut self, has_unique_path: bool) -> Record {
        if !self.spans.is_empty() && self.rng.one_in(25) {
            return self.rng.pick(&self.spans);
        }
        if self.rng.one_in(4) {
            let trace = (self.rng.random::<[u8; 16]>().into(), self.time());
            self.traces.push(trace);
        }
        let (trace_id, time) = self.recent_trace();
        let mut attributes = self.attributes();
        attributes.extend(calls::attributes(&mut self.rng));
        attributes.extend(has_unique_path.then(|| calls::unique_path(&mut self.rng, self.serial)));
        let mut start = time + self.rng.pick(&[0, 0, MILLISECOND, SECOND, 7 * MINUTE]);
        let mut events = Vec::new();
        if self.rng.one_in(if trace_id[1] % 3 == 0 { 2 } else { 12 }) {
            start = self.exception_time(start);
            let name = self.rng.pick(&["exception", "exception", "exception", "retry"]).into();
            let times = [start, start + MINUTE, start + 2 * HOUR, start - 10 * MINUTE, 0];
            let (time_unix_nano, attributes) = (self.rng.pick(&times), self.exception(&trace_id));
            let event = Event { time_unix_nano, name, attributes, ..Default::default() };
            events = vec![event; self.rng.pick(&[1, 1, 2])];
        }
        let rng = &mut self.rng;
        let span = Span {
            trace_id,
            span_id: self.serial.to_be_bytes().into(),
            parent_span_id: if rng.one_in(3) { vec![] } else { vec![9; 8] },
            name: calls::name(rng),
            kind: rng.pick(&[0, 1, 2, 2, 2, 3, 4, 5]),
            flags: calls::flags(rng),
            trace_state: calls::trace_state(rng),
            start_time_unix_nano: start,
            end_time_unix_nano: match rng.random_range(0..20) {
                0 => start - SECOND,
                1..5 => start + rng.pick(&DURATIONS_NS),
                5 => start + rng.magnitude(10 * MINUTE, 3 * DAY),
                _ => start + rng.magnitude(1_000, 2 * MINUTE),
            },
            attributes,
            events,
            status: rng.maybe(2, &[0, 1, 2]).map(|code| Status { code, message: String::new() }),
            ..Default::default()
        };
        let record = Record { origin: rng.pick(&self.origins), item: span.into() };
        self.spans.push(record.clone());
        record
    }

    fn log(&mut self) -> Record {
        let (mut time, mut attributes) = (self.time(), self.attributes());
        if self.rng.one_in(30) {
            self.traces.push((self.rng.random::<[u8; 16]>().into(), time));
        }
        let (trace_id, trace_time) = self.recent_trace();
        if self.rng.one_in(6) {
            time = self.rng.pick(&[time, trace_time, trace_time + SECOND]);
            time = self.exception_time(time);
            attributes.extend(self.exception(&trace_id));
        }
        let rng = &mut self.rng;
        let status_key = rng.pick(&["http.status_code", "http.response.status_code"]);
        attributes.extend(rng.one_in(6).then(|| attr(status_key, calls::status(rng, &[200, 503]))));
        let mut in_body = Vec::new();
        for fields in [&mut attributes, &mut in_body] {
            fields.extend(rng.one_in(4).then(|| lines::level_field(rng)));
        }
        if rng.one_in(3) {
            // The log's own ids, if it has any, may be those of another trace.
            let named = if rng.one_in(4) { &self.traces[0].0 } else { &trace_id };
            let fields = if rng.random() { &mut attributes } else { &mut in_body };
            fields.extend(lines::id_fields(rng, named, self.serial + 1));
        }
        let in_wrong_unit = (T0 + HOUR) / rng.pick(&[SECOND, MILLISECOND, 1_000]);
        let times = [(time, 0), (time, time + HOUR), (0, time), (in_wrong_unit, time)];
        let (time_unix_nano, observed_time_unix_nano) = rng.pick(&times);
        let is_linked = rng.random();
        let log = LogRecord {
            time_unix_nano,
            observed_time_unix_nano,
            severity_number: if rng.random() { 0 } else { rng.random_range(1..=24) },
            severity_text: rng.maybe(3, &["INFO", "warning", "Error", "loud"]).unwrap_or("").into(),
            body: lines::body(rng, in_body),
            attributes,
            trace_id: if is_linked { trace_id } else { vec![] },
            span_id: if is_linked { self.serial.to_be_bytes().into() } else { vec![] },
            ..Default::default()
        };
        Record { origin: rng.pick(&self.origins), item: log.into() }
    }
}

fn origins() -> Vec<Rc<Origin>> {
    let service = |index: usize| attr("service.name", SERVICES[index]);
    let scope = InstrumentationScope {
        name: "library".into(),
        // Scope attributes are stored, but filters do not see them.
        attributes: vec![attr("region", "us")],
        ..Default::default()
    };
    let cart = origin(vec![service(0), attr("host", "a"), attr("region", "eu")]);
    vec![
        Rc::new(Origin { scope: Some(scope), ..(*cart).clone() }),
        cart,
        origin(vec![service(0), attr("host", "b"), attr("retries", 3)]),
        origin(vec![attr("host", "b"), service(1), attr("host", "c")]),
        origin(vec![service(2)]),
        Rc::default(),
    ]
}
