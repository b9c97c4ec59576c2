//! Where a field's value lies, given a stream. That lets a read take one column, or one part of a
//! body, for a whole block of rows.

use std::borrow::Cow;
use std::fmt::Debug;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::attribute::{self, Gaps, List};
use super::field::{FieldValue, Visitor, any_in, visit_json};
use super::{Batch, Column, Columns, Field, Owner, Record, Stream, Value, json, template};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Locus {
    /// The stream decides the value.
    Stream,
    /// The value is that of this key among the row's own attributes.
    Attribute(String),
    /// The value is [a part](Field::part_in) of the body.
    Body,
    /// The body's template decides the value.
    Template,
    /// The value takes the whole row to work out.
    Row,
}

/// What a body has for a field.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    Absent,
    At(&'a str),
    /// No one part of the body tells the value.
    Unclear,
}

/// What a row has stored at a locus.
#[derive(Clone, Copy)]
pub enum Stored<'a> {
    Nothing,
    Integer(i64),
    Text(&'a str),
}

/// A text that a query language works out from a record, such as one of LogQL's labels.
pub trait Computation: Debug + Send + Sync {
    fn name(&self) -> &str;

    fn locate(&self, stream: &Stream) -> Locus;

    /// The text for all the rows of a stream that decides it.
    fn of_stream(&self, stream: &Stream) -> String;

    /// The text for a row that has [`Self::columns`].
    fn of_row(&self, batch: &Batch, row: usize) -> String;

    fn columns(&self) -> Columns;

    /// Finds the part that the text comes from, by the name. It must not depend on other digits.
    fn part_in<'a>(&self, body: &'a str) -> Part<'a>;

    /// The text for what is stored at `locus`, unless that does not tell it.
    fn of_part<'a>(&self, locus: &Locus, part: &'a str) -> Option<Cow<'a, str>>;

    /// Whether a row's text is its attribute's, wherever that is its locus, or else is empty.
    fn shows_attributes(&self) -> bool;

    /// Whether the text may depend on an attribute with this key.
    fn reads_key(&self, key: &str) -> bool;

    /// Whether the text may depend on more of a stream than attributes and the kind of its bodies.
    fn reads_intrinsics(&self) -> bool;
}

/// A shared [`Computation`]. It equals only its own copies.
#[derive(Clone, Debug)]
pub struct Computed(pub Arc<dyn Computation>);

impl PartialEq for Computed {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Computed {}

impl Field {
    /// Where the field's first value lies in the rows of `stream`.
    pub fn locate(&self, stream: &Stream) -> Locus {
        let Some(key) = self.row_attribute() else {
            return match self {
                Self::Computed(Computed(own)) => own.locate(stream),
                Self::Pattern => Locus::Template,
                _ if self.columns() == Columns::NONE => Locus::Stream,
                _ => Locus::Row,
            };
        };
        let is_shared = || key.any(stream.list(None), &mut |_| true) == Some(true);
        match key.gaps_in(&stream.attributes.0) {
            Gaps::Sole(name) => Locus::Attribute(name.into()),
            Gaps::Several => Locus::Row,
            Gaps::None if self.looks_in_bodies_of(stream) && !is_shared() => Locus::Body,
            Gaps::None => Locus::Stream,
        }
    }

    pub(super) fn looks_in_bodies_of(&self, stream: &Stream) -> bool {
        matches!(self, Self::Attribute(Owner::Anyone, _)) && stream.descriptor.inferred.fields
    }

    /// The columns that the field's value at `locus` is read from.
    pub fn columns_at(&self, locus: &Locus) -> Columns {
        match (self, locus) {
            (_, Locus::Stream) => Columns::NONE,
            (Self::Attribute(..), Locus::Attribute(_)) => Columns::of(&[Column::Attributes]),
            (Self::Attribute(..), Locus::Body) => Columns::of(&[Column::Body]),
            _ => self.columns(),
        }
    }

    /// The part of a body that holds the field's value, where its locus is [`Locus::Body`].
    pub fn part_in<'a>(&self, body: &'a str) -> Part<'a> {
        match self {
            Self::Computed(Computed(own)) => own.part_in(body),
            Self::Attribute(_, key) => {
                let mut part = Part::Absent;
                key.any(List::Whole(body), &mut |value| {
                    let start = value.as_ptr().addr() - body.as_ptr().addr();
                    part = match part {
                        Part::Absent => Part::At(&body[start..start + value.len()]),
                        _ => Part::Unclear,
                    };
                    false
                });
                part
            }
            _ => Part::Unclear,
        }
    }

    /// The part of a template that holds the field's value in all the bodies that have it.
    pub fn part_in_template<'a>(&self, template: &'a str) -> Part<'a> {
        let has_digit = |name: &str| template::variables(name).next().is_some();
        let is_hidden = match self {
            Self::Computed(Computed(own)) => has_digit(own.name()),
            Self::Attribute(_, key) => key.names().any(has_digit),
            _ => true,
        };
        // An escape such as `\u0061` may spell a letter of the key.
        if is_hidden || template.contains("\\0") { Part::Unclear } else { self.part_in(template) }
    }

    /// Whether `visit` accepts a value that `stored` stands for, or `None` if the row must tell.
    #[inline(always)]
    pub fn any_stored(
        &self,
        locus: &Locus,
        stored: Stored,
        mut visit: impl FnMut(FieldValue) -> bool,
    ) -> Option<bool> {
        match (self, stored) {
            // This case is apart so that it is inlined in a loop over a column of integers.
            (Self::Attribute(..), Stored::Integer(int)) => {
                Some(visit(FieldValue::Other(&ManuallyDrop::new(Value::Int(int)))))
            }
            _ => self.any_other_stored(locus, stored, &mut visit),
        }
    }

    fn any_other_stored(&self, locus: &Locus, stored: Stored, visit: Visitor) -> Option<bool> {
        Some(match (self, stored) {
            (Self::Attribute(..), Stored::Nothing) => false,
            (Self::Attribute(..), Stored::Text(json)) => {
                attribute::any_in_value(json, &mut |json| visit_json(json, visit))
            }
            (Self::Computed(_), Stored::Integer(int)) => {
                return self.any_other_stored(
                    locus,
                    Stored::Text(itoa::Buffer::new().format(int)),
                    visit,
                );
            }
            (Self::Computed(_), Stored::Nothing) if *locus == Locus::Body => {
                visit(FieldValue::Text(""))
            }
            (Self::Computed(Computed(own)), Stored::Text(part)) => {
                visit(FieldValue::Text(&own.of_part(locus, part)?))
            }
            (Self::Pattern, Stored::Text(text)) => {
                visit(FieldValue::Text(&template::pattern(text)))
            }
            _ => return None,
        })
    }

    /// Whether `visit` accepts one of a row's values at `locus`.
    pub fn any_at(&self, locus: &Locus, (batch, row): (&Batch, usize), visit: Visitor) -> bool {
        let stored = match (self, locus) {
            (Self::Attribute(_, key), Locus::Body) => {
                return any_in(List::Whole(batch.body.get(row)), key, visit) == Some(true);
            }
            (_, Locus::Attribute(key)) => Some(
                json::member(batch.own_attributes(row), key).map_or(Stored::Nothing, Stored::Text),
            ),
            (_, Locus::Body) => match self.part_in(batch.body.get(row)) {
                Part::Absent => Some(Stored::Nothing),
                Part::At(part) => Some(Stored::Text(part)),
                Part::Unclear => None,
            },
            _ => None,
        };
        let answer = stored.and_then(|stored| self.any_stored(locus, stored, &mut *visit));
        answer.or_else(|| self.any(Record::of_row(batch, row), visit)) == Some(true)
    }
}
