//! The list of metrics.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::Serialize;
use utoipa::ToSchema;

use super::filter::PageFilter;
use crate::model::text::Needle;
use crate::model::value::Pairs;
use crate::model::{MetricKind, Parts, Series};
use crate::query::paging::{Listing, Paging};
use crate::query::series::read::despite_damage;
use crate::query::{Queries, Result, Subject};

#[derive(Serialize, ToSchema)]
pub struct Metrics {
    metrics: Vec<Metric>,
    #[serde(flatten)]
    listing: Listing,
}

#[derive(Default, Serialize, ToSchema)]
struct Metric {
    name: String,
    r#type: MetricKind,
    unit: String,
    description: String,
    /// A sum that is monotonic, so that its rate says more than its value.
    counter: bool,
    /// The attribute whose values are parts that mean little together, such as used and free memory.
    default_by: Option<String>,
    series: u64,
}

/// The key among a series' attributes that names a state, a mode or a direction.
fn key_of_parts(series: Series) -> Option<String> {
    let mut keys = Pairs::parse(series.attributes()).0.into_iter().map(|(key, _)| key);
    keys.find(|key| matches!(key.rsplit('.').next(), Some("state" | "mode" | "direction")))
}

impl Queries<'_> {
    pub fn metrics(
        &self,
        subject: &Subject,
        search: Option<&Needle>,
        paging: &Paging,
    ) -> Result<Metrics> {
        let mut metrics = despite_damage(|| self.all_metrics(subject, search.cloned()))?;
        Ok(Metrics { listing: self.page(paging, &mut metrics), metrics })
    }

    fn all_metrics(&self, subject: &Subject, search: Option<Needle>) -> Result<Vec<Metric>> {
        let (mut found, mut budget) = (BTreeMap::<_, Metric>::new(), self.answer_budget());
        let filter = PageFilter::new(&subject.filter, move |metric| {
            search.as_ref().is_none_or(|text| text.is_in(&metric.name)).then_some(Parts::NONE)
        });
        self.list_series(subject.range, filter, |series| {
            let (name, own) = (&series.descriptor().name, &series.descriptor().metric);
            let bytes = size_of::<Metric>() + name.len() + own.unit.len() + own.description.len();
            let metric = match found.entry((name.clone(), own.kind, own.unit.clone())) {
                Entry::Occupied(known) => known.into_mut(),
                // Metrics that are already listed still get all their series counted.
                Entry::Vacant(_) if !self.fits(&mut budget, bytes) => return Ok(true),
                Entry::Vacant(new) => new.insert(Metric {
                    name: name.clone(),
                    r#type: own.kind,
                    unit: own.unit.clone(),
                    default_by: key_of_parts(series),
                    ..Metric::default()
                }),
            };
            if own.description > metric.description {
                metric.description.clone_from(&own.description);
            }
            metric.counter |= own.kind == MetricKind::Sum && own.monotonic;
            metric.series += 1;
            Ok(true)
        })?;
        Ok(found.into_values().collect())
    }
}
