//! Reads a TraceQL query that is one filter on spans, alone or with a function of metrics.

use super::metrics::{Function, MetricQuery};
use super::names::{field_named, keywords};
use crate::model::rules::requests::HTTP_STATUS;
use crate::model::{Comparison, Field, Filter, Level, Relation, Signal, Value};
use crate::query::languages::{
    Operator, Token, Tokens, duration, malformed, too_many, unsupported, whole_match,
};
use crate::query::{QueryError, Result};

struct Parser<'a>(Tokens<'a>);

/// The most quantiles in a query, and the most fields that it groups by.
const LIST_MAX: usize = 16;

fn parse_filter(query: &str) -> Result<(Filter, Parser<'_>)> {
    let is_of_name = |letter: char| ".:-".contains(letter) || letter.is_alphanumeric();
    let mut parser = Parser(Tokens::of(query, is_of_name)?);
    if parser.0.eat("(") {
        return Err(unsupported("a bracket around a set of spans"));
    }
    parser.0.expect("{")?;
    Ok((if parser.0.eat("}") { Filter::ANYTHING } else { parser.closed("}")? }, parser))
}

pub fn parse_metrics(query: &str) -> Result<MetricQuery> {
    let (filter, mut parser) = parse_filter(query)?;
    parser.0.expect("|")?;
    let (function, mut by) = (parser.function()?, Vec::new());
    if parser.0.eat("by") {
        parser.0.expect("(")?;
        by = parser.list(Parser::named_field)?;
    }
    parser.0.finish()?;
    let compared = filter.leaves().into_iter().filter_map(|leaf| match leaf {
        Filter::Compare(field, _) => Some(field),
        _ => None,
    });
    if compared
        .chain(by.iter().map(|(_, field)| field))
        .any(|it| it.level(Signal::Traces) == Level::Trace)
    {
        return Err(unsupported("a field of the whole trace in a query of metrics"));
    }
    Ok(MetricQuery { filter, function, by })
}

pub fn parse(query: &str) -> Result<Filter> {
    let (filter, mut parser) = parse_filter(query)?;
    let tokens = &mut parser.0;
    // Grafana adds this hint, which asks for what a search here gives anyway.
    if tokens.eat("with") && !["(", "most_recent", "=", "true", ")"].iter().all(|it| tokens.eat(it))
    {
        return Err(unsupported("a hint other than most_recent=true"));
    }
    match (tokens.peek(), tokens.ahead(1)) {
        (Token::End, _) => Ok(filter),
        (Token::Sign("|"), stage) => Err(unsupported(format!("the pipeline stage {stage}"))),
        (sign @ Token::Sign(_), _) => Err(unsupported(format!("{sign} between sets of spans"))),
        _ => Err(tokens.expected("the end")),
    }
}

impl Parser<'_> {
    fn function(&mut self) -> Result<Function> {
        let name = self.0.word("a function such as rate()")?;
        self.0.expect("(")?;
        let function = match name {
            "rate" => Function::Rate,
            "count_over_time" => Function::Count,
            "quantile_over_time" if self.named_field()?.1 == Field::Duration => {
                self.0.expect(",")?;
                return self.list(Self::share).map(Function::Quantiles);
            }
            "quantile_over_time" => {
                return Err(unsupported("a quantile of anything but the duration"));
            }
            _ => return Err(unsupported(format!("the function `{name:.60}`"))),
        };
        self.0.expect(")").map(|()| function)
    }

    fn share(&mut self) -> Result<f64> {
        let (Token::Number(text) | Token::Word(text)) = *self.0.peek() else {
            return Err(self.0.expected("a quantile"));
        };
        let share = text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
        let share = share.ok_or_else(|| self.0.expected("a quantile from 0 to 1"))?;
        self.0.take();
        Ok(share)
    }

    /// Parses items with commas between them, and then a closing bracket.
    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.0.eat(",") {
            items.push(item(self)?);
        }
        if items.len() > LIST_MAX {
            return Err(too_many(LIST_MAX, "items in a list"));
        }
        self.0.expect(")").map(|()| items)
    }

    fn closed(&mut self, close: &str) -> Result<Filter> {
        let filter =
            self.joined("||", Filter::Or, |it| it.joined("&&", Filter::And, Self::term))?;
        match self.0.peek() {
            sign @ Token::Sign("+" | "-" | "*" | "/" | "%" | "^") => Err(arithmetic(sign)),
            _ => self.0.expect(close).map(|()| filter),
        }
    }

    fn joined(
        &mut self,
        sign: &str,
        join: fn(Vec<Filter>) -> Filter,
        part: fn(&mut Self) -> Result<Filter>,
    ) -> Result<Filter> {
        let mut all = vec![part(self)?];
        while self.0.eat(sign) {
            all.push(part(self)?);
        }
        Ok(if all.len() == 1 { all.remove(0) } else { join(all) })
    }

    fn term(&mut self) -> Result<Filter> {
        match self.0.take_any(&["(", "!", "true", "false"]) {
            Some("(") => return self.closed(")"),
            Some("!") => return Ok(self.term()?.negated()),
            Some("true") => return Ok(Filter::ANYTHING),
            Some(_) => return Ok(Filter::NOTHING),
            None => {}
        }
        let (_, field) = self.named_field()?;
        let Some(sign) = self.0.take_any(&["=", "!=", ">", ">=", "<", "<=", "=~", "!~"]) else {
            return match field {
                Field::Attribute(..) | Field::Service => Ok(Filter::is(field)),
                _ => Err(self.0.expected("a comparison")),
            };
        };
        if ["=", "!="].contains(&sign) && self.0.eat("nil") {
            let exists = Filter::Compare(field, Comparison::Exists);
            return Ok(if sign == "=" { exists.negated() } else { exists });
        }
        let operator = Operator::named(if sign == "=" { "==" } else { sign });
        let Some(relation) = operator.and_then(Operator::relation) else {
            let (test, negated) = (whole_match(&self.0.text()?)?, sign == "!~");
            let matching =
                negated.then(|| Comparison::String { test: test.clone(), negated: false });
            return Ok(compare(field, Comparison::String { test, negated }, matching));
        };
        let operand = self.operand(&field, sign)?;
        let implied = implied(&field, &operand).filter(|_| relation == Relation::Equal);
        let equal =
            (relation == Relation::NotEqual).then(|| comparison(&field, Relation::Equal, &operand));
        let comparison = comparison(&field, relation, &operand);
        Ok(Filter::ANYTHING.and(implied).and(compare(field, comparison, equal)))
    }

    fn named_field(&mut self) -> Result<(String, Field)> {
        if matches!(self.0.peek(), Token::Number(_) | Token::Text(_)) {
            return Err(unsupported("a value on the left of a comparison"));
        }
        let mut name = self.0.word("a field such as span.http.route")?.to_owned();
        if name.ends_with('.') && matches!(self.0.peek(), Token::Text(_)) {
            name += &self.0.text()?;
        }
        field_named(&name).map(|field| (name.clone(), field)).ok_or_else(|| {
            let is_tempos =
                ["nestedSet", "parent", "span:childCount"].iter().any(|it| name.starts_with(it));
            match is_tempos {
                true => unsupported(format!("the field `{name:.60}`")),
                false => malformed(format!(
                    "`{name:.60}` is no field; an attribute starts with `span.`, `resource.` or `.`"
                )),
            }
        })
    }

    fn operand(&mut self, field: &Field, sign: &str) -> Result<Value> {
        use Field::*;
        if let Some(words) = keywords(field) {
            let word = self.0.take_any(words).filter(|_| ["=", "!="].contains(&sign));
            let expected = || {
                malformed(format!("expected = or != and, unquoted, one of {}", words.join(", ")))
            };
            return word.map(|word| Value::Text(word.into())).ok_or_else(expected);
        }
        let minus = if self.0.eat("-") { "-" } else { "" };
        let value = match (self.0.peek(), minus) {
            (Token::Number(text), _) => number(&format!("{minus}{text}")),
            (Token::Text(text), "") => Some(Value::Text(text.clone())),
            (Token::Word(word), "") if field_named(word).is_some() => {
                return Err(unsupported("a comparison of two fields"));
            }
            (Token::Word(word), "") => word.parse().ok().map(Value::Bool),
            (sign @ Token::Sign("("), _) => return Err(arithmetic(sign)),
            _ => None,
        };
        let value = match (field, value) {
            (Attribute(..) | Service, value) => value,
            (Duration | TraceDuration | EventTime, value) => {
                value.filter(|value| matches!(value, Value::Int(_) | Value::Double(_)))
            }
            (TraceId | LinkTraceId, Some(Value::Text(id))) => Some(padded(&id, 32)),
            (SpanId | ParentId | LinkSpanId, Some(Value::Text(id))) => Some(padded(&id, 16)),
            (_, value) => value.filter(|value| matches!(value, Value::Text(_))),
        };
        let value = value.ok_or_else(|| self.0.expected("a value of the field's type"))?;
        self.0.take();
        Ok(value)
    }
}

/// Compares by type, but for an HTTP status code, which some senders give as text.
fn comparison(field: &Field, relation: Relation, operand: &Value) -> Comparison {
    let is_status =
        matches!(field, Field::Attribute(_, key) if key.names().any(|it| it == HTTP_STATUS));
    let untyped = (is_status && matches!(operand, Value::Int(_) | Value::Double(_)))
        .then(|| Comparison::untyped(relation, &operand.to_text()));
    untyped.flatten().unwrap_or_else(|| Comparison::Typed(relation, operand.clone()))
}

/// Builds a comparison. An attribute may have several values, of which none may pass `opposite`.
fn compare(field: Field, comparison: Comparison, opposite: Option<Comparison>) -> Filter {
    let opposite = opposite.filter(|_| matches!(field, Field::Attribute(..)));
    let none = opposite.map(|opposite| Filter::Compare(field.clone(), opposite).negated());
    Filter::Compare(field, comparison).and(none)
}

/// A filter that the index supports, and that holds wherever `field` equals `operand`.
fn implied(field: &Field, operand: &Value) -> Option<Filter> {
    match (field, operand) {
        (Field::SpanStatus, Value::Text(word)) if word == "error" => {
            Some(Filter::is(Field::IsError))
        }
        (Field::TraceId, Value::Text(id)) => Some(Filter::trace_ids(&[id.parse().ok()?])),
        _ => None,
    }
}

fn number(text: &str) -> Option<Value> {
    let int = text
        .parse()
        .ok()
        .or_else(|| text.strip_prefix('-').map_or(duration(text), |it| Some(-duration(it)?)))
        .map(Value::Int);
    int.or_else(|| text.parse().ok().map(Value::Double))
}

fn padded(id: &str, digits: usize) -> Value {
    Value::Text(format!("{:0>digits$}", id.to_ascii_lowercase()))
}

fn arithmetic(sign: &Token) -> QueryError {
    unsupported(format!("arithmetic, as with {sign},"))
}
