//! Attribute keys and values, for completion.

use foldhash::HashMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::paging::{Listing, Paging};
use super::{Queries, Result};
use crate::model::{Column, Columns, Direction, Page, Scan, Selection, Stopped};

/// Completion needs what is common now, not a census.
const ROWS_MAX: usize = 100_000;
const PAGE_ROWS: usize = 25_000;

#[derive(Serialize, ToSchema)]
pub struct AttributeKeys {
    attributes: Vec<KeyCount>,
    #[serde(flatten)]
    listing: Listing,
}

#[derive(Serialize, ToSchema)]
struct KeyCount {
    key: String,
    count: u64,
}

#[derive(Serialize, ToSchema)]
pub struct AttributeValues {
    values: Vec<ValueCount>,
    #[serde(flatten)]
    listing: Listing,
}

#[derive(Serialize, ToSchema)]
struct ValueCount {
    value: String,
    count: u64,
}

impl Queries<'_> {
    pub fn attribute_keys(&self, selection: &Selection, paging: &Paging) -> Result<AttributeKeys> {
        let counts = self.commonest(selection, None)?.into_iter();
        let mut attributes = counts.map(|(key, count)| KeyCount { key, count }).collect();
        Ok(AttributeKeys { listing: paging.cut(&mut attributes), attributes })
    }

    pub fn attribute_values(
        &self,
        selection: &Selection,
        key: &str,
        paging: &Paging,
    ) -> Result<AttributeValues> {
        let counts = self.commonest(selection, Some(key))?.into_iter();
        let mut values = counts.map(|(value, count)| ValueCount { value, count }).collect();
        Ok(AttributeValues { listing: paging.cut(&mut values), values })
    }

    /// The keys of the newest selected rows, or their values for `key`, each with its count.
    fn commonest(&self, selection: &Selection, key: Option<&str>) -> Result<Vec<(String, u64)>> {
        let columns = Columns::of(&[Column::Attributes]);
        let mut scan = Scan::new(selection.clone(), columns, Direction::Backward, PAGE_ROWS);
        let mut counts = HashMap::<String, u64>::default();
        let mut rows_left = ROWS_MAX;
        while rows_left > 0 {
            scan.limit = PAGE_ROWS.min(rows_left);
            let Page { rows, next, horizon, partial } = self.engine.scan(&scan, self.deadline)?;
            if partial {
                return Err(Stopped::TimedOut.into());
            }
            // Rows that have the same attributes are parsed once.
            let mut alike = HashMap::<_, (usize, u64)>::default();
            for row in 0..rows.len() {
                alike.entry((rows.stream[row], rows.own_attributes(row))).or_insert((row, 0)).1 +=
                    1;
            }
            for (row, count) in alike.into_values() {
                let lists = [&rows.attributes_of(row), &rows.stream_of(row).source.resource_pairs];
                let mut texts: Vec<_> = match key {
                    None => {
                        lists.iter().flat_map(|list| &list.0).map(|(key, _)| key.into()).collect()
                    }
                    Some(key) => {
                        lists.iter().flat_map(|list| list.get(key)).map(|v| v.to_text()).collect()
                    }
                };
                texts.sort_unstable();
                texts.dedup();
                texts
                    .into_iter()
                    .for_each(|text| *counts.entry(text.into_owned()).or_default() += count);
            }
            rows_left = if next.is_some() { rows_left - rows.len() } else { 0 };
            (scan.after, scan.horizon) = (next, Some(horizon));
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        Ok(counts)
    }
}
