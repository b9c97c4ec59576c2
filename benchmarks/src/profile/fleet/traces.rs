//! The requests that the system serves. Spans and logs are two views of this one sequence, so
//! with one seed and clock a log's trace is one that the spans have too.

use rand::Rng;
use rand::rngs::SmallRng;

use super::draw::{self, log_normal, mix, zipf};
use super::ranges::rounds;
use super::system::{ENDPOINTS, Instance, REPLICAS, Skew, USERS};
use crate::profile::{Clock, Plan};
use crate::time::{MILLISECOND, Nanos};

const SPANS_MAX: usize = 40;
const FAILURE_SHARE: f64 = 0.02;
pub const STATEMENTS: u8 = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Serves the endpoint of this rank.
    Serve(u8),
    /// Calls the endpoint of this rank.
    Call(u8),
    /// Runs one of [`STATEMENTS`].
    Query(u8),
}

#[derive(Clone, Copy)]
pub struct Span {
    pub trace_id: u128,
    pub id: u64,
    /// The parent span's id, or zero for the root.
    pub parent: u64,
    pub start: Nanos,
    pub duration: Nanos,
    pub user: u32,
    pub instance: Instance,
    pub operation: Operation,
    pub failed: bool,
    /// Whether a probe may need the span's whole trace.
    pub watched: bool,
}

impl Span {
    pub fn end(&self) -> Nanos {
        self.start + self.duration
    }
}

/// Traces that probes ask for by id. All are of one user, who is otherwise as rare as any.
#[derive(Clone, Copy)]
pub enum Landmark {
    Old,
    Recent,
}

impl Landmark {
    /// The landmark is the trace that holds the row of this number.
    fn row(self, level: u64, repeat: usize) -> u64 {
        let apart = (SPANS_MAX * repeat) as u64;
        match self {
            Self::Old => (level / 50 + apart).min(level / 2),
            // A recent trace is still old enough to be inside the ranges, and wholly sent.
            Self::Recent => (level - (level / 4).min(40_000)).saturating_sub(apart),
        }
    }
}

/// What the needle probes look for.
#[derive(Clone)]
pub struct Needles {
    seed: u64,
    pub user: u32,
    /// The landmarks' rows, ascending.
    rows: Vec<u64>,
}

impl Needles {
    /// The endpoint whose slow failures are searched for.
    pub const ENDPOINT: u8 = 3;

    pub fn new(plan: &Plan) -> Self {
        let both =
            |(level, repeat)| [Landmark::Old, Landmark::Recent].map(|l| l.row(level, repeat));
        let mut rows = Vec::from_iter(rounds(plan).flat_map(both));
        rows.sort_unstable();
        Self { seed: mix(plan.seed), user: (mix(plan.seed) % u64::from(USERS)) as u32, rows }
    }

    pub fn slow() -> Nanos {
        (ENDPOINTS[usize::from(Self::ENDPOINT)].median * 3 / 2).next_multiple_of(MILLISECOND)
    }

    pub fn is_slow_failure(span: &Span) -> bool {
        span.failed
            && span.operation == Operation::Serve(Self::ENDPOINT)
            && span.duration >= Self::slow()
    }

    /// The length and id of the trace that begins at `row`. They follow from that number alone.
    fn trace_at(&self, row: u64) -> (usize, u128) {
        let high = mix(self.seed ^ row);
        let uniform = (mix(!high) >> 11) as f64 / (1_u64 << 53) as f64;
        let spans = 2 + ((SPANS_MAX - 1) as f64 * uniform * uniform * uniform) as usize;
        (spans, (u128::from(high) << 64) | u128::from(mix(high)))
    }

    /// An id that no trace has, since no row has such a number.
    pub fn absent(&self, level: u64, repeat: usize) -> u128 {
        self.trace_at(!(level + repeat as u64)).1
    }

    pub fn landmark(&self, landmark: Landmark, level: u64, repeat: usize) -> u128 {
        let row = landmark.row(level, repeat);
        let mut first = row - row % EPOCH;
        loop {
            let (spans, id) = self.fitted_trace_at(first);
            first += spans as u64;
            if first > row {
                return id;
            }
        }
    }

    fn fitted_trace_at(&self, row: u64) -> (usize, u128) {
        let ((spans, id), room) = (self.trace_at(row), (EPOCH - row % EPOCH) as usize);
        // What is left of the epoch must be nothing, or enough for a trace.
        let spans = if room <= SPANS_MAX { room } else { spans.min(room - 2) };
        (spans, id)
    }
}

/// A trace begins at each multiple of this many rows, so that finding one takes no long replay.
const EPOCH: u64 = 1 << 14;

pub struct Traces {
    random: SmallRng,
    clock: Clock,
    skew: Skew,
    needles: Needles,
    /// How many landmarks have been passed.
    passed: usize,
    rows: u64,
    spans: Vec<Span>,
}

impl Traces {
    pub fn new(plan: &Plan) -> Self {
        Self {
            random: draw::stream(plan.seed, draw::Stream::Traces),
            clock: plan.clock,
            skew: Skew::new(plan),
            needles: Needles::new(plan),
            passed: 0,
            rows: 0,
            spans: Vec::with_capacity(SPANS_MAX),
        }
    }

    /// The next trace, root first.
    pub fn next(&mut self) -> &[Span] {
        let (length, trace_id) = self.needles.fitted_trace_at(self.rows);
        let start = self.clock.after(self.rows) + self.random.random_range(0..MILLISECOND);
        self.rows += length as u64;
        let ahead = self.needles.rows[self.passed..].iter();
        let landmarks = ahead.take_while(|row| **row < self.rows).count();
        self.passed += landmarks;
        let anyone = self.random.random_range(0..USERS);
        let user = if landmarks > 0 { self.needles.user } else { anyone };

        let endpoint = zipf(&mut self.random);
        let root = Span {
            trace_id,
            id: self.random.random::<u64>().max(1),
            parent: 0,
            start,
            duration: self.latency(endpoint),
            user,
            instance: instance_for(trace_id, endpoint),
            operation: Operation::Serve(endpoint),
            failed: self.random.random_bool(FAILURE_SHARE),
            watched: false,
        };
        self.spans.clear();
        self.spans.push(root);
        self.grow(length);

        let watched = user == self.needles.user || self.spans.iter().any(Needles::is_slow_failure);
        for span in &mut self.spans {
            (span.start, span.watched) = (self.skew.apply(span.instance, span.start), watched);
        }
        &self.spans
    }

    /// Gives the server spans queries to run and other services to call.
    fn grow(&mut self, length: usize) {
        let (mut servers, mut server_count) = ([0; SPANS_MAX], 1);
        while self.spans.len() < length {
            let parent = self.spans[servers[self.random.random_range(0..server_count)]];
            let endpoint = zipf(&mut self.random);
            let callee = instance_for(parent.trace_id, endpoint);
            let can_call = self.spans.len() + 2 <= length && callee != parent.instance;
            if can_call && self.random.random_bool(0.5) {
                let latency = self.latency(endpoint);
                let network = self.random.random_range(MILLISECOND / 5..MILLISECOND);
                let call = self.child(&parent, Operation::Call(endpoint), latency + network);
                let served = self.child(&call, Operation::Serve(endpoint), latency);
                (servers[server_count], server_count) = (self.spans.len() + 1, server_count + 1);
                self.spans.extend([call, Span { instance: callee, failed: call.failed, ..served }]);
            } else {
                let statement = Operation::Query(self.random.random_range(0..STATEMENTS));
                let duration = log_normal(&mut self.random, 2.0 * MILLISECOND as f64, 1.0);
                let query = self.child(&parent, statement, duration as Nanos);
                self.spans.push(query);
            }
        }
    }

    fn latency(&mut self, endpoint: u8) -> Nanos {
        let endpoint = &ENDPOINTS[usize::from(endpoint)];
        log_normal(&mut self.random, endpoint.median as f64, endpoint.sigma) as Nanos
    }

    /// A span inside its parent, shortened if it would not fit.
    fn child(&mut self, parent: &Span, operation: Operation, duration: Nanos) -> Span {
        let duration = duration.min(parent.duration - parent.duration / 16);
        let slack = (parent.duration - duration).max(1);
        Span {
            id: self.random.random::<u64>().max(1),
            parent: parent.id,
            start: parent.start + self.random.random_range(1..=slack),
            duration,
            operation,
            failed: self.random.random_bool(FAILURE_SHARE),
            ..*parent
        }
    }
}

/// The instance that serves an endpoint in a trace. A trace meets one instance of each service.
fn instance_for(trace_id: u128, endpoint: u8) -> Instance {
    let service = ENDPOINTS[usize::from(endpoint)].service;
    Instance::new(service, usize::from((trace_id >> (4 * service)) as u16) % REPLICAS)
}
