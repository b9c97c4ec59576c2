//! Selects series by their metric's name and unit, and by the API's filters.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::model::{Filter, GroupKey, Metric, Parts, Record, Series, SeriesFilter, SeriesTable};

/// Gives what to read of a metric, or `None` if it is not wanted.
type PartsOf = Box<dyn Fn(&Metric) -> Option<Parts> + Send + Sync>;

pub struct PageFilter {
    parts: PartsOf,
    filter: Filter,
    /// The answer for each series whose attributes had to be looked at. Every partition asks again.
    known: Mutex<HashMap<u64, bool>>,
}

impl PageFilter {
    pub fn new(
        filter: &Filter,
        parts: impl Fn(&Metric) -> Option<Parts> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { parts: Box::new(parts), filter: filter.clone(), known: Mutex::default() })
    }

    fn accepts(&self, series: Series) -> bool {
        let key = GroupKey { service: series.source().service.clone(), ..GroupKey::default() };
        self.filter.evaluate(Record::of_key(&key)).unwrap_or_else(|| {
            let known = self.known.lock().get(&series.id()).copied();
            let is_wanted =
                known.unwrap_or_else(|| self.filter.for_stream(&series.to_stream()).is_some());
            self.known.lock().insert(series.id(), is_wanted);
            is_wanted
        })
    }
}

impl std::fmt::Debug for PageFilter {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.filter.fmt(out)
    }
}

impl SeriesFilter for PageFilter {
    fn parts(&self, metric: &Metric) -> Option<Parts> {
        (self.parts)(metric)
    }

    fn rows(&self, table: &SeriesTable) -> Vec<u32> {
        let mut rows = table.rows_described(|descriptor| self.parts(&descriptor.into()).is_some());
        if !self.filter.leaves().is_empty() {
            rows.retain(|row| self.accepts(table.get(*row)));
        }
        rows
    }
}
