//! Suggests attribute keys and values. It needs what is common now rather than a census, so the API,
//! TraceQL and LogQL all draw on a sample of the newest rows.

use foldhash::HashMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::paging::{Listing, Paging};
use super::{Queries, Result};
use crate::model::{
    Batch, Column, Columns, Direction, Field, Owner, Page, Record, Scan, Selection, Stopped, Value,
};

const ATTRIBUTE_SAMPLE: SampleSize = SampleSize { pages: 4, page_rows: 25_000 };
/// An entry's size in the table of counts, beside the bytes of its text.
const ENTRY_BYTES: usize = 40;

#[derive(Clone, Copy)]
pub struct SampleSize {
    pub pages: usize,
    pub page_rows: usize,
}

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
        Ok(AttributeKeys { listing: self.page(paging, &mut attributes), attributes })
    }

    pub fn attribute_values(
        &self,
        selection: &Selection,
        key: &str,
        paging: &Paging,
    ) -> Result<AttributeValues> {
        let counts = self.commonest(selection, Some(key))?.into_iter();
        let mut values = counts.map(|(value, count)| ValueCount { value, count }).collect();
        Ok(AttributeValues { listing: self.page(paging, &mut values), values })
    }

    /// Calls `see` on the newest selected rows until it gives `false`. Rows that agree in their
    /// stream and in `columns` may be passed as one, with their count.
    pub(super) fn sample(
        &self,
        selection: Selection,
        columns: Columns,
        size: SampleSize,
        mut see: impl FnMut(&Batch, usize, u64) -> Result<bool>,
    ) -> Result<()> {
        let (mut scan, mut any_cut) =
            (Scan::new(selection, columns, Direction::Backward, size.page_rows), false);
        for _ in 0..size.pages {
            let Page { rows, next, horizon, partial, cut } =
                self.engine.scan(&scan, self.deadline)?;
            if partial {
                return Err(Stopped::TimedOut.into());
            }
            (scan.after, scan.horizon, any_cut) = (next, Some(horizon), any_cut || cut);
            let mut seen =
                rows.distinct_rows(columns).into_iter().map(|(row, count)| see(&rows, row, count));
            if seen.find(|more| !matches!(more, Ok(true))).transpose()?.is_some() || next.is_none()
            {
                break;
            }
        }
        self.mark_cut_if(any_cut && scan.after.is_some());
        Ok(())
    }

    /// The keys of the newest selected rows, or their values for `key`, each with its count.
    fn commonest(&self, selection: &Selection, key: Option<&str>) -> Result<Vec<(String, u64)>> {
        let (columns, owner) = (Columns::of(&[Column::Attributes, Column::Body]), Owner::Anyone);
        let field = key.map(|key| Field::attribute(owner, key));
        let (mut counts, mut budget) = (HashMap::<String, u64>::default(), self.answer_budget());
        self.sample(selection.clone(), columns, ATTRIBUTE_SAMPLE, |rows, row, count| {
            let record = Record::of_row(rows, row);
            let mut texts = match &field {
                None => record.attribute_keys(owner),
                Some(field) => {
                    let values = field.values(record).into_iter();
                    let values = values.filter(|value| !matches!(value, Value::Array(_)));
                    values.map(|value| value.to_text().into()).collect()
                }
            };
            texts.sort_unstable();
            texts.dedup();
            for text in texts {
                if let Some(known) = counts.get_mut(&text) {
                    *known += count;
                } else if self.fits(&mut budget, ENTRY_BYTES + text.len()) {
                    counts.insert(text, count);
                }
            }
            Ok(true)
        })?;
        let mut counts = Vec::from_iter(counts);
        counts.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        Ok(counts)
    }
}
