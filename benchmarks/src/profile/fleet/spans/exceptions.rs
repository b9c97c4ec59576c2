//! The kinds of exception. Each belongs to one service, and so makes one group.

use std::sync::LazyLock;

use crate::profile::fleet::draw::push_decimal;
use crate::profile::fleet::system::{SERVICES, built_attribute};
use crate::profile::fleet::traces::{Operation, Span};
use crate::wire::Wire;

pub const KINDS: usize = 50;

pub struct Exception {
    pub index: usize,
    pub service: usize,
    pub name: String,
    /// The start of the message, which a number follows.
    message: &'static str,
    frames: String,
}

pub static EXCEPTIONS: LazyLock<[Exception; KINDS]> =
    LazyLock::new(|| std::array::from_fn(Exception::new));

impl Exception {
    fn new(index: usize) -> Self {
        const CAUSES: [(&str, &str); 7] = [
            ("Timeout", "No reply in time to attempt "),
            ("NotFound", "There is no record with id "),
            ("Conflict", "Another writer changed version "),
            ("PoolExhausted", "No connection was free for ticket "),
            ("Validation", "Unexpected token at offset "),
            ("Upstream", "The connection was reset on stream "),
            ("Quota", "The limit was reached for tenant "),
        ];
        const LAYERS: [&str; 6] =
            ["Repository", "Cache", "Service", "Validator", "Controller", "Filter"];
        let (service, (cause, message)) = (index % SERVICES.len(), CAUSES[index % CAUSES.len()]);
        let package = format!("com.shop.{}", SERVICES[service]);
        let frame = |depth: usize| {
            let (class, line) = (LAYERS[depth / 4], 20 + (index * 37 + depth * 91) % 400);
            let method = ["load", "apply", "invoke", "handle"][depth % 4];
            format!("\n\tat {package}.{class}.{method}({class}.java:{line})")
        };
        let frames = (index % 13..4 * LAYERS.len()).map(frame).collect();
        Self { index, service, name: format!("{package}.{cause}Exception"), message, frames }
    }

    /// What a failed span threw. A caller only sees its callee's status.
    pub fn of(span: &Span) -> Option<&'static Self> {
        (span.failed && !matches!(span.operation, Operation::Call(_))).then(|| {
            let service = span.instance.service();
            let choices = (KINDS - service).div_ceil(SERVICES.len());
            // Each of a service's kinds is rarer than the one before.
            let choice = (span.id >> 48).trailing_zeros() as usize % choices;
            &EXCEPTIONS[service + choice * SERVICES.len()]
        })
    }

    pub fn push_message(&self, text: &mut Vec<u8>, span: &Span) {
        text.extend_from_slice(self.message.as_bytes());
        push_decimal(text, span.id % 100_000);
    }

    pub fn push_stack(&self, text: &mut Vec<u8>, span: &Span) {
        text.extend_from_slice(self.name.as_bytes());
        text.extend_from_slice(b": ");
        self.push_message(text, span);
        text.extend_from_slice(self.frames.as_bytes());
    }

    pub fn write(&self, event: &mut Wire, span: &Span) {
        event.fixed64(1, span.end());
        event.bytes(2, "exception");
        event.text_attribute(3, "exception.type", &self.name);
        built_attribute(event, 3, "exception.message", |text| self.push_message(text, span));
        built_attribute(event, 3, "exception.stacktrace", |text| self.push_stack(text, span));
    }
}
