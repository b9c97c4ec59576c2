//! Reads the requests of Prometheus's remote write, versions 1.0 and 2.0.

use super::labels::LABELS_MAX;
use super::series::{Label, Metadata, Series, SeriesWriter};
use super::{FormatError, Reserve, Result, Transcoded};
use crate::otlp::wire::{FIXED64, Fields, LENGTH, Tag, VARINT};

const fn message(number: Tag) -> Tag {
    number << 3 | LENGTH
}

const fn number(number: Tag) -> Tag {
    number << 3 | VARINT
}

const SAMPLES: Tag = message(2);
const SAMPLE_VALUE: Tag = 1 << 3 | FIXED64;
const SAMPLE_TIME: Tag = number(2);

/// The fields of `prometheus.WriteRequest`.
mod v1 {
    use super::{Tag, message};

    pub const SERIES: Tag = message(1);
    pub const LABELS: Tag = message(1);
    pub const LABEL_NAME: Tag = message(1);
    pub const LABEL_VALUE: Tag = message(2);
    pub const HISTOGRAMS: Tag = message(4);
}

/// The fields of `io.prometheus.write.v2.Request`.
mod v2 {
    use super::{Tag, message, number};

    pub const SYMBOLS: Tag = message(4);
    pub const SERIES: Tag = message(5);
    pub const LABELS: Tag = message(1);
    pub const LABELS_UNPACKED: Tag = number(1);
    pub const HISTOGRAMS: Tag = message(3);
    pub const METADATA: Tag = message(5);
    pub const TYPE: Tag = number(1);
    pub const HELP: Tag = number(3);
    pub const UNIT: Tag = number(4);
    pub const COUNTER: u64 = 1;
    pub const GAUGE: u64 = 2;
}

pub fn version_1(body: &[u8], reserve: Reserve) -> Result<Transcoded> {
    let (mut writer, mut labels) = (SeriesWriter::new(reserve), Vec::new());
    if Fields(body).tag()? == Some(v2::SYMBOLS) {
        let cause = "it is of version 2.0, which its Content-Type must then say";
        return Err(FormatError::Malformed(cause.into()));
    }
    for series in Fields(body).each(v1::SERIES) {
        let (mut fields, mut points) = (Fields(series?), None);
        labels.clear();
        loop {
            let rest = fields;
            match fields.tag()? {
                None => break,
                Some(v1::LABELS) if labels.len() <= LABELS_MAX => {
                    labels.push(label(fields.bytes()?)?)
                }
                Some(tag) => {
                    points.get_or_insert(rest);
                    fields.skip(tag)?;
                }
            }
        }
        let series = Series::new(&labels, Metadata::default());
        write_points(&mut writer, series, (points.unwrap_or(fields), v1::HISTOGRAMS))?;
    }
    Ok(writer.finish())
}

#[inline]
fn label(message: &[u8]) -> Result<Label<'_>> {
    let (mut fields, mut label) = (Fields(message), Label::default());
    while let Some(tag) = fields.tag()? {
        match tag {
            v1::LABEL_NAME => label.0 = fields.bytes()?,
            v1::LABEL_VALUE => label.1 = fields.bytes()?,
            _ => fields.skip(tag)?,
        }
    }
    Ok(label)
}

pub fn version_2(body: &[u8], reserve: Reserve) -> Result<Transcoded> {
    let table_bytes = Fields(body).each(v2::SYMBOLS).count() * size_of::<&[u8]>();
    if Fields(body).tag()? == Some(v1::SERIES) {
        let cause = "it is of version 1.0, though its Content-Type says 2.0";
        return Err(FormatError::Malformed(cause.into()));
    } else if !reserve(table_bytes) {
        return Err(FormatError::NoRoom);
    }
    let symbols = Symbols(Fields(body).each(v2::SYMBOLS).collect::<std::result::Result<_, _>>()?);
    let mut reserve = |bytes| reserve(table_bytes + bytes);
    let (mut writer, mut texts, mut labels) = (SeriesWriter::new(&mut reserve), vec![], vec![]);
    for series in Fields(body).each(v2::SERIES) {
        let (whole, mut metadata) = (Fields(series?), Metadata::default());
        let mut fields = whole;
        texts.clear();
        while let Some(tag) = fields.tag()? {
            match tag {
                v2::LABELS | v2::LABELS_UNPACKED => {
                    let mut references = Fields(fields.value(tag)?);
                    while !references.0.is_empty() && texts.len() < 2 * (LABELS_MAX + 1) {
                        texts.push(symbols.next(&mut references)?);
                    }
                }
                v2::METADATA => metadata = symbols.metadata(Fields(fields.bytes()?))?,
                _ => fields.skip(tag)?,
            }
        }
        let (pairs, []) = texts.as_chunks::<2>() else {
            return Err(FormatError::Malformed("a label has a name but no value".into()));
        };
        labels.clear();
        labels.extend(pairs.iter().map(|[name, value]| (*name, *value)));
        write_points(&mut writer, Series::new(&labels, metadata), (whole, v2::HISTOGRAMS))?;
    }
    Ok(writer.finish())
}

/// The texts of a request of version 2.0, which its series name by number.
struct Symbols<'a>(Vec<&'a [u8]>);

impl<'a> Symbols<'a> {
    #[inline]
    fn next(&self, references: &mut Fields) -> Result<&'a [u8]> {
        let symbol = usize::try_from(references.varint()?).ok().and_then(|it| self.0.get(it));
        symbol
            .copied()
            .ok_or_else(|| FormatError::Malformed("it lacks a symbol that it uses".into()))
    }

    fn metadata(&self, mut fields: Fields) -> Result<Metadata<'a>> {
        let mut metadata = Metadata::default();
        while let Some(tag) = fields.tag()? {
            match tag {
                v2::TYPE => {
                    let kind =
                        Some(fields.varint()?).filter(|it| [v2::COUNTER, v2::GAUGE].contains(it));
                    metadata.is_counter = kind.map(|kind| kind == v2::COUNTER);
                }
                v2::HELP => metadata.help = self.next(&mut fields)?,
                v2::UNIT => metadata.unit = self.next(&mut fields)?,
                _ => fields.skip(tag)?,
            }
        }
        Ok(metadata)
    }
}

/// Writes the samples and histograms among a series' `fields`.
#[inline]
fn write_points(
    writer: &mut SeriesWriter,
    series: std::result::Result<Series, &'static str>,
    (mut fields, histograms): (Fields, Tag),
) -> Result<()> {
    while let Some(tag) = fields.tag()? {
        match &series {
            _ if tag != SAMPLES && tag != histograms => fields.skip(tag)?,
            Ok(series) if tag == histograms => writer.histogram(series, fields.bytes()?)?,
            Ok(series) => {
                let (millis, value) = sample(Fields(fields.bytes()?))?;
                writer.sample(series, millis, value)?;
            }
            Err(reason) => {
                writer.reject(reason, 1);
                fields.skip(tag)?;
            }
        }
    }
    Ok(())
}

#[inline]
fn sample(mut fields: Fields) -> Result<(i64, f64)> {
    let (mut millis, mut value) = (0, 0.0);
    while let Some(tag) = fields.tag()? {
        match tag {
            SAMPLE_VALUE => value = fields.double()?,
            SAMPLE_TIME => millis = fields.varint()?.cast_signed(),
            _ => fields.skip(tag)?,
        }
    }
    Ok((millis, value))
}
