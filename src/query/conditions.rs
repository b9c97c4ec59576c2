//! Reads a condition on an attribute, such as `region=eu` or `http.response.status_code>=500`.

use crate::model::{Comparison, Field, Filter, Owner, Relation};

type Result<T> = std::result::Result<T, &'static str>;

/// The operators, each before any that it starts with. `!=` is the negation of `=`.
const OPERATORS: [(&str, Relation); 6] = [
    ("!=", Relation::Equal),
    (">=", Relation::GreaterOrEqual),
    ("<=", Relation::LessOrEqual),
    ("=", Relation::Equal),
    (">", Relation::Greater),
    ("<", Relation::Less),
];

/// The quotes that may stand around a value, as keyboards and editors make them.
const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];

/// A key, an operator and a value.
pub struct Condition<'a> {
    pub key: &'a str,
    pub is_negated: bool,
    /// The comparisons of which one must accept a value.
    pub comparisons: Vec<Comparison>,
}

/// The operator that `text` starts with.
pub fn operator_of(text: &str) -> Option<(&'static str, Relation)> {
    OPERATORS.into_iter().find(|(sign, _)| text.starts_with(sign))
}

pub fn parse(text: &str) -> Result<Filter> {
    let condition = Condition::parse(text)?;
    Ok(condition.on([Field::attribute(Owner::Anyone, condition.key)]))
}

impl<'a> Condition<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (key, rest) = match text.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').ok_or("the key's quote is not closed")?,
            None => {
                let mut starts = text.char_indices().map(|(index, _)| index);
                let end = starts.find(|index| operator_of(&text[*index..]).is_some());
                let (key, rest) = text.split_at(end.unwrap_or(text.len()));
                Some((key.trim(), rest))
                    .filter(|(key, _)| !key.is_empty())
                    .ok_or("expected a key, alone or followed by an operator and a value")?
            }
        };
        let rest = rest.trim_start();
        if rest.is_empty() {
            return Ok(Self { key, is_negated: false, comparisons: vec![Comparison::Exists] });
        }
        let (sign, relation) =
            operator_of(rest).ok_or("expected =, !=, >, >=, < or <= after the key")?;
        // A value may really have the signs that are stripped, so both readings count.
        let literal = &rest[sign.len()..];
        let tidied = tidy(literal, relation);
        let readings = std::iter::once(&*tidied).chain((tidied != literal).then_some(literal));
        let comparisons =
            Vec::from_iter(readings.filter_map(|it| Comparison::untyped(relation, it)));
        let condition = Self { key, is_negated: sign == "!=", comparisons };
        (!condition.comparisons.is_empty())
            .then_some(condition)
            .ok_or(">, >=, < and <= need a number")
    }

    /// The filter for the condition on the values of any of `fields`.
    pub fn on<const N: usize>(&self, fields: [Field; N]) -> Filter {
        let compare = |field: &Field| {
            Vec::from_iter(
                self.comparisons.iter().map(|it| Filter::Compare(field.clone(), it.clone())),
            )
        };
        let mut any = Vec::from_iter(fields.iter().flat_map(compare));
        let filter = if any.len() == 1 { any.remove(0) } else { Filter::Or(any) };
        if self.is_negated { filter.negated() } else { filter }
    }
}

/// Strips the second sign of `==`, spaces and quotes from a value.
fn tidy(value: &str, relation: Relation) -> String {
    let value =
        value.strip_prefix('=').filter(|_| relation == Relation::Equal).unwrap_or(value).trim();
    let unquoted = |(open, close)| value.strip_prefix(open)?.strip_suffix(close);
    QUOTES
        .into_iter()
        .find_map(unquoted)
        .map_or(value.into(), |inner: &str| inner.replace("\\\"", "\""))
}
