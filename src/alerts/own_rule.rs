//! A rule of one's own, checked and ready to be evaluated.

use foldhash::HashSet;
use url::Url;

use super::alert::{self, ALERTS_MAX, Alert, LabelSet, NAME_LABEL, Unit};
use super::rule::{Rule, Threshold};
use super::template::{Lookup, Template};
use crate::model::time::{DAY, MILLISECOND, SECOND};
use crate::model::{METRIC_NAME, Nanos, Selection};
use crate::query::promql::Grid;
use crate::query::{GroupRequest, MetricQuery, Queries, QueryError, Readings};

/// Parses the query string of `/api/v1/aggregate`, whose parameters the API defines.
pub type ParseGrouping = fn(&str) -> Result<(Selection, GroupRequest), String>;

/// What every rule needs of the server.
#[derive(Clone)]
pub struct Surroundings {
    pub parse_grouping: ParseGrouping,
    /// Where people reach the dashboard. Its path ends with a slash.
    pub public_url: Url,
}

pub struct OwnRule {
    pub id: String,
    pub name: String,
    pub rule: Rule,
    condition: Condition,
    pub threshold: Option<f64>,
    pub unit: Unit,
    labels: Vec<(String, Template)>,
    annotations: Vec<(String, Template)>,
    external_url: String,
}

enum Condition {
    /// A query's text. Its tree cannot be shared between threads, and is quick to parse again.
    Query(String),
    Groups(Box<Selection>, GroupRequest, Threshold),
}

fn templates(kind: &str, texts: &LabelSet) -> Result<Vec<(String, Template)>, String> {
    let parse = |(name, text): (&String, &String)| {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_plain || !name.starts_with(|first: char| !first.is_ascii_digit()) {
            return Err(format!("the {kind} {name:?} needs a name of letters, digits and `_`"));
        }
        let template = Template::of_rule(text)
            .map_err(|cause| format!("the {kind} `{name}` is malformed: {cause}"))?;
        Ok((name.clone(), template))
    };
    texts.iter().map(parse).collect()
}

impl OwnRule {
    pub fn new(
        id: &str,
        name: &str,
        rule: Rule,
        surroundings: &Surroundings,
    ) -> Result<Self, String> {
        if !(SECOND..=DAY).contains(&rule.interval.0) {
            return Err("the interval must be from 1s to 1d".into());
        }
        let (condition, threshold, unit) = match (&rule.expr, &rule.aggregate) {
            (Some(text), None) => {
                let split =
                    MetricQuery::parse(text).map_err(|cause| cause.to_string())?.split_threshold();
                (
                    Condition::Query(text.clone()),
                    split.map(|(_, threshold)| threshold),
                    Unit::Number,
                )
            }
            (None, Some(Threshold { window, .. })) if window.0 < SECOND => {
                return Err("the window must be at least 1s".into());
            }
            (None, Some(threshold)) => {
                let (selection, request) = (surroundings.parse_grouping)(&threshold.query)?;
                let is_of_durations = request.of.is_none() && !request.measure.counts();
                let unit = if is_of_durations { Unit::Milliseconds } else { Unit::Number };
                (
                    Condition::Groups(selection.into(), request, threshold.clone()),
                    Some(threshold.threshold),
                    unit,
                )
            }
            _ => return Err("a rule needs either `expr` or `aggregate`".into()),
        };
        Ok(Self {
            id: id.into(),
            name: name.into(),
            condition,
            threshold,
            unit,
            labels: templates("label", &rule.labels)?,
            annotations: templates("annotation", &rule.annotations)?,
            external_url: surroundings.public_url.as_str().trim_end_matches('/').into(),
            rule,
        })
    }

    /// The rule's alerts at one time.
    pub fn evaluate(&self, queries: &Queries, now: Nanos) -> Result<Vec<Alert>, QueryError> {
        let readings = self.breaches(queries, Grid::at(now / MILLISECOND))?;
        let samples = Vec::from_iter(
            readings.iter().filter_map(|it| Some((&it.labels, it.values.first()?.1))),
        );
        let mut alerts = self.alerts(queries, &samples, now)?;
        for (alert, sample) in alerts.iter_mut().zip(samples) {
            self.annotate(queries, alert, sample, now)?;
        }
        Ok(alerts)
    }

    /// The series that meet the condition, at those times of `grid` at which they do.
    pub fn breaches(&self, queries: &Queries, grid: Grid) -> Result<Vec<Readings>, QueryError> {
        match &self.condition {
            Condition::Query(text) => {
                self.delayed(grid, |grid| queries.readings(&MetricQuery::parse(text)?, grid))
            }
            Condition::Groups(.., threshold) => {
                let mut all = self.measured(queries, grid)?;
                all.iter_mut()
                    .for_each(|it| it.values.retain(|(_, value)| threshold.is_passed_by(*value)));
                Ok(all)
            }
        }
    }

    /// The values that are compared with the threshold. Without one, they are the query's own.
    pub fn measured(&self, queries: &Queries, grid: Grid) -> Result<Vec<Readings>, QueryError> {
        self.delayed(grid, |grid| match &self.condition {
            Condition::Query(text) => match MetricQuery::parse(text)?.split_threshold() {
                Some((compared, _)) => queries.readings(&compared, grid),
                None => queries.readings(&MetricQuery::parse(text)?, grid),
            },
            Condition::Groups(selection, request, threshold) => {
                queries.group_readings(selection, request, threshold.window.0, grid)
            }
        })
    }

    /// Reads values at the rule's offset, and gives them the times of `grid`.
    fn delayed(
        &self,
        grid: Grid,
        read: impl FnOnce(Grid) -> Result<Vec<Readings>, QueryError>,
    ) -> Result<Vec<Readings>, QueryError> {
        let offset = self.rule.query_offset.0.min(grid.start * MILLISECOND);
        let mut all = read(Grid { start: grid.start - offset / MILLISECOND, ..grid })?;
        all.iter_mut().flat_map(|it| &mut it.values).for_each(|(time, _)| *time += offset);
        Ok(all)
    }

    /// Makes an alert of each series that meets the condition `now`, as yet without annotations.
    pub fn alerts(
        &self,
        queries: &Queries,
        samples: &[(&LabelSet, f64)],
        now: Nanos,
    ) -> Result<Vec<Alert>, QueryError> {
        let limit = Some(self.rule.limit)
            .filter(|limit| (1..ALERTS_MAX).contains(limit))
            .unwrap_or(ALERTS_MAX);
        if samples.len() > limit {
            let count = samples.len();
            return Err(QueryError::Evaluation(format!(
                "the rule has {count} alerts, and may have {limit}; group by less"
            )));
        }
        let mut ids = HashSet::default();
        let alert = |sample: &(&LabelSet, f64)| {
            let mut labels = sample.0.clone();
            labels.remove(METRIC_NAME);
            labels.extend(self.expand(&self.labels, queries, *sample, now)?);
            labels.insert(NAME_LABEL.into(), self.name.clone());
            let alert = Alert::new(&self.id, labels, now, self.rule.hold.0).measuring(
                sample.1,
                self.threshold,
                self.unit,
            );
            match ids.insert(alert.id.clone()) {
                true => {
                    Ok(Alert { page: alert::page("alerts/rule", &[("id", &self.id)]), ..alert })
                }
                false => Err(QueryError::Evaluation(format!(
                    "two of the rule's alerts have the labels {:?}",
                    alert.labels
                ))),
            }
        };
        samples.iter().map(alert).collect()
    }

    pub fn annotate(
        &self,
        queries: &Queries,
        alert: &mut Alert,
        sample: (&LabelSet, f64),
        now: Nanos,
    ) -> Result<(), QueryError> {
        let texts = self.expand(&self.annotations, queries, sample, now)?;
        texts.into_iter().for_each(|(name, text)| alert.annotate(&name, text));
        Ok(())
    }

    fn expand(
        &self,
        templates: &[(String, Template)],
        queries: &Queries,
        (labels, value): (&LabelSet, f64),
        now: Nanos,
    ) -> Result<LabelSet, QueryError> {
        let query = |text: &str| {
            let readings = self.delayed(Grid::at(now / MILLISECOND), |grid| {
                queries.readings(&MetricQuery::parse(text)?, grid)
            });
            let samples = readings.map_err(|cause| cause.to_string())?.into_iter();
            Ok(samples.filter_map(|it| Some((it.labels, it.values.first()?.1))).collect())
        };
        let lookup = Lookup { external_url: &self.external_url, query: &query };
        let expand = |(name, template): &(String, Template)| {
            queries.deadline.check()?;
            Ok((name.clone(), template.expand(labels, value, &lookup)))
        };
        templates.iter().map(expand).collect()
    }
}
