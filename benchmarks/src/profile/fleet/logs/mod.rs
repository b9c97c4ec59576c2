//! Logs, most of them written while serving a trace.

mod explore;
pub mod questions;
mod tally;
mod templates;
mod varied;

use std::collections::VecDeque;

use rand::Rng;
use rand::rngs::SmallRng;

pub use self::tally::Tallies;
use self::templates::{TEMPLATES, Template};
use super::Source;
use super::draw::{self, push_decimal, zipf};
use super::system::{Instance, built_attribute, push_user};
use super::traces::{Span, Traces};
use crate::profile::Plan;
use crate::time::{MILLISECOND, Nanos};
use crate::wire::Wire;

const TIED_SHARE: f64 = 0.85;

#[derive(Clone, Copy)]
pub struct Log {
    time: Nanos,
    instance: Instance,
    template: &'static Template,
    /// The seed that fills the template's holes.
    seed: u64,
    context: Option<Context>,
}

/// The span during which a log was written.
#[derive(Clone, Copy)]
struct Context {
    trace_id: u128,
    span_id: u64,
    user: u32,
}

pub struct Logs {
    traces: Traces,
    random: SmallRng,
    ready: VecDeque<Log>,
    is_varied: bool,
}

impl Logs {
    pub fn new(plan: &Plan) -> Self {
        let random = draw::stream(plan.seed, draw::Stream::Logs);
        Self { traces: Traces::new(plan), random, ready: VecDeque::new(), is_varied: false }
    }

    pub fn varied(self, is_varied: bool) -> Self {
        Self { is_varied, ..self }
    }
}

impl Source for Logs {
    type Row = Log;

    /// Makes a log for each span, which keeps the two signals' clocks in step.
    fn make(&mut self, rows: u64, mut give: impl FnMut(Instance, Log)) {
        let random = &mut self.random;
        while self.ready.len() < rows as usize {
            self.ready.extend(self.traces.next().iter().map(|span| {
                let (seed, usual) = (random.random(), zipf(random));
                let tied = random.random_bool(TIED_SHARE) || span.parent == 0;
                let Span { trace_id, id: span_id, user, .. } = *span;
                let rank = if span.failed { templates::error_like(usual, seed) } else { usual };
                Log {
                    time: span.start + random.random_range(0..=span.duration),
                    instance: span.instance,
                    template: match self.is_varied {
                        true => varied::draw(random, span.failed),
                        false => &TEMPLATES[usize::from(rank)],
                    },
                    seed,
                    context: tied.then_some(Context { trace_id, span_id, user }),
                }
            }));
        }
        self.ready.drain(..rows as usize).for_each(|log| give(log.instance, log));
    }

    fn write(scope: &mut Wire, logs: &[Log]) {
        logs.iter().for_each(|log| scope.message(2, |wire| write_log(wire, log)));
    }
}

fn write_log(wire: &mut Wire, log: &Log) {
    wire.fixed64(1, log.time);
    wire.raw(&log.template.fields);
    wire.message(5, |body| log.template.write(body, log.seed));
    built_attribute(wire, 6, "thread.name", |text| {
        text.extend_from_slice(b"worker-");
        push_decimal(text, log.seed >> 59);
    });
    if let Some(context) = &log.context {
        built_attribute(wire, 6, "user.id", |text| push_user(text, context.user));
        wire.bytes(9, context.trace_id.to_be_bytes());
        wire.bytes(10, context.span_id.to_be_bytes());
    }
    wire.fixed64(11, log.time + (log.seed >> 16) % MILLISECOND);
}
