//! JSON to protobuf, in one pass.

use std::borrow::Cow;
use std::{mem, ptr};

use super::error::{ParseError, Problem, excerpt};
use super::lexer::{Lexer, Result};
use super::{Document, MESSAGE_DEPTH_MAX, scalar};
use crate::model::Signal;
use crate::otlp::output::Output;
use crate::otlp::schema::{self, Enum, Field, FieldType, Message, any_value};

const UINT32: &str = "a whole number from 0 to 2^32 - 1";
const INT32: &str = "a whole number from -2^31 to 2^31 - 1";
const UINT64: &str = "a whole number from 0 to 2^64 - 1";
const INT64: &str = "a whole number from -2^63 to 2^63 - 1";

/// Transcodes the given signals, and skips any other as unknown.
pub fn document(signals: &[Signal], json: &[u8]) -> std::result::Result<Document, ParseError> {
    let mut reader = Reader {
        lexer: Lexer::new(json),
        output: Output::default(),
        depth: 0,
        document: Document::default(),
    };
    reader.root(signals).map_err(|error| *error)?;
    Ok(reader.document)
}

/// The field that holds a double in place of an integer `field`, if the message has such a choice.
fn double_beside(message: &Message, field: &Field) -> Option<&'static Field> {
    match field.json_name {
        "intValue" => message.field_named(b"doubleValue"),
        "asInt" => message.field_named(b"asDouble"),
        _ => None,
    }
}

struct Reader<'a> {
    lexer: Lexer<'a>,
    output: Output,
    depth: usize,
    document: Document,
}

impl Reader<'_> {
    fn root(&mut self, signals: &[Signal]) -> Result<()> {
        if self.lexer.peek().is_none() {
            return Ok(());
        }
        self.object(|reader, key| {
            let named =
                |signal: &Signal| Some((*signal, schema::request(*signal).field_named(key)?));
            let Some((signal, field)) = signals.iter().find_map(named) else {
                return reader.unknown_field(key);
            };
            reader.field(schema::request(signal), field)?;
            let mut protobuf = mem::take(&mut reader.output).finish();
            match &mut reader.document.requests[signal] {
                request if request.is_empty() => *request = protobuf,
                request => request.append(&mut protobuf),
            }
            Ok(())
        })?;
        match self.lexer.peek() {
            None => Ok(()),
            Some(_) => Err(self
                .lexer
                .unexpected("one document only (`cliffless import` sends a file of several)")),
        }
    }

    fn message(&mut self, message: &Message) -> Result<()> {
        let open = self.output.open();
        self.nested(|reader| {
            reader.object(|reader, key| match message.field_named(key) {
                Some(field) => reader.field(message, field),
                None => reader.unknown_field(key),
            })
        })?;
        self.output.close(open);
        Ok(())
    }

    fn field(&mut self, message: &Message, field: &Field) -> Result<()> {
        let read = if self.lexer.eat_null() {
            Ok(())
        } else if field.repeated {
            self.list(field)
        } else if let Some(double) = double_beside(message, field) {
            self.int_or_double(field, double)
        } else {
            self.output.tag(field.tag);
            self.value(field.kind)
        };
        read.map_err(|mut error| {
            error.field.get_or_insert(field.json_name);
            error
        })
    }

    /// Reads a whole number. JavaScript's SDK sends even 1e21 as an integer, which only `double` holds.
    fn int_or_double(&mut self, int: &Field, double: &Field) -> Result<()> {
        let text = self.lexer.word_or_string()?;
        if let Some(value) = scalar::integer::<i64>(&text) {
            self.output.tag(int.tag);
            match int.kind {
                FieldType::Sfixed64 => self.output.fixed(value.to_le_bytes()),
                _ => self.output.varint(value.cast_unsigned()),
            }
        } else {
            let is_beyond = |value: &f64| value.is_finite() && value.abs() >= i64::MAX as f64;
            let value = scalar::double(&text).filter(is_beyond);
            let value = value.ok_or_else(|| self.lexer.unexpected(INT64))?;
            self.output.tag(double.tag);
            self.output.fixed(value.to_le_bytes());
        }
        Ok(())
    }

    fn list(&mut self, field: &Field) -> Result<()> {
        if let Some(tag) = field.packed_tag() {
            self.output.tag(tag);
            let open = self.output.open();
            self.array(|reader| reader.value(field.kind))?;
            self.output.close(open);
            return Ok(());
        }
        // Among values, `null` is the empty value and holds its place. Elsewhere it is nothing.
        let keeps_null =
            matches!(field.kind, FieldType::Message(of) if ptr::eq(of, &any_value::TABLE));
        self.array(|reader| {
            if !reader.lexer.eat_null() {
                reader.output.tag(field.tag);
                reader.value(field.kind)?;
            } else if keeps_null {
                reader.output.tag(field.tag);
                reader.output.bytes(&[]);
            }
            Ok(())
        })
    }

    fn value(&mut self, kind: FieldType) -> Result<()> {
        match kind {
            FieldType::Message(message) => self.message(message),
            FieldType::String => self.string(),
            FieldType::Id { length } => self.id(length),
            FieldType::Enum(names) => self.enumeration(names),
            FieldType::Bytes => self.base64(),
            FieldType::Bool => self.scalar("true or false", scalar::boolean, |output, value| {
                output.varint(value.into());
            }),
            FieldType::Uint32 => self.scalar(UINT32, scalar::integer::<u32>, |output, value| {
                output.varint(value.into());
            }),
            FieldType::Sint32 => self.scalar(INT32, scalar::integer::<i32>, |output, value| {
                output.varint(((value << 1) ^ (value >> 31)).cast_unsigned().into());
            }),
            FieldType::Fixed32 => self.scalar(UINT32, scalar::integer::<u32>, |output, value| {
                output.fixed(value.to_le_bytes());
            }),
            FieldType::Int64 => self.scalar(INT64, scalar::integer::<i64>, |output, value| {
                output.varint(value.cast_unsigned());
            }),
            FieldType::Uint64 => self.scalar(UINT64, scalar::integer, Output::varint),
            FieldType::Fixed64 => self.scalar(UINT64, scalar::integer::<u64>, |output, value| {
                output.fixed(value.to_le_bytes());
            }),
            FieldType::Sfixed64 => self.scalar(INT64, scalar::integer::<i64>, |output, value| {
                output.fixed(value.to_le_bytes());
            }),
            FieldType::Double => self.scalar("a number", scalar::double, |output, value| {
                output.fixed(value.to_le_bytes());
            }),
        }
    }

    fn scalar<T>(
        &mut self,
        expected: &str,
        parse: impl Fn(&[u8]) -> Option<T>,
        write: impl Fn(&mut Output, T),
    ) -> Result<()> {
        let text = self.lexer.word_or_string()?;
        write(&mut self.output, parse(&text).ok_or_else(|| self.lexer.unexpected(expected))?);
        Ok(())
    }

    fn string(&mut self) -> Result<()> {
        let bytes = self.lexer.string()?;
        let text = str::from_utf8(&bytes).map(Cow::from).unwrap_or_else(|_| {
            self.document.repaired_strings += 1;
            String::from_utf8_lossy(&bytes)
        });
        self.output.bytes(text.as_bytes());
        Ok(())
    }

    fn base64(&mut self) -> Result<()> {
        let bytes = scalar::base64(&self.lexer.string()?);
        self.output.bytes(&bytes.ok_or_else(|| self.lexer.unexpected("base64"))?);
        Ok(())
    }

    fn id(&mut self, length: usize) -> Result<()> {
        let id = match self.lexer.peek() {
            Some(b'-' | b'0'..=b'9') => scalar::unreadable_id(self.lexer.word(), length),
            _ => scalar::id(&self.lexer.string()?, length),
        };
        self.output.bytes(&id);
        Ok(())
    }

    fn enumeration(&mut self, names: &Enum) -> Result<()> {
        let Some(number) = scalar::enumeration(names, &self.lexer.word_or_string()?) else {
            let known: Vec<_> = names.values.iter().map(|(name, _)| *name).collect();
            return Err(self.lexer.unexpected(&format!("a number or one of {}", known.join(", "))));
        };
        self.output.varint(i64::from(number).cast_unsigned());
        Ok(())
    }

    fn unknown_field(&mut self, key: &[u8]) -> Result<()> {
        self.document.unknown_key.get_or_insert_with(|| excerpt(key));
        self.skip()
    }

    fn skip(&mut self) -> Result<()> {
        match self.lexer.peek() {
            Some(b'{') => self.nested(|reader| reader.object(|reader, _| reader.skip())),
            Some(b'[') => self.nested(|reader| reader.array(Self::skip)),
            Some(b'"') => self.lexer.string().map(drop),
            _ => match self.lexer.word() {
                b"null" | b"true" | b"false" => Ok(()),
                word if scalar::double(word).is_some() => Ok(()),
                _ => Err(self.lexer.unexpected("a value")),
            },
        }
    }

    /// Reads one level deeper. Every recursion passes through here, so this bounds the stack.
    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.depth == MESSAGE_DEPTH_MAX {
            return Err(self.lexer.error(Problem::TooDeep));
        }
        self.depth += 1;
        read(self)?;
        self.depth -= 1;
        Ok(())
    }

    fn object(&mut self, mut member: impl FnMut(&mut Self, &[u8]) -> Result<()>) -> Result<()> {
        self.lexer.expect(b'{', "a JSON object")?;
        if self.lexer.eat(b'}') {
            return Ok(());
        }
        loop {
            let key = self.lexer.string()?;
            self.lexer.expect(b':', "`:`")?;
            member(self, &key)?;
            if !self.lexer.eat(b',') {
                return self.lexer.expect(b'}', "`,` or `}`");
            }
        }
    }

    fn array(&mut self, mut element: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.lexer.expect(b'[', "an array")?;
        if self.lexer.eat(b']') {
            return Ok(());
        }
        loop {
            element(self)?;
            if !self.lexer.eat(b',') {
                return self.lexer.expect(b']', "`,` or `]`");
            }
        }
    }
}
