//! Selects series by their metric's name and unit, and by the API's filters.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::model::{
    Filter, GroupKey, Metric, Parts, Record, Series, SeriesFilter, SeriesTable, Source,
};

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
        let known = self.known.lock().get(&series.id()).copied();
        known.unwrap_or_else(|| {
            let is_wanted = self.filter.for_stream(&series.to_stream()).is_some();
            *self.known.lock().entry(series.id()).or_insert(is_wanted)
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
        let of_source = |source: &Source| {
            let key = GroupKey { service: source.service.clone(), ..GroupKey::default() };
            self.filter.evaluate(Record::of_key(&key))
        };
        table.retain_by_source(&mut rows, of_source, |series| self.accepts(series));
        rows
    }
}
