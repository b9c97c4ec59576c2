//! An expression that is known to be supported, and whose operands have the right types.

use std::collections::BTreeSet;

use super::function_names::{Function, WindowFunction};
use super::series::{Grid, History, Millis};
use crate::query::languages::{Labels, METRIC_NAME, Matcher, Operator};
use crate::query::series::statistics::Fold;
use crate::query::{Queries, Result};

/// A whole query.
pub enum PromQuery {
    Text(String),
    Range(Range),
    Value(Expr),
}

/// A scalar or an instant vector.
pub enum Expr {
    Number(f64),
    Selector(Selector),
    /// A function of a range, and of a scalar for some.
    Window(WindowFunction, Range, Option<Box<Expr>>),
    Call(Function, Vec<Expr>),
    Binary(Box<Binary>),
    Aggregation(Box<Aggregation>),
}

/// Counts bytes against the query's memory, and checks its deadline.
pub type Spend<'a> = &'a dyn Fn(usize) -> Result<()>;

/// Delta series that come from something other than metrics.
pub trait Counter: Sync {
    /// The amount added in each period that ends at one of the grid's times.
    fn histories(&self, queries: &Queries, ends: Grid, spend: Spend) -> Result<Vec<History>>;

    /// Allows the counter to sum the series that agree on these labels.
    fn sum_by(&mut self, names: &[String]);
}

pub struct Selector {
    pub matchers: Vec<Matcher>,
    pub shift: Shift,
}

pub struct Range {
    pub source: RangeSource,
    pub length: Millis,
    pub shift: Shift,
}

pub enum RangeSource {
    Selector(Vec<Matcher>),
    Subquery { inner: Box<Expr>, step: Millis },
    Counter(Box<dyn Counter>),
}

/// A selector's `@` and `offset` modifiers.
#[derive(Clone, Copy, Default)]
pub struct Shift {
    pub at: Option<At>,
    pub offset: Millis,
}

#[derive(Clone, Copy)]
pub enum At {
    Start,
    End,
    Time(Millis),
}

pub struct Binary {
    pub operator: Operator,
    pub left: Expr,
    pub right: Expr,
    /// Whether a comparison gives 0 or 1, and filters nothing.
    pub gives_bool: bool,
    /// The labels that series must agree on to match.
    pub on: Grouping,
    /// The side on which several series may match one, and the labels that they take from it.
    pub many: Option<(Side, Vec<String>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Left,
    Right,
}

pub struct Aggregation {
    pub reducer: Reducer,
    pub grouping: Grouping,
    pub operand: Expr,
}

pub enum Reducer {
    Fold(Fold),
    Quantile(Expr),
    Top(Expr),
    Bottom(Expr),
    CountValues(String),
}

pub enum Grouping {
    By(Vec<String>),
    /// All labels but these and the metric's name.
    Without(Vec<String>),
}

impl PromQuery {
    fn walk<'a>(&'a self, see: &mut dyn FnMut(Node<'a>)) {
        match self {
            Self::Text(_) => {}
            Self::Range(range) => range.walk(see),
            Self::Value(expr) => expr.walk(see),
        }
    }

    /// The matchers of each selector.
    pub fn selectors(&self) -> Vec<Vec<Matcher>> {
        let mut all = Vec::new();
        self.walk(&mut |node| {
            if let Node::Selector(matchers) = node {
                all.push(matchers.to_vec());
            }
        });
        all
    }

    /// The labels that the query selects, groups or matches by, or reads in a function.
    pub fn label_names(&self) -> Vec<String> {
        let mut all = BTreeSet::new();
        self.walk(&mut |node| match node {
            Node::Selector(matchers) => all.extend(matchers.iter().map(|it| it.name.clone())),
            Node::Labels(names) => all.extend(names.iter().cloned()),
        });
        all.into_iter().collect()
    }
}

/// A part of a query that names labels.
enum Node<'a> {
    Selector(&'a [Matcher]),
    Labels(&'a [String]),
}

impl Range {
    fn walk<'a>(&'a self, see: &mut dyn FnMut(Node<'a>)) {
        match &self.source {
            RangeSource::Selector(matchers) => see(Node::Selector(matchers)),
            RangeSource::Subquery { inner, .. } => inner.walk(see),
            RangeSource::Counter(_) => {}
        }
    }
}

impl Expr {
    fn walk<'a>(&'a self, see: &mut dyn FnMut(Node<'a>)) {
        match self {
            Self::Number(_) => {}
            Self::Selector(selector) => see(Node::Selector(&selector.matchers)),
            Self::Window(_, range, _) => range.walk(see),
            Self::Call(function, arguments) => {
                see(Node::Labels(function.labels_read()));
                arguments.iter().for_each(|argument| argument.walk(see));
            }
            Self::Binary(binary) => {
                see(Node::Labels(binary.on.kept()));
                see(Node::Labels(binary.many.as_ref().map_or(&[], |(_, taken)| taken)));
                [&binary.left, &binary.right].into_iter().for_each(|side| side.walk(see));
            }
            Self::Aggregation(aggregation) => {
                see(Node::Labels(aggregation.grouping.kept()));
                aggregation.operand.walk(see);
            }
        }
    }

    /// Whether each series of the result comes from one stored series of one metric. No two can then
    /// have the same labels, so each may be passed on as soon as it has been read.
    pub fn is_streamed(&self) -> bool {
        let is_named = |all: &[Matcher]| {
            all.iter().any(|it| it.name == METRIC_NAME && it.required().is_some())
        };
        match self {
            Self::Selector(Selector { matchers, .. })
            | Self::Window(_, Range { source: RangeSource::Selector(matchers), .. }, _) => {
                is_named(matchers)
            }
            Self::Binary(binary) => {
                binary.with_scalar().is_some_and(|(vector, ..)| vector.is_streamed())
            }
            _ => false,
        }
    }

    pub fn is_scalar(&self) -> bool {
        match self {
            Self::Number(_) | Self::Call(Function::Time | Function::Scalar, _) => true,
            Self::Binary(binary) => binary.left.is_scalar() && binary.right.is_scalar(),
            _ => false,
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Number(number) => Self::Number(-number),
            other => {
                Self::Binary(Box::new(Binary::new(Operator::Multiply, other, Self::Number(-1.0))))
            }
        }
    }
}

impl Binary {
    pub fn new(operator: Operator, left: Expr, right: Expr) -> Self {
        let on = Grouping::Without(Vec::new());
        Self { operator, left, right, gives_bool: false, on, many: None }
    }

    /// If one operand is a scalar: the other one, that scalar, and the other's side.
    pub fn with_scalar(&self) -> Option<(&Expr, &Expr, Side)> {
        let sides = [(&self.left, &self.right, Side::Left), (&self.right, &self.left, Side::Right)];
        sides.into_iter().find(|(_, scalar, _)| scalar.is_scalar())
    }
}

impl Grouping {
    /// The labels that are kept by name.
    fn kept(&self) -> &[String] {
        if let Self::By(names) = self { names } else { &[] }
    }

    pub fn keeps(&self, name: &str) -> bool {
        match self {
            Self::By(names) => names.iter().any(|kept| kept == name),
            Self::Without(names) => name != METRIC_NAME && names.iter().all(|left| left != name),
        }
    }

    pub fn key(&self, labels: &Labels) -> Labels {
        labels.only(|name| self.keeps(name))
    }
}
