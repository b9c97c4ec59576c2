//! The questions that `explore` draws about spans.

use rand::Rng;

use super::{Shape, Spans, response_size, status};
use crate::profile::Plan;
use crate::profile::fleet::explore::Tallies;
use crate::profile::fleet::explore::ask::Output::{Chart, List, Table};
use crate::profile::fleet::explore::ask::{Ask, Key, Measure, Place, Row, Test, Value};
use crate::profile::fleet::explore::draw::{Draw, OfInstance};
use crate::profile::fleet::system::{ENDPOINTS, Instance};
use crate::profile::fleet::traces::{Operation, Span};
use crate::time::{MILLISECOND, Nanos};

impl Row for Span {
    const IS_SPAN: bool = true;

    fn time(&self) -> Nanos {
        self.start
    }

    fn listed(&self) -> u128 {
        self.trace_id
    }

    fn is_failure(&self) -> bool {
        self.failed
    }

    fn duration(&self) -> Nanos {
        self.duration
    }
}

impl OfInstance for Span {
    fn instance(&self) -> Instance {
        self.instance
    }
}

const fn key(name: &'static str, value: fn(&Span) -> Option<Value>) -> Key<Span> {
    Key { name, place: Place::Record, value }
}

fn served(span: &Span) -> Option<usize> {
    if let Operation::Serve(endpoint) = span.operation { Some(endpoint.into()) } else { None }
}

const NAME: Key<Span> = Key {
    place: Place::Intrinsic,
    ..key("name", |span| Some(Value::Text(&Shape::of(span.operation).name)))
};
const ROUTE: Key<Span> =
    key("http.route", |span| Some(Value::Text(&ENDPOINTS[served(span)?].route)));
const STATUS: Key<Span> =
    key("http.response.status_code", |span| Some(Value::Number("", status(span)? as u64)));
const USER: Key<Span> = key("user.id", |span| Some(Value::Number("user-", span.user.into())));
const CLIENT: Key<Span> =
    key("client.address", |span| served(span).map(|_| Value::Address(span.id as u16)));
const THREAD: Key<Span> =
    key("thread.name", |span| served(span).map(|_| Value::Number("http-worker-", span.id >> 59)));
const SIZE: Key<Span> = key("http.response.body.size", |span| {
    matches!(span.operation, Operation::Call(_)).then(|| Value::Number("", response_size(span)))
});
const ROWS: Key<Span> = key("db.response.returned_rows", |span| {
    matches!(span.operation, Operation::Query(_))
        .then(|| Value::Number("", response_size(span) >> 9))
});

pub fn tallies(plan: &Plan) -> Tallies<Span> {
    let mut draw = Draw::new(plan, Spans::new(plan));
    Tallies::new(plan, || questions(&mut draw))
}

fn questions(draw: &mut Draw<Span>) -> Vec<Ask<Span>> {
    let (huge, many) =
        (draw.random.random_range(65_400..65_530), draw.random.random_range(60..120));
    let slow = draw.random.random_range(500..3000) * MILLISECOND;
    let (places, coarse) = ([Span::HOST, Span::POD, Span::VERSION], [Span::HOST, Span::ZONE]);
    vec![
        List.of([Test::AtLeast(SIZE, huge)]),
        List.of([draw.either(USER)]),
        List.of([draw.equal(&[USER])]),
        List.of([draw.equal(&[CLIENT]), Test::Failed]),
        List.of([Test::Slow(slow), draw.equal(&places)]),
        List.of([Test::AtLeast(STATUS, 500), draw.equal(&[ROUTE]), draw.not_equal(&[Span::ZONE])]),
        List.of([Test::AtLeast(ROWS, many), Test::Failed, draw.equal(&[Span::POD])]),
        Table.of([draw.equal(&places)]).by([NAME]).measuring(Measure::P95),
        Table.of([Test::AtLeast(STATUS, 500), Test::Has(ROUTE)]).by([ROUTE]),
        Table.of([Test::Has(STATUS)]).by([draw.pick(&places), STATUS]),
        Table.of([draw.equal(&[Span::SERVICE]), Test::Has(THREAD)]).by([THREAD]),
        Table.of([draw.equal(&[Span::POD]), Test::Failed]).by([USER]),
        Table.of([Test::Has(SIZE)]).by([Span::SERVICE]).measuring(Measure::Mean(SIZE)),
        Chart.of([draw.equal(&[Span::ZONE]), Test::Has(ROUTE)]).by([Span::SERVICE]),
        Chart.of([draw.equal(&[ROUTE])]).by([draw.pick(&coarse)]).measuring(Measure::P95),
        Chart.of([Test::Failed, draw.not_equal(&[Span::SERVICE])]).by([draw.pick(&coarse)]),
        Chart.of([draw.equal(&[Span::SERVICE]), Test::Has(STATUS)]).by([STATUS]),
        Chart.of([Test::Slow(slow / 4 / MILLISECOND * MILLISECOND)]).by([Span::ZONE]),
        Chart.of([Test::AtLeast(ROWS, many)]).measuring(Measure::P95),
        Chart.of([draw.either(Span::HOST), draw.equal(&[THREAD])]),
    ]
}
