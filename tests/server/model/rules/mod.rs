//! `docs/rules.md` restated, with one file for each kind of rule.
//!
//! Each knows only as much as the property tests' workload needs. `cases/rules/` has the rest.

pub mod endpoints;
pub mod groups;
pub mod levels;
pub mod logs;
pub mod requests;
pub mod throws;
pub mod values;

/// A regular expression that is compiled once.
macro_rules! pattern {
    ($text:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($text).unwrap());
        &*PATTERN
    }};
}
pub(super) use pattern;

const UUID: &str = "[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}";
const EMAIL: &str = r"[\w.+-]+@[\w-]+(\.[\w-]+)+";
