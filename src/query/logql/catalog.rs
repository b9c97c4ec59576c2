//! Lists log streams, labels, and the fields of the newest lines.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::formats;
use super::line_labels::{self, LineLabels, SERVICE};
use super::pipeline::{Pipeline, Unit};
use crate::model::{
    Aggregation, Column, Columns, Direction, Measure, Outputs, Selection, TimeRange,
};
use crate::query::completion::SampleSize;
use crate::query::languages::Labels;
use crate::query::{Queries, Result};

/// How many of the newest lines are sampled.
const SAMPLE_LINES: usize = 1000;

#[derive(Serialize)]
pub struct Stats {
    streams: usize,
    /// Always zero: Cliffless has no chunks.
    chunks: u64,
    entries: u64,
    /// An estimate, from the mean length of the newest lines.
    bytes: u64,
}

#[derive(Default)]
pub struct DetectedField {
    pub values: BTreeSet<String>,
    parsers: BTreeSet<&'static str>,
}

#[derive(Serialize)]
pub struct FieldSummary<'a> {
    label: &'a str,
    r#type: &'static str,
    cardinality: usize,
    parsers: &'a BTreeSet<&'static str>,
}

impl Pipeline {
    /// Selects all the lines of the pipeline's streams.
    fn streams(&self, range: TimeRange) -> Selection {
        Self { matchers: self.matchers.clone(), ..Self::default() }.selection(range)
    }
}

impl Queries<'_> {
    /// The streams of any of `pipelines`.
    pub fn log_streams(
        &self,
        pipelines: &[Pipeline],
        range: TimeRange,
    ) -> Result<BTreeSet<Labels>> {
        let (mut all, mut budget) = (BTreeSet::new(), self.answer_budget());
        for pipeline in pipelines {
            self.for_each_source(&pipeline.streams(range), |stream| {
                let labels = line_labels::stream_labels(&stream.source);
                Ok(all.contains(&labels)
                    || self.fits(&mut budget, labels.bytes()) && all.insert(labels))
            })?;
        }
        Ok(all)
    }

    /// Lists the values of the label `name`, or without one the label names.
    pub fn log_labels(
        &self,
        name: Option<&str>,
        pipeline: &Pipeline,
        range: TimeRange,
    ) -> Result<BTreeSet<String>> {
        if name == Some(SERVICE) {
            return Ok(self.service_names(pipeline.streams(range))?.into_iter().collect());
        }
        let (mut all, mut budget) = (BTreeSet::new(), self.answer_budget());
        self.for_each_source(&pipeline.streams(range), |stream| {
            Ok(self.fits(
                &mut budget,
                line_labels::stream_labels(&stream.source).list_in(name, &mut all),
            ))
        })?;
        Ok(all)
    }

    pub fn log_stats(&self, pipeline: &Pipeline, range: TimeRange) -> Result<Stats> {
        let counts = self.aggregate(
            &Aggregation::new(pipeline.streams(range), Measure::Count).for_outputs(Outputs::COUNTS),
        )?;
        let entries: u64 = counts.values().flatten().map(|(_, cell)| cell.count).sum();
        let columns = Columns::of(&[Column::Body]);
        let sample =
            self.first_rows(pipeline.streams(range), columns, Direction::Backward, SAMPLE_LINES)?;
        let mean = sample.body.parts().0.len() as f64 / sample.len().max(1) as f64;
        let streams = self.log_streams(std::slice::from_ref(pipeline), range)?.len();
        Ok(Stats { streams, chunks: 0, entries, bytes: (mean * entries as f64).round() as u64 })
    }

    /// The metadata of the newest lines, and what a parser would find in them.
    pub fn log_fields(
        &self,
        pipeline: &Pipeline,
        range: TimeRange,
    ) -> Result<BTreeMap<String, DetectedField>> {
        let size = SampleSize { pages: 1, page_rows: SAMPLE_LINES };
        let (mut all, mut budget) =
            (BTreeMap::<String, DetectedField>::new(), self.answer_budget());
        self.sample(pipeline.selection(range), LineLabels::columns(), size, |rows, row, _| {
            let (mut entry, line) = (LineLabels::of_row(rows, row), rows.body_text(row));
            let (parser, fields) = formats::json(&line)
                .map_or_else(|| ("logfmt", formats::logfmt(&line)), |it| ("json", it));
            entry.add_parsed(fields);
            let mut bytes = 0;
            for (labels, parser) in [(&entry.metadata, None), (&entry.parsed, Some(parser))] {
                for (name, value) in labels.iter() {
                    let field = all.entry(name.into()).or_default();
                    if field.values.insert(value.into()) {
                        bytes += size_of::<DetectedField>() + name.len() + value.len();
                    }
                    field.parsers.extend(parser);
                }
            }
            self.deadline.check()?;
            Ok(self.fits(&mut budget, bytes))
        })?;
        Ok(all)
    }
}

impl DetectedField {
    pub fn summary<'a>(&'a self, label: &'a str) -> FieldSummary<'a> {
        let fits = |r#type: &&str| {
            self.values.iter().all(|text| match *r#type {
                "int" => text.parse::<i64>().is_ok(),
                "float" => Unit::None.read(text).is_some(),
                "boolean" => text.parse::<bool>().is_ok(),
                _ => Unit::Duration.read(text).is_some(),
            })
        };
        let r#type =
            ["int", "float", "boolean", "duration"].into_iter().find(fits).unwrap_or("string");
        FieldSummary { label, r#type, cardinality: self.values.len(), parsers: &self.parsers }
    }
}
