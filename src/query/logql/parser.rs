//! Reads LogQL. A metric query becomes a PromQL expression that counts lines.

use super::counting::LineCounter;
use super::pipeline::{LabelFilter, LineFilter, Pipeline, Stage, Unit};
use crate::model::TextTest;
use crate::model::text::Needle;
use crate::model::time::MILLISECOND;
use crate::query::Result;
use crate::query::languages::{
    Anchor, Matcher, Operator, Token, Tokens, compile, duration, literal, malformed, too_many,
    unsupported,
};
use crate::query::promql::expression::{self, *};
use crate::query::promql::function_names::{Function, WindowFunction};
use crate::query::promql::series::Millis;
use crate::query::series::statistics::Fold;

/// The most parser stages in a query, as the deadline is not checked within a batch of lines.
const PARSERS_MAX: usize = 4;
const MATCH_SIGNS: [&str; 4] = ["=", "!=", "=~", "!~"];
/// The binary operators by precedence, loosest first.
const PRECEDENCE: [&[&str]; 6] = [
    &["or"],
    &["and", "unless"],
    &["==", "!=", "<", "<=", ">", ">="],
    &["+", "-"],
    &["*", "/", "%"],
    &["^"],
];

pub enum LogQuery {
    Lines(Pipeline),
    Metric(expression::PromQuery),
}

struct Parser<'a>(Tokens<'a>);

pub fn parse(query: &str) -> Result<LogQuery> {
    let mut parser = Parser(Tokens::of(query, |_| false)?);
    let query = match parser.starts_pipeline() {
        true => LogQuery::Lines(parser.pipeline(&mut None)?),
        false => LogQuery::Metric(expression::PromQuery::Value(parser.expression(0)?)),
    };
    parser.0.finish().map(|()| query)
}

impl Parser<'_> {
    fn starts_pipeline(&self) -> bool {
        let mut tokens = (0..).map(|ahead| self.0.ahead(ahead));
        tokens.find(|token| **token != Token::Sign("(")) == Some(&Token::Sign("{"))
    }

    /// Parses a selector and its stages. A range may follow the selector or any stage.
    fn pipeline(&mut self, range: &mut Option<Option<(Millis, Shift)>>) -> Result<Pipeline> {
        let mut pipeline = if self.0.eat("(") {
            let inner = self.pipeline(range)?;
            self.0.expect(")").map(|()| inner)?
        } else {
            self.0.expect("{")?;
            Pipeline { matchers: self.list("}", Self::matcher)?, ..Pipeline::default() }
        };
        let mut stages = pipeline.stages.to_vec();
        loop {
            if let Some(sign) = self.0.take_any(&["|=", "!=", "|~", "!~"]) {
                pipeline.lines.push(self.line_filter(sign)?);
            } else if self.0.take_any(&["|>", "!>"]).is_some() {
                return Err(unsupported("a line filter with a pattern, `|>` or `!>`,"));
            } else if self.0.eat("|") {
                stages.push(self.stage()?);
                if stages.iter().filter(|it| matches!(it, Stage::Json | Stage::Logfmt)).count()
                    > PARSERS_MAX
                {
                    return Err(too_many(PARSERS_MAX, "parsers in a pipeline"));
                }
            } else if matches!(range, Some(None)) && self.0.eat("[") {
                let length = Some(self.millis()?).filter(|length| *length > 0);
                self.0.expect("]")?;
                let offset = match self.0.eat("offset") {
                    true if self.0.eat("-") => -self.millis()?,
                    true => self.millis()?,
                    false => 0,
                };
                let length = length.ok_or_else(|| malformed("a range is at least 1ms"))?;
                *range = Some(Some((length, Shift { at: None, offset })));
            } else {
                return Ok(Pipeline { stages: stages.into(), ..pipeline });
            }
        }
    }

    /// Parses items separated by commas, and then `close`.
    fn list<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.0.eat(close) {
            items.push(item(self)?);
            if !self.0.eat(",") {
                return self.0.expect(close).map(|()| items);
            }
        }
        Ok(items)
    }

    /// Parses one or more items, with any of `separators` between them.
    fn series<T>(
        &mut self,
        separators: &[&str],
        item: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.0.take_any(separators).is_some() {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn millis(&mut self) -> Result<Millis> {
        let nanos = if let Token::Number(text) = self.0.peek() { duration(text) } else { None };
        let nanos = nanos.ok_or_else(|| self.0.expected("a duration such as 5m"))?;
        self.0.take();
        Ok(nanos / MILLISECOND)
    }

    fn matcher(&mut self) -> Result<Matcher> {
        let name = self.0.word("a label's name")?;
        let sign =
            self.0.take_any(&MATCH_SIGNS).ok_or_else(|| self.0.expected("=, !=, =~ or !~"))?;
        Matcher::new(name, sign, self.text()?)
    }

    fn text(&mut self) -> Result<String> {
        if *self.0.peek() == Token::Word("ip") { Err(unsupported("`ip`")) } else { self.0.text() }
    }

    fn line_filter(&mut self, sign: &str) -> Result<LineFilter> {
        let test = |parser: &mut Self| {
            let text = parser.text()?;
            Ok(
                match (
                    sign.ends_with('~'),
                    text.strip_prefix("(?i)").and_then(literal),
                    literal(&text),
                ) {
                    (false, ..) => TextTest::Contains(text),
                    (_, Some(text), _) => TextTest::ContainsInAnyCase(Needle::new(&text)),
                    (_, _, Some(text)) => TextTest::Contains(text),
                    _ => TextTest::Pattern(compile(&text, Anchor::Anywhere)?),
                },
            )
        };
        let any_of = self.series(&["or"], test)?;
        if any_of.iter().filter(|test| matches!(test, TextTest::Pattern(_))).count() > 1 {
            return Err(unsupported(
                "`or` between regular expressions, in place of `|` within one,",
            ));
        }
        Ok(LineFilter { any_of, negated: sign.starts_with('!') })
    }

    fn stage(&mut self) -> Result<Stage> {
        let is_compared = matches!(self.0.ahead(1), Token::Sign(sign)
            if MATCH_SIGNS.contains(sign) || PRECEDENCE[2].contains(sign));
        let label = |parser: &mut Self| match parser.0.ahead(1) {
            Token::Sign("=" | "=~") => parser.matcher(),
            _ => Ok(Matcher {
                name: parser.0.word("a label's name")?.into(),
                test: TextTest::Equal(String::new()),
                negated: true,
            }),
        };
        match *self.0.peek() {
            // A line filter may follow these words, so a sign here does not imply a label filter.
            Token::Word(name @ ("json" | "logfmt")) => {
                self.0.take();
                match self.0.peek() {
                    Token::Word(_) | Token::Sign("-") => {
                        Err(unsupported(format!("`{name}` with parameters")))
                    }
                    _ => Ok(if name == "json" { Stage::Json } else { Stage::Logfmt }),
                }
            }
            Token::Word(name) if !is_compared || ["unpack", "decolorize"].contains(&name) => {
                match (self.0.take(), name) {
                    (_, "drop") => self.series(&[","], label).map(Stage::Drop),
                    (_, "keep") => self.series(&[","], label).map(Stage::Keep),
                    (name, _) => Err(unsupported(format!("the stage {name}"))),
                }
            }
            _ => self.condition().map(Stage::Filter),
        }
    }

    fn condition(&mut self) -> Result<LabelFilter> {
        let joined = |mut all: Vec<LabelFilter>, join: fn(_) -> _| {
            if all.len() == 1 { all.remove(0) } else { join(all) }
        };
        let conjunction = |parser: &mut Self| {
            let mut all = parser.series(&["and", ","], Self::comparison)?;
            // A space also joins conditions, as `and` does.
            while matches!(parser.0.peek(), Token::Word(word) if *word != "or") {
                all.extend(parser.series(&["and", ","], Self::comparison)?);
            }
            Ok(joined(all, LabelFilter::All))
        };
        Ok(joined(self.series(&["or"], conjunction)?, LabelFilter::Any))
    }

    fn comparison(&mut self) -> Result<LabelFilter> {
        if self.0.eat("(") {
            let inner = self.condition()?;
            return self.0.expect(")").map(|()| inner);
        }
        if !matches!(self.0.ahead(2), Token::Number(_) | Token::Sign("-")) {
            return self.matcher().map(LabelFilter::text);
        }
        let name = self.0.word("a label's name")?.into();
        let sign = if self.0.eat("=") { Some("==") } else { self.0.take_any(PRECEDENCE[2]) };
        let relation = sign
            .and_then(Operator::named)
            .and_then(Operator::relation)
            .ok_or_else(|| self.0.expected("a comparison"))?;
        let factor = if self.0.eat("-") { -1.0 } else { 1.0 };
        let read = |unit: Unit| match self.0.peek() {
            Token::Number(text) => Some((unit, unit.read(text)?)),
            _ => None,
        };
        let number = Unit::ALL.into_iter().find_map(read);
        let (unit, operand) =
            number.ok_or_else(|| self.0.expected("a number, a duration or a size"))?;
        self.0.take();
        Ok(LabelFilter::Number { name, relation, operand: factor * operand, unit })
    }

    /// Parses an expression up to the first operator that is looser than `level`.
    fn expression(&mut self, level: usize) -> Result<Expr> {
        let mut left = self.operand()?;
        while let Some((own, sign)) =
            (level..PRECEDENCE.len()).find_map(|own| Some((own, self.0.take_any(PRECEDENCE[own])?)))
        {
            let gives_bool = own == 2 && self.0.eat("bool");
            if let Some(word) = self.0.take_any(&["on", "ignoring"]) {
                return Err(unsupported(format!("matching with `{word}`")));
            }
            let right = self.expression(own + usize::from(sign != "^"))?;
            let operator = Operator::named(sign).ok_or_else(|| unsupported(sign))?;
            if operator.is_of_sets() && (left.is_scalar() || right.is_scalar()) {
                return Err(malformed(format!(
                    "`{sign}` needs two vectors; write vector(0) for 0"
                )));
            }
            let gives_bool = gives_bool || left.is_scalar() && right.is_scalar();
            left =
                Expr::Binary(Box::new(Binary { gives_bool, ..Binary::new(operator, left, right) }));
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Expr> {
        if self.0.eat("(") {
            let inner = self.expression(0)?;
            return self.0.expect(")").map(|()| inner);
        }
        if !matches!(self.0.peek(), Token::Word(_)) {
            return self.number().map(Expr::Number);
        }
        let name = self.0.word("a function")?;
        let expr = match name {
            "topk" | "bottomk" => return self.aggregation(name),
            _ if Fold::named(name).is_some() => return self.aggregation(name),
            "vector" => self
                .0
                .expect("(")
                .and_then(|()| self.number())
                .map(|number| Expr::Call(Function::Vector, vec![Expr::Number(number)]))?,
            "count_over_time" | "rate" | "bytes_over_time" | "bytes_rate" => self.count(name)?,
            _ if *self.0.peek() == Token::Sign("(") => {
                return Err(unsupported(format!("the function `{name}`")));
            }
            _ => {
                return Err(malformed(
                    "it must start with a selector, such as {service_name=\"api\"}",
                ));
            }
        };
        self.0.expect(")").map(|()| expr)
    }

    fn number(&mut self) -> Result<f64> {
        let factor = if self.0.take_any(&["-", "+"]) == Some("-") { -1.0 } else { 1.0 };
        let number =
            if let Token::Number(text) = self.0.peek() { text.parse::<f64>().ok() } else { None };
        let number = number.ok_or_else(|| self.0.expected("a number or a function"))?;
        self.0.take();
        Ok(factor * number)
    }

    fn count(&mut self, name: &str) -> Result<Expr> {
        self.0.expect("(")?;
        let mut range = Some(None);
        let pipeline = self.pipeline(&mut range)?;
        let (length, shift) =
            range.flatten().ok_or_else(|| self.0.expected("a range such as [5m]"))?;
        let counter = LineCounter { pipeline, counts_bytes: name.starts_with("bytes"), by: None };
        let function =
            if name.ends_with("rate") { WindowFunction::Rate } else { WindowFunction::Increase };
        Ok(Expr::Window(
            function,
            Range { source: RangeSource::Counter(Box::new(counter)), length, shift },
            None,
        ))
    }

    fn aggregation(&mut self, name: &str) -> Result<Expr> {
        let before = self.grouping()?;
        self.0.expect("(")?;
        let reducer = match Fold::named(name) {
            Some(fold) => Reducer::Fold(fold),
            None => {
                let count = Expr::Number(self.number()?);
                self.0.expect(",")?;
                if name == "topk" { Reducer::Top(count) } else { Reducer::Bottom(count) }
            }
        };
        let mut operand = self.expression(0)?;
        self.0.expect(")")?;
        let grouping = if before.is_some() { before } else { self.grouping()? };
        let grouping = grouping.unwrap_or(Grouping::By(Vec::new()));
        if let ("sum", Grouping::By(names), Expr::Window(_, range, _)) =
            (name, &grouping, &mut operand)
            && let RangeSource::Counter(counter) = &mut range.source
        {
            counter.sum_by(names);
        }
        Ok(Expr::Aggregation(Box::new(Aggregation { reducer, grouping, operand })))
    }

    fn grouping(&mut self) -> Result<Option<Grouping>> {
        let Some(word) = self.0.take_any(&["by", "without"]) else { return Ok(None) };
        self.0.expect("(")?;
        let names = self.list(")", |parser| parser.0.word("a label's name").map(String::from))?;
        Ok(Some(if word == "by" { Grouping::By(names) } else { Grouping::Without(names) }))
    }
}
