//! Maps a stored series to PromQL's series, and finds those that selectors match.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use parking_lot::RwLock;

use super::names;
use crate::model::{
    Accumulation, Descriptor, Label, Metric, MetricKind, Parts, Predicate, Series, SeriesFilter,
    SeriesTable, Stream,
};
use crate::query::languages::{Labels, METRIC_NAME, Matcher};

pub const BOUND: &str = "le";
const QUANTILE: &str = "quantile";
const TARGET_INFO: &str = "target_info";

/// The PromQL series of a stored one that share a name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    /// A gauge's or a sum's value, or a count of observations.
    Value,
    Sum,
    Buckets,
    Quantiles,
    Native,
    Target,
}

/// What one PromQL series takes from each point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Component {
    Value,
    Sum,
    /// The total of the buckets up to this bound.
    Buckets(f64),
    Quantile(f64),
    Native,
    Target,
}

/// What is read of the series that selectors match.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// Nothing, of all of them.
    Labels,
    /// The samples of all but `target_info`, with or without their start times.
    Samples { with_starts: bool },
    /// The times of `target_info`, for which the series of a resource come together.
    Targets,
}

/// A union of selectors.
#[derive(Debug)]
pub struct Selectors {
    selectors: Vec<Vec<Matcher>>,
    /// The labels that the query names, which series then take from their resources.
    asked: Vec<String>,
    reading: Reading,
    by_metric: RwLock<HashMap<Metric, Families>>,
}

pub type Families = Arc<[Named]>;

/// A family whose name a selector accepts.
#[derive(Debug)]
pub struct Named {
    pub family: Family,
    name: Label,
    /// A hash of the name without its suffix.
    stem: u64,
    selector: usize,
}

/// One PromQL series of a stored one.
#[derive(Clone)]
pub struct Member {
    pub component: Component,
    /// The index of its family.
    pub family: usize,
    /// Its `le` or its `quantile`.
    own: Option<Label>,
}

impl Selectors {
    pub fn new(selectors: Vec<Vec<Matcher>>, asked: &[String], reading: Reading) -> Arc<Self> {
        Arc::new(Self { selectors, asked: asked.into(), reading, by_metric: RwLock::default() })
    }

    /// Whether a selector accepts the name `target_info`.
    pub fn may_name_targets(matchers: &[Matcher]) -> bool {
        accepts_name(matchers, TARGET_INFO)
    }

    pub fn families(&self, metric: &Metric) -> Families {
        let known = self.by_metric.read().get(metric).cloned();
        known.unwrap_or_else(|| {
            self.by_metric.write().entry(metric.clone()).or_insert(self.name_anew(metric)).clone()
        })
    }

    fn name_anew(&self, metric: &Metric) -> Families {
        use Family::*;
        let base = names::metric_name(metric);
        let families: &[_] = match metric.kind {
            _ if self.reading == Reading::Targets => &[],
            MetricKind::Gauge | MetricKind::Sum => &[(Value, "")],
            MetricKind::ExponentialHistogram => &[(Native, "")],
            MetricKind::Histogram if metric.is_verbatim => &[(Native, "")],
            MetricKind::Histogram => {
                &[(Buckets, "_bucket"), (Value, "_count"), (Sum, "_sum"), (Native, "")]
            }
            MetricKind::Summary => &[(Quantiles, ""), (Value, "_count"), (Sum, "_sum")],
        };
        let target = (!matches!(self.reading, Reading::Samples { .. }))
            .then(|| (Target, TARGET_INFO.to_owned()));
        let (mut named, stem) = (Vec::new(), FixedState::default().hash_one(&base));
        for (selector, matchers) in self.selectors.iter().enumerate() {
            // Skip the native form if the buckets match too, or observations would count twice.
            let is_repeat = families.contains(&(Buckets, "_bucket"))
                && accepts_name(matchers, &format!("{base}_bucket"));
            let families = families.iter().filter(|(family, _)| !(*family == Native && is_repeat));
            let all = families
                .map(|(family, suffix)| (*family, format!("{base}{suffix}")))
                .chain(target.clone());
            let all = all.filter(|(_, name)| accepts_name(matchers, name));
            named.extend(all.map(|(family, name)| Named {
                family,
                name: (METRIC_NAME.into(), name.into()),
                stem,
                selector,
            }));
        }
        named.into()
    }

    /// The members of some families that pass the matchers on `le` and `quantile`. `numbers` are the
    /// histogram's bounds, or the summary's quantiles.
    pub fn members(&self, families: &[Named], numbers: &[f64]) -> Vec<Member> {
        let mut all = Vec::new();
        for (index, Named { family, selector, .. }) in families.iter().enumerate() {
            let components = match family {
                Family::Value => vec![(Component::Value, 0.0)],
                Family::Sum => vec![(Component::Sum, 0.0)],
                Family::Native => vec![(Component::Native, 0.0)],
                Family::Target => vec![(Component::Target, 0.0)],
                Family::Buckets => {
                    let finite = numbers.iter().filter(|bound| **bound != f64::INFINITY);
                    finite
                        .map(|it| (Component::Buckets(*it), *it))
                        .chain([(Component::Value, f64::INFINITY)])
                        .collect()
                }
                Family::Quantiles => {
                    numbers.iter().map(|it| (Component::Quantile(*it), *it)).collect()
                }
            };
            for (component, number) in components {
                let own: Option<Label> =
                    family.label().map(|name| (name.into(), names::decimal(number).into()));
                let accepts = |it: &Matcher| {
                    own.as_ref().is_none_or(|(name, value)| it.name != **name || it.accepts(value))
                };
                if self.selectors[*selector].iter().all(accepts) {
                    all.push(Member { component, family: index, own });
                }
            }
        }
        all
    }

    /// Whether a series passes the matchers that neither [`Self::families`] nor [`Self::members`] tests.
    pub fn accepts(&self, series: Series, Named { family, selector, .. }: &Named) -> bool {
        let mut rest = self.selectors[*selector]
            .iter()
            .filter(|it| it.name != METRIC_NAME && Some(&*it.name) != family.label());
        match (family, &series.source().labels().target) {
            (Family::Target, None) => false,
            (Family::Target, Some(target)) => rest.all(|it| it.accepts(target.get(&it.name))),
            _ => rest.all(|it| it.accepts(series.label(&it.name))),
        }
    }

    /// The labels that all of a series' members have, of which it `keeps` some.
    pub fn shared_labels(&self, series: Series, keeps: impl Fn(&str) -> bool) -> Labels {
        let mut labels = Labels::default();
        series.labels(&self.asked).filter(|it| keeps(&it.0)).for_each(|it| labels.share(it));
        labels
    }

    /// The wanted PromQL series of a stored one. `quantiles` are those of a summary's point.
    pub fn series(
        &self,
        series: Series,
        quantiles: &[f64],
        keeps: impl Fn(&str) -> bool,
    ) -> Vec<(Component, Labels)> {
        let families = self.families(&Metric::from(&**series.descriptor()));
        let bounds = series.descriptor().metric.bounds.iter().map(|bound| bound.0);
        let members =
            self.members(&families, &Vec::from_iter(bounds.chain(quantiles.iter().copied())));
        let members = members
            .iter()
            .map(|it| (&families[it.family], it))
            .filter(|(named, _)| self.accepts(series, named));
        let shared = self.shared_labels(series, &keeps);
        let labelled = |(named, member): (&Named, &Member)| {
            let target =
                series.source().labels().target.as_ref().filter(|_| named.family == Family::Target);
            let of_target = target.map(|it| it.only(&keeps));
            (member.component, member.labels(named, of_target.as_ref().unwrap_or(&shared), &keeps))
        };
        members.map(labelled).collect()
    }
}

fn accepts_name(matchers: &[Matcher], name: &str) -> bool {
    matchers.iter().all(|it| it.name != METRIC_NAME || it.accepts(name))
}

impl Member {
    /// Adds its name and its `le` or `quantile` to its series' labels, if it `keeps` them.
    pub fn labels(&self, named: &Named, shared: &Labels, keeps: impl Fn(&str) -> bool) -> Labels {
        let mut labels = shared.clone();
        self.own
            .iter()
            .chain([&named.name])
            .filter(|it| keeps(&it.0))
            .for_each(|it| labels.share(it));
        labels
    }
}

impl Family {
    /// The label that tells the family's series apart, if it has several.
    fn label(self) -> Option<&'static str> {
        match self {
            Self::Buckets => Some(BOUND),
            Self::Quantiles => Some(QUANTILE),
            _ => None,
        }
    }

    fn parts(self) -> Parts {
        match self {
            Self::Value => Parts::VALUE,
            Self::Sum => Parts::SUM,
            Self::Buckets => Parts::VALUE | Parts::BUCKETS,
            Self::Quantiles => Parts::REST,
            Self::Native => Parts::VALUE | Parts::SUM | Parts::BUCKETS,
            Self::Target => Parts::NONE,
        }
    }
}

impl SeriesFilter for Selectors {
    fn parts(&self, metric: &Metric) -> Option<Parts> {
        let parts =
            self.families(metric).iter().map(|it| it.family.parts()).reduce(|a, b| a | b)?;
        let is_cumulative = || {
            matches!(
                Descriptor::from(metric.clone()).accumulation(),
                Accumulation::Monotonic | Accumulation::UpAndDown
            )
        };
        Some(match self.reading {
            Reading::Labels => Parts::NONE,
            Reading::Samples { with_starts: true } if is_cumulative() => {
                parts | Parts::START | Parts::VALUE
            }
            _ => parts,
        })
    }

    fn rows(&self, table: &SeriesTable) -> Vec<u32> {
        let mut all = Vec::new();
        for (selector, matchers) in self.selectors.iter().enumerate() {
            let described = |is_target: bool| {
                let is_named = |it: &Named| {
                    it.selector == selector && (it.family == Family::Target) == is_target
                };
                table.rows_described(|descriptor| {
                    self.families(&descriptor.into()).iter().any(is_named)
                })
            };
            let mut rows = described(false);
            // Only a series that is one number is sure to have `le` or `quantile` as a plain label.
            let is_plain = |row: &u32| !table.get(*row).descriptor().metric.kind.is_distribution();
            for matcher in matchers.iter().filter(|it| it.name != METRIC_NAME) {
                if ![BOUND, QUANTILE].contains(&&*matcher.name) || rows.iter().all(is_plain) {
                    table.retain(&mut rows, &matcher.name, |value| matcher.accepts(value));
                }
            }
            all.append(&mut rows);
            if Self::may_name_targets(matchers) {
                let target =
                    Named { family: Family::Target, name: Default::default(), stem: 0, selector };
                all.extend(
                    described(true)
                        .into_iter()
                        .filter(|row| self.accepts(table.get(*row), &target)),
                );
            }
        }
        all.sort_unstable();
        all.dedup();
        all
    }

    /// Stored series that have the same labels are one series to PromQL.
    fn group(&self, series: Series) -> u64 {
        let hasher = FixedState::default();
        if self.reading == Reading::Targets {
            return hasher.hash_one(&series.source().labels().target);
        }
        let stem =
            self.families(&Metric::from(&**series.descriptor())).first().map_or(0, |it| it.stem);
        series.labels(&self.asked).fold(stem, |all, label| all.wrapping_add(hasher.hash_one(label)))
    }
}

/// Selects the rows of the wanted series.
impl Predicate for Selectors {
    fn on_stream(&self, stream: &Stream) -> Option<bool> {
        let is_named = !self.families(&Metric::from(&*stream.descriptor)).is_empty();
        Some(is_named && !self.rows(&SeriesTable::of([stream])).is_empty())
    }
}
