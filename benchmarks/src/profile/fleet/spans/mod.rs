//! The traces' spans, as their services export them.

pub mod durations;
mod exceptions;
mod probes;
pub mod questions;
mod tally;
mod throws;

use std::collections::VecDeque;
use std::sync::LazyLock;

use self::exceptions::Exception;
pub use self::tally::Tallies;
use super::draw::{push_address, push_decimal};
use super::ranges::Ranges;
use super::system::{ENDPOINTS, Endpoint, Instance, SERVICES, built_attribute, push_user};
use super::traces::{Operation, STATEMENTS, Span, Traces};
use super::{Source, Tally};
use crate::probe::Probe;
use crate::profile::{Clock, Plan};
use crate::wire::Wire;

const ATTRIBUTES: u32 = 9;
const SERVER: u64 = 2;
const CLIENT: u64 = 3;
/// Bounds how far the spans that wait to be sent put later ones ahead of the clock.
const WAITING_SECONDS_MAX: f64 = 30.0;

pub struct Spans {
    traces: Traces,
    ready: VecDeque<Span>,
    /// Spans held for the next request, as the service that a trace entered by finishes last.
    waiting: Vec<Span>,
    waiting_max: usize,
}

impl Spans {
    pub fn new(plan: &Plan) -> Self {
        let waiting_max = match plan.clock {
            Clock::Wall { .. } => usize::MAX,
            Clock::Simulated { rows_per_second, .. } => {
                (WAITING_SECONDS_MAX * rows_per_second) as usize
            }
        };
        Self { traces: Traces::new(plan), ready: VecDeque::new(), waiting: Vec::new(), waiting_max }
    }
}

impl Source for Spans {
    type Row = Span;

    fn make(&mut self, rows: u64, mut give: impl FnMut(Instance, Span)) {
        self.ready.extend(self.waiting.drain(..));
        while self.ready.len() < rows as usize {
            let (last, others) = self.traces.next().split_last().expect("a trace has spans");
            for span in others {
                if span.instance == others[0].instance && self.waiting.len() < self.waiting_max {
                    self.waiting.push(*span);
                } else {
                    self.ready.push_back(*span);
                }
            }
            self.ready.push_back(*last);
        }
        self.ready.drain(..rows as usize).for_each(|span| give(span.instance, span));
    }

    fn write(scope: &mut Wire, spans: &[Span]) {
        spans.iter().for_each(|span| scope.message(2, |wire| write_span(wire, span)));
    }
}

impl Tally<Span> for Tallies {
    fn add(&mut self, span: &Span) {
        self.add(span);
    }

    fn probes(&self, ranges: &Ranges) -> Vec<Probe> {
        probes::all(self, ranges)
    }
}

/// The fields of a span that its operation decides.
struct Shape {
    name: String,
    fields: Vec<u8>,
}

impl Shape {
    fn new(name: String, kind: u64, port: i64, attributes: &[(&str, &str)]) -> Self {
        let fields = Wire::encode(|span| {
            span.bytes(5, &name);
            span.varint(6, kind);
            attributes.iter().for_each(|(key, value)| span.text_attribute(ATTRIBUTES, key, value));
            span.int_attribute(ATTRIBUTES, "server.port", port);
        });
        Self { name, fields }
    }

    fn of(operation: Operation) -> &'static Self {
        static SERVE: LazyLock<Vec<Shape>> =
            LazyLock::new(|| ENDPOINTS.iter().map(Shape::serve).collect());
        static CALL: LazyLock<Vec<Shape>> =
            LazyLock::new(|| ENDPOINTS.iter().map(Shape::call).collect());
        static QUERY: LazyLock<Vec<Shape>> =
            LazyLock::new(|| (0..STATEMENTS.into()).map(Shape::query).collect());
        match operation {
            Operation::Serve(endpoint) => &SERVE[usize::from(endpoint)],
            Operation::Call(endpoint) => &CALL[usize::from(endpoint)],
            Operation::Query(statement) => &QUERY[usize::from(statement)],
        }
    }

    fn serve(endpoint: &Endpoint) -> Self {
        let attributes = [
            ("http.request.method", endpoint.method),
            ("http.route", &endpoint.route),
            ("url.scheme", "http"),
        ];
        Self::new(endpoint.name.clone(), SERVER, 8080, &attributes)
    }

    fn call(endpoint: &Endpoint) -> Self {
        let attributes = [
            ("http.request.method", endpoint.method),
            ("url.template", &endpoint.route),
            ("server.address", &format!("{}.shop.svc", SERVICES[endpoint.service])),
            ("network.protocol.version", "1.1"),
        ];
        Self::new(endpoint.method.to_owned(), CLIENT, 8080, &attributes)
    }

    fn query(statement: usize) -> Self {
        let table = ["items", "customers", "events", "settings"][statement % 4];
        let text = match statement / 4 {
            0 => format!("SELECT id, state, data, updated_at FROM {table} WHERE owner_id = $1"),
            1 => format!("UPDATE {table} SET state = $1, updated_at = now() WHERE id = $2"),
            _ => format!("INSERT INTO {table} (owner_id, state, data) VALUES ($1, $2, $3)"),
        };
        let attributes = [
            ("db.system.name", "postgresql"),
            ("db.collection.name", table),
            ("db.operation.name", &text[..6]),
            ("db.query.text", &text),
            ("server.address", "postgres.shop.svc"),
        ];
        Self::new(format!("{} {table}", &text[..6]), CLIENT, 5432, &attributes)
    }
}

/// Encodes a span. Its lesser details come from the bits of its random id.
fn write_span(wire: &mut Wire, span: &Span) {
    wire.bytes(1, span.trace_id.to_be_bytes());
    wire.bytes(2, span.id.to_be_bytes());
    if span.parent != 0 {
        wire.bytes(4, span.parent.to_be_bytes());
    }
    wire.fixed64(7, span.start);
    wire.fixed64(8, span.start + span.duration);
    wire.raw(&Shape::of(span.operation).fields);
    built_attribute(wire, ATTRIBUTES, "user.id", |text| push_user(text, span.user));
    if let Some(status) = status(span) {
        wire.int_attribute(ATTRIBUTES, "http.response.status_code", status);
    }
    let size = response_size(span);
    match span.operation {
        Operation::Query(_) => {
            wire.int_attribute(ATTRIBUTES, "db.response.returned_rows", (size >> 9) as i64);
        }
        Operation::Call(_) => {
            wire.int_attribute(ATTRIBUTES, "http.response.body.size", size as i64);
        }
        Operation::Serve(_) => {
            built_attribute(wire, ATTRIBUTES, "client.address", |text| push_address(text, span.id));
            built_attribute(wire, ATTRIBUTES, "thread.name", |text| {
                text.extend_from_slice(b"http-worker-");
                push_decimal(text, span.id >> 59);
            });
        }
    }
    if let Some(exception) = Exception::of(span) {
        wire.message(11, |event| exception.write(event, span));
    }
    if span.failed {
        wire.message(15, |status| status.varint(3, 2));
    }
}

fn response_size(span: &Span) -> u64 {
    (span.id >> 16 & 0xffff) >> (span.id >> 32 & 7)
}

fn status(span: &Span) -> Option<i64> {
    let bits = match span.operation {
        Operation::Query(_) => return None,
        // A server span has the same status code as the client span that called it.
        Operation::Serve(_) if span.parent != 0 => span.parent,
        _ => span.id,
    };
    Some(match (span.failed, bits >> 40 & 63) {
        (true, 0..16) => 503,
        (true, _) => 500,
        (false, 0) => 401,
        (false, 1..3) => 404,
        (false, _) => 200,
    })
}
