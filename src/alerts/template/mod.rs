//! Go's templates, as Prometheus's rules and Alertmanager's receivers use them.

mod functions;
mod numbers;

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use gtmpl_ng::{Context, Limits, Value};
use regex::Regex;

pub use self::functions::Lookup;
use super::alert::LabelSet;

const TEXT_BYTES_MAX: usize = 16 << 10;
/// The most opening parentheses. The parser recurses on them, and does not limit its depth.
const PARENTHESES_MAX: usize = 100;
const OUTPUT_BYTES_MAX: usize = 4 << 20;
/// The longest text that one function may give.
const VALUE_BYTES_MAX: usize = 1 << 20;
const RENDER_TIME_MAX: Duration = Duration::from_secs(2);
/// The variables that Prometheus defines before a rule's template.
const RULE_VARIABLES: &str = "{{$labels := .Labels}}{{$externalLabels := .ExternalLabels}}\
    {{$externalURL := .ExternalURL}}{{$value := .Value}}";

pub struct Template {
    text: String,
    /// The parsed text, unless it has no action.
    parsed: Option<gtmpl_ng::Template>,
}

impl Template {
    /// Parses a rule's label or annotation.
    pub fn of_rule(text: &str) -> Result<Self, String> {
        Self::parse(RULE_VARIABLES, text)
    }

    /// Parses a webhook's body.
    pub fn of_body(text: &str) -> Result<Self, String> {
        Self::parse("", text)
    }

    fn parse(variables: &str, text: &str) -> Result<Self, String> {
        if text.len() > TEXT_BYTES_MAX {
            return Err("it is over 16 KiB".into());
        }
        if text.contains("{{") && text.matches('(').count() > PARENTHESES_MAX {
            return Err(format!("it has over {PARENTHESES_MAX} parentheses"));
        }
        let parse = || {
            let limits = Limits::default()
                .with_output_bytes(OUTPUT_BYTES_MAX)
                .with_function_output(VALUE_BYTES_MAX)
                .with_deadline(RENDER_TIME_MAX);
            let mut template = gtmpl_ng::Template::with_limits(limits);
            template.add_funcs(functions::ALL);
            template.parse(format!("{variables}{text}")).map(|()| template)
        };
        let parsed =
            text.contains("{{").then(parse).transpose().map_err(|cause| cause.to_string())?;
        Ok(Self { text: text.into(), parsed })
    }

    /// Renders the template on `data`. What is missing from that shows as nothing.
    pub fn render(&self, data: Value) -> Result<String, String> {
        let Some(template) = &self.parsed else { return Ok(self.text.clone()) };
        let text = template.render(&Context::from(data)).map_err(|cause| cause.to_string())?;
        Ok(text.replace("<no value>", ""))
    }

    /// Renders a rule's template for one series. As in Prometheus, a failure becomes the text.
    pub fn expand(&self, labels: &LabelSet, value: f64, lookup: &Lookup) -> String {
        static NAMED_LABEL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?:\$labels|\.Labels)\.(\w+)").expect("a valid pattern"));
        if self.parsed.is_none() {
            return self.text.clone();
        }
        // Go reads a label that is missing as an empty text, which can be compared and formatted.
        let named =
            NAMED_LABEL.captures_iter(&self.text).map(|found| (found[1].to_owned(), String::new()));
        let mut data = functions::sample(&named.chain(labels.clone()).collect(), value);
        data.insert("ExternalLabels".into(), Value::Map(HashMap::new()));
        data.insert("ExternalURL".into(), lookup.external_url.into());
        let rendered = lookup.answering(|| self.render(Value::Map(data.clone())));
        rendered.unwrap_or_else(|cause| format!("<error expanding template: {cause}>"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(text: &str) -> Result<String, String> {
        Template::of_body(text)?.render(Value::Nil)
    }

    #[test]
    fn deep_nesting_is_refused() {
        let parentheses = |depth| format!("{{{{ {}1{} }}}}", "(".repeat(depth), ")".repeat(depth));
        assert_eq!(outcome(&parentheses(PARENTHESES_MAX)).as_deref(), Ok("1"));
        assert!(outcome(&parentheses(8000)).unwrap_err().contains("parentheses"));
        assert!(outcome(&("{{if 1}}".repeat(1000) + &"{{end}}".repeat(1000))).is_err());
    }

    #[test]
    fn a_text_cannot_grow_without_end() {
        let start = format!("{{{{$a := {:?}}}}}", "a".repeat(4000));
        assert!(outcome(&(start.clone() + &"{{$a = print $a $a}}".repeat(40))).is_err());
        let squared = outcome(&(start + r#"{{reReplaceAll "" $a $a}}"#));
        assert!(squared.unwrap_err().contains("too long"));
    }
}
