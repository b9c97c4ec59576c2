//! Answers a log query with its lines, by stream.

use std::collections::BTreeMap;

use serde::ser::{SerializeMap, SerializeSeq};
use serde::{Serialize, Serializer};

use super::line_labels::LineLabels;
use super::pipeline::{self, Pipeline};
use crate::model::{Batch, Direction, TimeRange};
use crate::query::languages::Labels;
use crate::query::{Queries, Result};

/// A label's size in the answer, beside its name and value.
const LABEL_BYTES: usize = 16;

pub struct Lines {
    rows: Batch,
    /// Each line's row, and its other labels unless its stream's include them.
    streams: BTreeMap<Labels, Vec<(usize, Option<LineLabels>)>>,
    is_categorized: bool,
}

#[derive(Serialize)]
struct StreamLines<'a> {
    stream: &'a Labels,
    values: Vec<Line<'a>>,
}

struct Line<'a>(&'a Batch, usize, Option<&'a LineLabels>);

impl Queries<'_> {
    pub fn lines(
        &self,
        pipeline: &Pipeline,
        range: TimeRange,
        (direction, limit): (Direction, usize),
        is_categorized: bool,
    ) -> Result<Lines> {
        let rows =
            self.first_rows(pipeline.selection(range), LineLabels::columns(), direction, limit)?;
        let (mut streams, memory, mut budget) = (
            BTreeMap::<_, Vec<_>>::new(),
            self.engine.reserve_memory(self.deadline),
            self.answer_budget(),
        );
        for row in 0..rows.len() {
            self.deadline.check()?;
            let Some(mut entry) = pipeline::run(pipeline.late_stages(), &rows, row) else {
                continue;
            };
            let labels = [&entry.stream, &entry.metadata, &entry.parsed];
            let labels = labels.into_iter().flat_map(Labels::iter);
            let bytes: usize =
                labels.map(|(name, value)| LABEL_BYTES + name.len() + value.len()).sum();
            if !self.fits(&mut budget, rows.body.get(row).len() + bytes) {
                break;
            }
            memory.hold_page(budget.offered())?;
            let (labels, entry) = match is_categorized {
                true => (std::mem::take(&mut entry.stream), Some(entry)),
                false => (entry.into_labels(), None),
            };
            streams.entry(labels).or_default().push((row, entry));
        }
        Ok(Lines { rows, streams, is_categorized })
    }
}

/// Writes the keys in the order in which Grafana reads them.
impl Serialize for Lines {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let streams = self.streams.iter().map(|(stream, lines)| StreamLines {
            stream,
            values: lines
                .iter()
                .map(|(row, entry)| Line(&self.rows, *row, entry.as_ref()))
                .collect(),
        });
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("resultType", "streams")?;
        if self.is_categorized {
            map.serialize_entry("encodingFlags", &["categorize-labels"])?;
        }
        map.serialize_entry("result", &Vec::from_iter(streams))?;
        map.end()
    }
}

impl Serialize for Line<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let (Self(rows, row, entry), mut line) = (self, serializer.serialize_seq(None)?);
        line.serialize_element(&rows.time[*row].to_string())?;
        line.serialize_element(&rows.body_text(*row))?;
        entry.iter().try_for_each(|entry| line.serialize_element(entry))?;
        line.end()
    }
}
