//! A rule of one's own, as it is written and stored.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::alert::LabelSet;
use crate::model::Relation;
use crate::model::time::{HumanDuration, MINUTE};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// A query in PromQL or LogQL. Each series of its result is an alert.
    pub expr: Option<String>,
    /// A threshold on groups of spans or logs, in place of `expr`.
    pub aggregate: Option<Threshold>,
    /// How long the condition must hold before an alert fires.
    #[serde(rename = "for")]
    pub hold: HumanDuration,
    /// How long an alert goes on firing after its condition has stopped holding.
    pub keep_firing_for: HumanDuration,
    /// The time between two evaluations.
    pub interval: HumanDuration,
    /// How far behind the present the query looks, for telemetry that arrives late.
    pub query_offset: HumanDuration,
    /// An evaluation with more alerts fails. Zero stands for the most that any rule may have.
    pub limit: usize,
    pub labels: LabelSet,
    pub annotations: LabelSet,
    pub enabled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Threshold {
    /// The query string of `/api/v1/aggregate`, such as `signal=logs&min_severity=error&by=service`.
    pub query: String,
    /// How far back each evaluation looks.
    pub window: HumanDuration,
    pub operator: Operator,
    pub threshold: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub enum Operator {
    #[serde(rename = ">")]
    Above,
    #[serde(rename = ">=")]
    AtLeast,
    #[serde(rename = "<")]
    Below,
    #[serde(rename = "<=")]
    AtMost,
}

impl Default for Rule {
    fn default() -> Self {
        let (expr, aggregate, hold, keep_firing_for, query_offset, limit, labels, annotations) =
            Default::default();
        let (interval, enabled) = (HumanDuration(MINUTE), true);
        Self {
            expr,
            aggregate,
            hold,
            keep_firing_for,
            interval,
            query_offset,
            limit,
            labels,
            annotations,
            enabled,
        }
    }
}

impl Rule {
    /// The condition in one line.
    pub fn condition(&self) -> String {
        let spell = |Threshold { query, window, operator, threshold }: &Threshold| {
            let sign = [">", ">=", "<", "<="][*operator as usize];
            format!("aggregate({query})[{window}] {sign} {threshold}")
        };
        self.expr.clone().or(self.aggregate.as_ref().map(spell)).unwrap_or_default()
    }
}

impl Threshold {
    pub fn is_passed_by(&self, value: f64) -> bool {
        use Relation::*;
        [Greater, GreaterOrEqual, Less, LessOrEqual][self.operator as usize]
            .holds(&value, &self.threshold)
    }
}
