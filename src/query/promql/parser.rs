//! Reads PromQL with `promql-parser`, and refuses what cannot be evaluated.

use std::time::{Duration, UNIX_EPOCH};

use promql_parser::label::MatchOp;
use promql_parser::parser::{
    self as ast, AtModifier, LabelModifier, Offset, VectorMatchCardinality,
};

use super::expression::*;
use super::function_names::{Function, WindowFunction};
use super::series::Millis;
use crate::model::TextTest;
use crate::query::Result;
use crate::query::languages::{
    Labels, METRIC_NAME, Matcher, Operator, PATTERNS_MAX, Token, Tokens, duration, malformed,
    too_many, unsupported, whole_match,
};
use crate::query::series::statistics::Fold;

const SUBQUERY_STEP: Millis = 60_000;
/// The greatest duration or time: about what nanoseconds can count.
const SECONDS_MAX: f64 = 9.2e9;

/// The query's regular expressions. The library sees only their numbers, as it would compile them
/// with no bound on their size, and not quite as Prometheus reads them.
struct Parser(Vec<TextTest>);

pub fn parse(query: &str) -> Result<PromQuery> {
    let tokens = Tokens::of(query, |_| false)?;
    check_times(&tokens)?;
    let (parser, query) = Parser::prepare(query, &tokens)?;
    let tree = ast::parse(&query).map_err(|cause| explain(&tokens, &cause))?;
    Ok(match unwrapped(&tree) {
        ast::Expr::StringLiteral(text) => PromQuery::Text(text.val.clone()),
        range @ (ast::Expr::MatrixSelector(_) | ast::Expr::Subquery(_)) => {
            PromQuery::Range(parser.range(range)?)
        }
        value => PromQuery::Value(parser.value(value)?),
    })
}

/// Parses series selectors, each of which may have only matchers.
pub fn selectors(texts: &[String]) -> Result<Vec<Vec<Matcher>>> {
    let mut patterns = 0;
    let selector = |text: &String| match parse(text)? {
        PromQuery::Value(Expr::Selector(Selector {
            matchers,
            shift: Shift { at: None, offset: 0 },
        })) => {
            patterns +=
                matchers.iter().filter(|it| matches!(it.test, TextTest::Pattern(_))).count();
            if patterns > PATTERNS_MAX {
                Err(too_many(PATTERNS_MAX, "regular expressions"))
            } else {
                Ok(matchers)
            }
        }
        _ => Err(malformed("expected a selector, such as up{job=\"api\"}")),
    };
    texts.iter().map(selector).collect()
}

/// Refuses a number too large for a duration or a time, on which the library would panic.
fn check_times(tokens: &Tokens) -> Result<()> {
    let (mut in_brackets, mut after_modifier) = (false, false);
    for (token, _) in &tokens.all {
        if let Token::Number(text) | Token::Word(text) = token
            && (in_brackets || after_modifier)
            && is_too_large(&text.replace('_', ""))
        {
            return Err(malformed(format!("{token} is out of range for a time")));
        }
        match token {
            Token::Sign(sign @ ("[" | "]")) => in_brackets = *sign == "[",
            Token::Sign("+" | "-") => {}
            _ => after_modifier = *token == Token::Sign("@") || is_offset(token),
        }
    }
    Ok(())
}

fn is_offset(token: &Token) -> bool {
    matches!(token, Token::Word(word) if word.eq_ignore_ascii_case("offset"))
}

fn is_too_large(text: &str) -> bool {
    let hex = text.to_ascii_lowercase().strip_prefix("0x").map(|it| u32::from_str_radix(it, 16));
    let zeroed = text.replace(|letter: char| letter.is_ascii_digit(), "0");
    match (hex, text.parse::<f64>()) {
        (Some(hex), _) => hex.is_err(),
        (_, Ok(seconds)) => seconds.is_nan() || seconds > SECONDS_MAX,
        _ => duration(&zeroed).is_some() && duration(text).is_none(),
    }
}

/// Explains a parse error. The library seldom gives a place or cause, and lacks the newest syntax.
fn explain(tokens: &Tokens, cause: &str) -> crate::query::QueryError {
    let mut in_brackets = false;
    for pair in tokens.all.windows(2) {
        match (&pair[0].0, &pair[1].0) {
            (_, Token::Word(word @ ("anchored" | "smoothed"))) => {
                return unsupported(format!("the modifier `{word}`"));
            }
            (Token::Word("offset"), Token::Sign("(")) => {
                return unsupported("arithmetic on durations");
            }
            (_, Token::Sign(sign @ ("[" | "]"))) => in_brackets = *sign == "[",
            (_, Token::Sign("+" | "-" | "*" | "/" | "%" | "^" | "(")) if in_brackets => {
                return unsupported("arithmetic on durations");
            }
            (Token::Sign(sign @ ("<" | ">")), Token::Sign("/")) => {
                return unsupported(format!("the operator `{sign}/`, which trims histograms,"));
            }
            (Token::Sign("$"), _) => return malformed("it has a variable that was not replaced"),
            _ => {}
        }
    }
    malformed(format!("{cause:.300}"))
}

impl Parser {
    /// Rewrites the query from its tokens for the library, which could otherwise find in a comment
    /// or a string what no check has seen.
    fn prepare(query: &str, tokens: &Tokens) -> Result<(Self, String)> {
        let (mut tests, mut rewritten, mut done) = (Vec::new(), String::new(), 0);
        let befores = [&Token::End].into_iter().chain(tokens.all.iter().map(|(token, _)| token));
        for (before, (token, place)) in befores.zip(&tokens.all) {
            rewritten.extend((place.start > done).then_some(' '));
            done = place.end;
            rewritten += &match (before, token) {
                (Token::Sign("=~" | "!~"), Token::Text(pattern)) => {
                    let test = whole_match(pattern)?;
                    // The library refuses a selector whose matchers all accept the empty value.
                    let or_empty = if test.passes("") { "|" } else { "" };
                    tests.push(test);
                    format!("\"{}{or_empty}\"", tests.len() - 1)
                }
                (_, Token::Text(text)) => serde_json::Value::from(&**text).to_string(),
                // The library refuses an offset of zero that has a unit.
                (_, Token::Number(text)) if is_offset(before) && duration(text) == Some(0) => {
                    "0".into()
                }
                (_, Token::Number(text)) => text.replace('_', ""),
                _ => query[place.clone()].into(),
            };
        }
        Ok((Self(tests), rewritten))
    }

    fn value(&self, tree: &ast::Expr) -> Result<Expr> {
        Ok(match unwrapped(tree) {
            ast::Expr::NumberLiteral(number) => Expr::Number(number.val),
            ast::Expr::Unary(unary) => self.value(&unary.expr)?.negated(),
            ast::Expr::VectorSelector(selector) => Expr::Selector(Selector {
                matchers: self.matchers(selector)?,
                shift: shift(&selector.at, &selector.offset),
            }),
            ast::Expr::Binary(binary) => Expr::Binary(self.binary(binary)?),
            ast::Expr::Aggregate(aggregate) => Expr::Aggregation(self.aggregation(aggregate)?),
            ast::Expr::Call(call) => self.call(call)?,
            other => {
                let kind = other.value_type();
                return Err(malformed(format!(
                    "expected a scalar or an instant vector, not a {kind}"
                )));
            }
        })
    }

    fn matchers(&self, selector: &ast::VectorSelector) -> Result<Vec<Matcher>> {
        if !selector.matchers.or_matchers.is_empty() {
            return Err(unsupported("`or` within a selector"));
        }
        let named = selector.name.iter().map(|name| Matcher::new(METRIC_NAME, "=", name.clone()));
        let others = selector.matchers.matchers.iter().map(|matcher| {
            let test = match matcher.op {
                MatchOp::Equal | MatchOp::NotEqual => TextTest::Equal(matcher.value.clone()),
                MatchOp::Re(_) | MatchOp::NotRe(_) => {
                    let number = matcher.value.trim_end_matches('|').parse::<usize>().ok();
                    let test = number.and_then(|number| self.0.get(number)).cloned();
                    test.ok_or_else(|| malformed("a regular expression cannot be read"))?
                }
            };
            let negated = matches!(matcher.op, MatchOp::NotEqual | MatchOp::NotRe(_));
            Ok(Matcher { name: matcher.name.clone(), test, negated })
        });
        named.chain(others).collect()
    }

    fn range(&self, tree: &ast::Expr) -> Result<Range> {
        Ok(match unwrapped(tree) {
            ast::Expr::MatrixSelector(ast::MatrixSelector { vs, range }) => Range {
                source: RangeSource::Selector(self.matchers(vs)?),
                length: millis(*range),
                shift: shift(&vs.at, &vs.offset),
            },
            ast::Expr::Subquery(subquery) => Range {
                source: RangeSource::Subquery {
                    inner: Box::new(self.value(&subquery.expr)?),
                    step: subquery.step.map_or(SUBQUERY_STEP, millis).max(1),
                },
                length: millis(subquery.range),
                shift: shift(&subquery.at, &subquery.offset),
            },
            _ => return Err(malformed("expected a range, such as up[5m]")),
        })
    }

    fn binary(&self, tree: &ast::BinaryExpr) -> Result<Box<Binary>> {
        let sign = tree.op.to_string();
        let operator = Operator::named(&sign).ok_or_else(|| unsupported(format!("`{sign}`")))?;
        let mut binary =
            Box::new(Binary::new(operator, self.value(&tree.lhs)?, self.value(&tree.rhs)?));
        if let Some(modifier) = &tree.modifier {
            if modifier.fill_values.lhs.or(modifier.fill_values.rhs).is_some() {
                return Err(unsupported("the experimental modifier `fill`"));
            }
            binary.gives_bool = modifier.return_bool;
            binary.on = modifier.matching.as_ref().map_or(Grouping::Without(Vec::new()), grouping);
            binary.many = match &modifier.card {
                VectorMatchCardinality::ManyToOne(taken) => {
                    Some((Side::Left, taken.labels.clone()))
                }
                VectorMatchCardinality::OneToMany(taken) => {
                    Some((Side::Right, taken.labels.clone()))
                }
                _ => None,
            };
        }
        Ok(binary)
    }

    fn aggregation(&self, tree: &ast::AggregateExpr) -> Result<Box<Aggregation>> {
        let name = tree.op.to_string();
        let reducer = match (name.as_str(), &tree.param, Fold::named(&name)) {
            (.., Some(fold)) => Reducer::Fold(fold),
            ("quantile", Some(parameter), _) => Reducer::Quantile(self.value(parameter)?),
            ("topk", Some(parameter), _) => Reducer::Top(self.value(parameter)?),
            ("bottomk", Some(parameter), _) => Reducer::Bottom(self.value(parameter)?),
            ("count_values", Some(parameter), _) => match text(parameter) {
                Some("") | None => return Err(malformed("count_values needs a label's name")),
                Some(label) => Reducer::CountValues(label.into()),
            },
            _ => return Err(unsupported(format!("the experimental aggregation `{name}`"))),
        };
        let grouping = tree.modifier.as_ref().map_or(Grouping::By(Vec::new()), grouping);
        Ok(Box::new(Aggregation { reducer, grouping, operand: self.value(&tree.expr)? }))
    }

    fn call(&self, call: &ast::Call) -> Result<Expr> {
        let (name, mut range, mut values, mut texts) =
            (call.func.name, None, Vec::new(), Vec::new());
        if call.func.experimental {
            return Err(unsupported(format!("the experimental function `{name}`")));
        }
        for argument in &call.args.args {
            match (text(argument), argument.value_type()) {
                (Some(text), _) => texts.push(text),
                (_, ast::value::ValueType::Matrix) => range = Some(self.range(argument)?),
                _ => values.push(self.value(argument)?),
            }
        }
        let unknown = || unsupported(format!("the function `{name}`"));
        Ok(match (name, range) {
            ("pi", _) => Expr::Number(std::f64::consts::PI),
            ("absent", _) => {
                let labels = match values.first() {
                    Some(Expr::Selector(selector)) => implied_labels(&selector.matchers),
                    _ => Labels::default(),
                };
                Expr::Call(Function::Absent(labels), values)
            }
            ("absent_over_time", Some(range)) => {
                let labels = match &range.source {
                    RangeSource::Selector(matchers) => implied_labels(matchers),
                    _ => Labels::default(),
                };
                let present = Expr::Window(WindowFunction::Last, range, None);
                Expr::Call(Function::Absent(labels), vec![present])
            }
            (_, Some(range)) => {
                let function = WindowFunction::named(name).ok_or_else(unknown)?;
                Expr::Window(function, range, values.pop().map(Box::new))
            }
            (_, None) => Expr::Call(Function::named(name, &texts)?.ok_or_else(unknown)?, values),
        })
    }
}

fn unwrapped(mut tree: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Paren(inner) = tree {
        tree = &inner.expr;
    }
    tree
}

fn text(tree: &ast::Expr) -> Option<&str> {
    if let ast::Expr::StringLiteral(text) = unwrapped(tree) { Some(&text.val) } else { None }
}

fn millis(duration: Duration) -> Millis {
    (duration.as_secs_f64().min(SECONDS_MAX) * 1e3).round() as Millis
}

fn shift(at: &Option<AtModifier>, offset: &Option<Offset>) -> Shift {
    let at = at.as_ref().map(|at| match at {
        AtModifier::Start => At::Start,
        AtModifier::End => At::End,
        AtModifier::At(time) => At::Time(
            time.duration_since(UNIX_EPOCH)
                .map_or_else(|before| -millis(before.duration()), millis),
        ),
    });
    let offset = match offset {
        Some(Offset::Pos(offset)) => millis(*offset),
        Some(Offset::Neg(offset)) => -millis(*offset),
        None => 0,
    };
    Shift { at, offset }
}

fn grouping(modifier: &LabelModifier) -> Grouping {
    match modifier {
        LabelModifier::Include(names) => Grouping::By(names.labels.clone()),
        LabelModifier::Exclude(names) => Grouping::Without(names.labels.clone()),
    }
}

/// The labels that one `=` fixes, and no other matcher names.
fn implied_labels(matchers: &[Matcher]) -> Labels {
    let mut labels = Labels::default();
    for matcher in matchers {
        let is_alone = matchers.iter().filter(|other| other.name == matcher.name).count() == 1;
        if let (TextTest::Equal(value), false, true) = (&matcher.test, matcher.negated, is_alone) {
            labels.set(&matcher.name, value);
        }
    }
    labels.without_name()
}
