//! Questions about metrics, drawn by a seed from a grammar.

use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::super::Point;
use super::super::catalog::{BOUNDS, Behaviour, METRICS, Metric};
use crate::profile::fleet::draw;
use crate::profile::fleet::system::SERVICES;
use crate::time::{DAY, HOUR, MINUTE, Nanos};

/// How many questions of each [`Kind`] a seed draws: one for each of these spans.
const SPANS: [Span; 5] = [
    Span::Graph(Some(HOUR)),
    Span::Graph(Some(DAY)),
    Span::Graph(None),
    Span::Instant(Some(5 * MINUTE)),
    Span::Instant(None),
];

/// The time that a question covers. `None` is all of the history.
#[derive(Clone, Copy)]
pub enum Span {
    Graph(Option<Nanos>),
    Instant(Option<Nanos>),
}

#[derive(Clone, Copy)]
enum Kind {
    Gauge,
    GaugeOverTime,
    Counter,
    Delta,
    Share,
    Quantile,
    ExponentialQuantile,
    OfHistogram,
    Labels,
}

/// What a question computes of each series in a window.
#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    Last,
    Average,
    Max,
    Min,
    Rate,
    Increase,
}

/// What a question makes of its series' values.
#[derive(Clone)]
pub enum Shape {
    /// Nothing: the answer has every series.
    Each,
    Sum,
    Average,
    Max,
    /// The sum of the series that meet a condition, over that of all.
    Share(Condition),
    Quantile(f64),
    /// The share of a histogram's observations up to the bound with this index.
    UnderBound(usize),
    /// The mean of a histogram's observations.
    Mean,
    /// The values of the label that it groups by.
    LabelValues,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Label {
    Service,
    /// One of the metric's own, by its index.
    Own(usize),
}

#[derive(Clone)]
pub struct Condition {
    pub label: Label,
    pub values: Vec<&'static str>,
    pub is_negated: bool,
}

#[derive(Clone)]
pub struct Ask {
    pub metric: usize,
    pub conditions: Vec<Condition>,
    pub function: Function,
    pub shape: Shape,
    pub by: Vec<Label>,
    pub span: Span,
    /// Whether it goes to the dashboard's `metrics/query`, and not to PromQL.
    pub is_chart: bool,
}

impl Label {
    pub fn of(self, point: &Point) -> &'static str {
        match self {
            Self::Service => SERVICES[point.instance.service()],
            Self::Own(index) => point.series().labels[index],
        }
    }

    fn values(self, metric: &Metric) -> Vec<&'static str> {
        match self {
            Self::Service => SERVICES.into(),
            Self::Own(index) => metric.labels[index].1.split(' ').collect(),
        }
    }
}

impl Condition {
    pub fn holds(&self, point: &Point) -> bool {
        self.values.contains(&self.label.of(point)) != self.is_negated
    }

    /// Draws `=`, `!=` or a choice of values, but never one that no series meets.
    fn draw(label: Label, metric: &Metric, random: &mut SmallRng) -> Self {
        let all = label.values(metric);
        let count = if random.random_ratio(1, 3) { all.len().div_ceil(3) } else { 1 };
        let values = all.choose_multiple(random, count).copied().collect();
        Self { label, values, is_negated: random.random_ratio(1, 5) }
    }
}

pub fn draw(seed: u64) -> Vec<Ask> {
    use Kind::*;
    let random = &mut draw::stream(seed, draw::Stream::Questions);
    let kinds = [
        Gauge,
        GaugeOverTime,
        Counter,
        Delta,
        Share,
        Quantile,
        ExponentialQuantile,
        OfHistogram,
        Labels,
    ];
    let pairs = kinds.into_iter().flat_map(|kind| SPANS.map(|span| (kind, span)));
    let mut all = Vec::from_iter(pairs.map(|(kind, span)| draw_one(kind, span, random)));
    for kind in [GaugeOverTime, Counter, Quantile, ExponentialQuantile] {
        all.extend(SPANS[..3].iter().map(|span| as_chart(draw_one(kind, *span, random))));
    }
    all
}

/// The nearest question that `metrics/query` can express.
fn as_chart(mut ask: Ask) -> Ask {
    ask.conditions.iter_mut().for_each(|condition| condition.values.truncate(1));
    let (function, shape) = match (ask.function, ask.shape) {
        (Function::Average, _) => (Function::Average, Shape::Average),
        (Function::Max | Function::Min, _) => (Function::Max, Shape::Max),
        (_, Shape::Quantile(share)) => (Function::Increase, Shape::Quantile(share)),
        _ => (Function::Increase, Shape::Sum),
    };
    Ask { function, shape, is_chart: true, ..ask }
}

fn pick<T: Clone>(choices: &[T], random: &mut SmallRng) -> T {
    choices[random.random_range(0..choices.len())].clone()
}

fn draw_one(kind: Kind, span: Span, random: &mut SmallRng) -> Ask {
    let fits = |metric: &usize| match (kind, METRICS[*metric].kind) {
        (Kind::Gauge | Kind::GaugeOverTime, behaviour) => behaviour.is_gauge(),
        (
            Kind::Counter | Kind::Share | Kind::Labels,
            Behaviour::Counter(_) | Behaviour::Seconds,
        )
        | (Kind::Delta, Behaviour::Delta(_))
        | (Kind::Quantile | Kind::OfHistogram, Behaviour::Histogram)
        | (Kind::ExponentialQuantile, Behaviour::Exponential) => true,
        _ => false,
    };
    let index = pick(&Vec::from_iter((0..METRICS.len()).filter(fits)), random);
    let metric = &METRICS[index];
    // Each label has one part at most: in a share, a condition or the grouping.
    let mut labels = Vec::from_iter((0..metric.labels.len()).map(Label::Own));
    labels.push(Label::Service);
    labels.shuffle(random);

    let quantile = Shape::Quantile(pick(&[0.5, 0.9, 0.95, 0.99], random));
    let shape = match kind {
        Kind::Gauge | Kind::GaugeOverTime => {
            pick(&[Shape::Each, Shape::Sum, Shape::Average, Shape::Max], random)
        }
        Kind::Counter => pick(&[Shape::Each, Shape::Sum, Shape::Sum, Shape::Max], random),
        Kind::Delta => Shape::Sum,
        Kind::Share => Shape::Share(Condition::draw(labels.remove(0), metric, random)),
        Kind::Quantile | Kind::ExponentialQuantile => quantile,
        Kind::OfHistogram => {
            pick(&[Shape::Mean, Shape::UnderBound(random.random_range(3..BOUNDS.len()))], random)
        }
        Kind::Labels => Shape::LabelValues,
    };
    let function = match kind {
        Kind::Gauge => Function::Last,
        Kind::GaugeOverTime => pick(&[Function::Average, Function::Max, Function::Min], random),
        _ => pick(&[Function::Rate, Function::Rate, Function::Increase], random),
    };
    let (mut conditions, mut by) = (Vec::new(), Vec::new());
    for label in labels {
        match (&shape, random.random_range(0..3)) {
            // A panel with a line for each series is of one service.
            (Shape::Each, _) if label == Label::Service => {
                conditions.push(Condition {
                    label,
                    values: vec![pick(&SERVICES, random)],
                    is_negated: false,
                });
            }
            (Shape::LabelValues, _) if by.is_empty() => by.push(label),
            (_, 0) => conditions.push(Condition::draw(label, metric, random)),
            (Shape::Each | Shape::LabelValues, _) | (_, 1) => {}
            _ => by.push(label),
        }
    }
    Ask { metric: index, conditions, function, shape, by, span, is_chart: false }
}
