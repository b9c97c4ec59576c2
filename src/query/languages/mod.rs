//! What PromQL, LogQL and TraceQL share: tokens, matchers, operators, and tests of text.

mod lexer;
mod matcher;
mod operator;
mod pattern;

use std::fmt::Display;

pub use self::lexer::{PATTERNS_MAX, Token, Tokens, duration, too_many};
pub use self::matcher::{Matcher, whole_match};
pub use self::operator::Operator;
pub use self::pattern::{Anchor, compile, literal, regex};
use super::QueryError;
pub use crate::model::{Labels, METRIC_NAME, label_name};

pub fn malformed(cause: impl Display) -> QueryError {
    QueryError::Syntax(format!("the query is malformed: {cause}"))
}

pub fn unsupported(what: impl Display) -> QueryError {
    QueryError::Syntax(format!("{what} is not supported; docs/grafana.md lists what is"))
}
