//! One of a line's labels as a field, so that the engine can filter and group by it.
//!
//! Its value is defined by building all the line's labels. But a stream tells where one label comes
//! from: nearly always the stream itself, one attribute, or one field of the line.

use std::borrow::Cow;
use std::sync::Arc;

use super::formats;
use super::line_labels::{
    self, EXTRACTED, LineLabels, ROW_FIELDS, SERVICE, STREAM_FIELDS, is_error,
};
use super::pipeline::{self, Stage, Unit};
use crate::model::{
    Batch, Columns, Computation, Computed, Field, Locus, Part, Stream, Value, attribute, json,
};
use crate::query::languages::label_name;

/// The text of a [`Reading::Unreadable`] where it holds.
const UNREADABLE: &str = "unreadable";

#[derive(Clone, Copy, Debug)]
pub enum Reading {
    /// The label's own value, which a series has.
    Shown,
    /// The value that a filter tests, which may be under the label's other name.
    Tested,
    /// Whether the tested value is not empty, and is no quantity of this unit.
    Unreadable(Unit),
}

#[derive(Debug)]
pub struct Label {
    /// The label's name, and then the others that are read in its place.
    names: Vec<String>,
    /// The stages before it, but for filters. So it lacks the errors that those give.
    stages: Vec<Stage>,
    reading: Reading,
}

impl Label {
    /// The field for the label `name`, as it is after `stages`.
    pub fn field(name: &str, stages: &[Stage], reading: Reading) -> Field {
        let others = line_labels::other_names(name).filter(|_| !matches!(reading, Reading::Shown));
        let names = std::iter::once(name.to_owned()).chain(others).collect();
        let stages = stages.iter().filter(|it| !matches!(it, Stage::Filter(_))).cloned().collect();
        Field::Computed(Computed(Arc::new(Self { names, stages, reading })))
    }

    fn parsers(&self) -> impl Iterator<Item = &Stage> {
        self.stages.iter().filter(|stage| matches!(stage, Stage::Json | Stage::Logfmt))
    }

    fn read(&self, entry: Option<LineLabels>) -> String {
        let entry = entry.unwrap_or_default();
        let text = match self.reading {
            Reading::Shown => entry.get(self.name()),
            _ => entry.tested(self.name()),
        };
        self.of_text(text.into()).into_owned()
    }

    fn of_text<'a>(&self, text: Cow<'a, str>) -> Cow<'a, str> {
        match self.reading {
            Reading::Unreadable(unit) if !text.is_empty() && unit.read(&text).is_none() => {
                UNREADABLE.into()
            }
            Reading::Unreadable(_) => "".into(),
            _ => text,
        }
    }
}

impl Computation for Label {
    fn name(&self) -> &str {
        &self.names[0]
    }

    fn locate(&self, stream: &Stream) -> Locus {
        let (name, attributes) = (self.name(), stream.attributes.parse());
        let may_parse = self
            .parsers()
            .any(|it| matches!(it, Stage::Logfmt) || stream.descriptor.inferred.fields);
        let may_parse = may_parse && !is_error(name);
        let is_edited = self.stages.iter().any(Stage::removes_labels);
        let related = Vec::from_iter(attributes.0.iter().filter(|(key, _)| self.reads_key(key)));
        if ROW_FIELDS.contains(&name) || may_parse && (is_edited || name.ends_with(EXTRACTED)) {
            return Locus::Row;
        } else if related.iter().any(|(_, value)| *value == Value::Empty) {
            let is_in_resource =
                stream.source.resource_pairs.0.iter().any(|(key, _)| self.reads_key(key));
            let is_alone =
                related.len() == 1 && !is_in_resource && !is_edited && !self.reads_intrinsics();
            let key = &related[0].0;
            return if is_alone && label_name(key) == name {
                Locus::Attribute(key.clone())
            } else {
                Locus::Row
            };
        }
        match may_parse && LineLabels::of(stream, &attributes).get(name).is_empty() {
            false => Locus::Stream,
            true if self.names.len() == 1 && self.parsers().count() == 1 => Locus::Body,
            true => Locus::Row,
        }
    }

    fn of_stream(&self, stream: &Stream) -> String {
        let line = if stream.descriptor.inferred.fields { "{}" } else { "" };
        self.read(pipeline::apply(
            &self.stages,
            LineLabels::of(stream, &stream.attributes.parse()),
            line,
        ))
    }

    fn of_row(&self, batch: &Batch, row: usize) -> String {
        self.read(pipeline::run(&self.stages, batch, row))
    }

    fn columns(&self) -> Columns {
        LineLabels::columns()
    }

    fn part_in<'a>(&self, body: &'a str) -> Part<'a> {
        let fields = match self.parsers().next() {
            // A structured body is parsed without its tags.
            _ if body.contains("\"$") => return Part::Unclear,
            Some(Stage::Json) => formats::of_object(body),
            _ => formats::logfmt(body),
        };
        fields.get(self.name()).map_or(Part::Absent, |part| Part::At(part))
    }

    fn of_part<'a>(&self, locus: &Locus, part: &'a str) -> Option<Cow<'a, str>> {
        let text = match locus {
            Locus::Body => formats::text_of(part),
            // Without a value of its own, the label may come from elsewhere.
            _ => {
                Some(attribute::text_of(part)).filter(|it| !it.is_empty() && !json::is_map(part))?
            }
        };
        Some(self.of_text(text))
    }

    fn shows_attributes(&self) -> bool {
        !matches!(self.reading, Reading::Unreadable(_)) && self.parsers().next().is_none()
    }

    fn reads_key(&self, key: &str) -> bool {
        // A map's members are named with its key and an underscore, which may change its spelling.
        let starts = [label_name(key), label_name(&format!("{key}_"))];
        self.names
            .iter()
            .any(|name| name == key || *name == starts[0] || name.starts_with(&starts[1]))
    }

    fn reads_intrinsics(&self) -> bool {
        let own = STREAM_FIELDS.into_iter().chain(ROW_FIELDS).chain([SERVICE]);
        own.into_iter().any(|field| self.names.iter().any(|name| name.starts_with(field)))
    }
}
