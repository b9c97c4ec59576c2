//! Writes a question in PromQL, and in VictoriaMetrics's MetricsQL where that differs.

use super::super::catalog::{BOUNDS, Behaviour, METRICS};
use super::questions::{Ask, Condition, Function, Label, Shape};

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    PromQl,
    /// It keeps a delta series as a gauge, and an exponential histogram as a series for each range.
    MetricsQl,
}

impl Ask {
    pub fn name_of(&self, label: Label) -> String {
        match label {
            Label::Service => "service_name".into(),
            Label::Own(index) => METRICS[self.metric].labels[index].0.replace('.', "_"),
        }
    }

    fn matcher(&self, Condition { label, values, is_negated }: &Condition) -> String {
        let (name, escape) = (self.name_of(*label), |it: &&str| it.replace('{', "\\\\{"));
        match &values[..] {
            [value] => format!("{name}{}=\"{value}\"", if *is_negated { "!" } else { "" }),
            _ => {
                let pattern = Vec::from_iter(values.iter().map(escape)).join("|");
                format!("{name}{}~\"{pattern}\"", if *is_negated { "!" } else { "=" })
            }
        }
    }

    /// The selector of the metric's series with `suffix`, with one more matcher if it is given.
    pub fn selector(&self, suffix: &str, more: Option<String>) -> String {
        let name = METRICS[self.metric].prometheus_name();
        let matchers =
            Vec::from_iter(self.conditions.iter().map(|it| self.matcher(it)).chain(more));
        match matchers.is_empty() {
            true => format!("{name}{suffix}"),
            false => format!("{name}{suffix}{{{}}}", matchers.join(", ")),
        }
    }

    /// The query, where each window lasts `seconds`.
    pub fn query(&self, language: Language, seconds: u64) -> String {
        let kind = METRICS[self.metric].kind;
        let is_summed = language == Language::MetricsQl && kind.is_delta();
        let unit = [(3600, 'h'), (60, 'm')].into_iter().find(|it| seconds.is_multiple_of(it.0));
        let window =
            unit.map_or(format!("{seconds}s"), |(size, sign)| format!("{}{sign}", seconds / size));
        let of_series = |suffix: &str, more: Option<String>| {
            let selector = self.selector(suffix, more);
            let call = |name: &str| format!("{name}({selector}[{window}])");
            match self.function {
                Function::Last => selector.clone(),
                Function::Average => call("avg_over_time"),
                Function::Max => call("max_over_time"),
                Function::Min => call("min_over_time"),
                Function::Rate if is_summed => format!("{} / {seconds}", call("sum_over_time")),
                Function::Increase if is_summed => call("sum_over_time"),
                Function::Rate => call("rate"),
                Function::Increase => call("increase"),
            }
        };
        let grouped = |operator: &str, also_by: Option<&str>, inner: String| {
            let own = self.by.iter().map(|label| self.name_of(*label));
            match Vec::from_iter(own.chain(also_by.map(String::from))).join(", ") {
                by if by.is_empty() => format!("{operator}({inner})"),
                by => format!("{operator} by ({by}) ({inner})"),
            }
        };
        let sum = |suffix, more| grouped("sum", None, of_series(suffix, more));
        match &self.shape {
            Shape::LabelValues => self.selector("", None),
            Shape::Each => of_series("", None),
            Shape::Sum => sum("", None),
            Shape::Average => grouped("avg", None, of_series("", None)),
            Shape::Max => grouped("max", None, of_series("", None)),
            Shape::Share(part) => {
                format!("{} / {}", sum("", Some(self.matcher(part))), sum("", None))
            }
            Shape::Mean => format!("{} / {}", sum("_sum", None), sum("_count", None)),
            Shape::UnderBound(index) => {
                let bound = format!("le=\"{}\"", BOUNDS[*index]);
                format!("{} / {}", sum("_bucket", Some(bound)), sum("_count", None))
            }
            Shape::Quantile(quantile) => {
                let (suffix, bucket) = match (kind, language) {
                    (Behaviour::Exponential, Language::PromQl) => ("", None),
                    (Behaviour::Exponential, Language::MetricsQl) => ("_bucket", Some("vmrange")),
                    _ => ("_bucket", Some("le")),
                };
                let buckets = grouped("sum", bucket, of_series(suffix, None));
                format!("histogram_quantile({quantile}, {buckets})")
            }
        }
    }
}
