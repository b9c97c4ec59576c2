//! Packs the attributes that rows have of their own, as a column for each key.
//!
//! A row's *layout* lists its keys in order. A key's column has the values of the rows that have it:
//! as integers, or else as codes into its distinct texts. A row with a rare or a repeated key
//! *overflows*, and is stored whole in a column of texts.

use bytes::Bytes;
use foldhash::HashMap;

use super::bitmap::{Bitmap, Planes};
use super::codes::{self, NONE, Numbering};
use super::numbers::{Unpacker, pack_integers};
use super::templates::{Templates, TemplatesBuilder};
use super::texts::{self, Fetch, PackedTexts, TextColumn};
use super::{damaged, read_count, read_part, references, write_part};
use crate::model::{Texts, json};
use crate::storage::StorageError;
use crate::storage::blocks::Entries;
use crate::storage::embedded::backend::database::BLOCK_ROWS_MAX;
use crate::storage::embedded::disk::varint::write_varint;

/// The most keys that get a column in one block.
const KEYS_MAX: usize = 128;
const KEY_BYTES_MAX: usize = 256;
/// The most distinct values whose codes are packed by their frequencies, and not as references.
const FEW_VALUES: usize = 256;
/// The code of the layout of rows that overflow.
const OVERFLOW: u32 = 0;

const INTEGERS: u8 = 0;
const TEXTS: u8 = 1;

pub struct PackedAttributes<'a> {
    pub layouts: Vec<u8>,
    pub keys: Vec<(&'a str, PackedTexts)>,
    pub overflow: PackedTexts,
}

/// The keys of a block, each with its values.
#[derive(Default)]
struct Keys<'a> {
    all: Vec<(&'a str, Vec<&'a str>)>,
    numbers: HashMap<&'a str, u8>,
}

impl<'a> Keys<'a> {
    /// Splits a row into its layout and its values, unless that would lose anything of it. `layout`
    /// comes with that of the row before, which the row most likely has too.
    fn split(
        &mut self,
        row: &'a str,
        layout: &mut Vec<u8>,
        values: &mut Vec<&'a str>,
    ) -> Option<()> {
        values.clear();
        let (mut rest, mut seen) = (row, 0_u128);
        for pair in json::items(row) {
            rest = rest.strip_prefix(if values.is_empty() { '{' } else { ',' })?;
            rest = rest.get(pair.len()..).filter(|_| std::ptr::eq(rest.as_ptr(), pair.as_ptr()))?;
            let is_key = |number: &u8| {
                let key = self.all[usize::from(*number)].0;
                pair.get(1..)
                    .and_then(|it| it.strip_prefix(key))
                    .is_some_and(|it| it.starts_with('"'))
            };
            let number = match layout.get(values.len()).copied().filter(is_key) {
                Some(number) => number,
                None => {
                    let number = self.number_of(pair.get(1..json::quoted_length(pair)? - 1)?)?;
                    layout.truncate(values.len());
                    layout.push(number);
                    number
                }
            };
            seen = (seen & 1 << number == 0).then_some(seen | 1 << number)?;
            let value = pair.strip_prefix('"')?.get(self.all[usize::from(number)].0.len()..)?;
            values.push(value.strip_prefix("\":")?);
        }
        layout.truncate(values.len());
        (rest == if values.is_empty() { "" } else { "}" }).then_some(())
    }

    fn number_of(&mut self, key: &'a str) -> Option<u8> {
        self.numbers.get(key).copied().or_else(|| {
            let fits =
                self.all.len() < KEYS_MAX && key.len() <= KEY_BYTES_MAX && !key.contains('\\');
            fits.then(|| {
                self.all.push((key, Vec::new()));
                *self.numbers.entry(key).or_insert(self.all.len() as u8 - 1)
            })
        })
    }
}

pub fn pack<'a>(rows: &'a Texts, templates: &mut TemplatesBuilder) -> PackedAttributes<'a> {
    let (mut keys, mut layouts, mut overflow) = (Keys::default(), vec![Vec::new()], Vec::new());
    let (mut known, mut codes) =
        (HashMap::<Vec<u8>, u32>::default(), Vec::with_capacity(rows.len()));
    let (mut layout, mut values) = (Vec::new(), Vec::new());
    for row in rows.iter() {
        if keys.split(row, &mut layout, &mut values).is_none() {
            overflow.push(row);
            codes.push(OVERFLOW);
            continue;
        }
        layout
            .iter()
            .zip(&values)
            .for_each(|(key, value)| keys.all[usize::from(*key)].1.push(value));
        codes.push(known.get(&layout).copied().unwrap_or_else(|| {
            layouts.push(layout.clone());
            *known.entry(layout.clone()).or_insert(layouts.len() as u32 - 1)
        }));
    }
    let mut packed = Vec::new();
    write_varint(keys.all.len() as u64, &mut packed);
    keys.all.iter().for_each(|(key, _)| write_part(&mut packed, |it| it.extend(key.as_bytes())));
    write_varint(layouts.len() as u64, &mut packed);
    layouts.iter().for_each(|layout| write_part(&mut packed, |it| it.extend(layout)));
    Planes::pack(&codes, layouts.len(), &mut packed);

    let used = keys.all.iter().filter(|(_, values)| !values.is_empty());
    let keys = used.map(|(key, values)| (*key, pack_values(values, templates))).collect();
    let overflow = if overflow.is_empty() {
        PackedTexts::default()
    } else {
        texts::pack(overflow.into_iter(), templates)
    };
    PackedAttributes { layouts: packed, keys, overflow }
}

fn pack_values(values: &[&str], templates: &mut TemplatesBuilder) -> PackedTexts {
    let mut numbering = Numbering::with_capacity(values.len() / 4);
    let codes = Vec::from_iter(values.iter().map(|value| numbering.code_of(*value)));
    let integer =
        |text: &&str| text.parse().ok().filter(|it: &i64| itoa::Buffer::new().format(*it) == *text);
    let integers = numbering.distinct.iter().map(integer).collect::<Option<Vec<_>>>();
    let (count, mut head) = (numbering.distinct.len(), Vec::new());
    // Many integers take no more than their codes would.
    let is_direct = count == values.len() || integers.is_some() && count > FEW_VALUES;
    write_varint(if is_direct { values.len() } else { count } as u64, &mut head);
    write_part(&mut head, |part| match count {
        _ if is_direct => {}
        ..=FEW_VALUES => codes::pack(&codes, count, part),
        _ => references::pack(&codes, 0, part),
    });
    let Some(mut integers) = integers else {
        let packed = texts::pack(numbering.distinct.into_iter(), templates);
        return PackedTexts { head: [&head[..], &[TEXTS], &packed.head].concat(), ..packed };
    };
    if is_direct {
        integers = codes.iter().map(|code| integers[*code as usize]).collect();
    }
    head.push(INTEGERS);
    pack_integers(&integers, &mut head);
    PackedTexts { head, variables: Vec::new() }
}

/// Which keys each row of a block has.
pub struct Layouts {
    pub keys: Vec<String>,
    /// The numbers of each layout's keys.
    all: Vec<Vec<u8>>,
    codes: Planes,
    /// The rows that overflow.
    pub overflow: Bitmap,
}

impl Layouts {
    pub fn unpack(mut bytes: &[u8], length: usize) -> Option<Self> {
        let count = read_count(&mut bytes, KEYS_MAX)?;
        let key = |_| String::from_utf8(read_part(&mut bytes)?.into()).ok();
        let keys: Vec<_> = (0..count).map(key).collect::<Option<_>>()?;
        let count = read_count(&mut bytes, length + 1)?;
        let is_sound = |layout: &&[u8]| layout.iter().all(|key| usize::from(*key) < keys.len());
        let layout = |_| read_part(&mut bytes).filter(is_sound).map(Vec::from);
        let all = (0..count).map(layout).collect::<Option<_>>()?;
        let codes = Planes::unpack(&mut bytes, length, count)?;
        let overflow = codes.matching(&Vec::from_iter((0..count as u32).map(|it| it == OVERFLOW)));
        Some(Self { keys, all, codes, overflow })
    }

    /// The places in the list `rows` of those that overflow.
    pub fn overflowing(&self, rows: &[u32]) -> impl Iterator<Item = usize> {
        let places = if self.overflow.count() == 0 { 0..0 } else { 0..rows.len() };
        places.filter(|place| self.overflow.rank(rows[*place]).1)
    }

    /// The numbers of a row's keys.
    #[inline]
    pub fn of_row(&self, row: u32) -> &[u8] {
        self.all.get(self.codes.get(row)).map_or(&[], Vec::as_slice)
    }

    /// The rows that have the key with this number.
    fn with_key(&self, key: usize) -> Bitmap {
        self.codes.matching(&Vec::from_iter(self.all.iter().map(|it| it.contains(&(key as u8)))))
    }
}

/// One key's column.
pub struct KeyColumn<'a> {
    layouts: &'a Layouts,
    key: usize,
    packed_codes: Bytes,
    /// How many values it has.
    pub count: usize,
    pub values: KeyValues<'a>,
}

pub enum KeyValues<'a> {
    Integers(Bytes),
    /// The values as JSON.
    Texts(Box<TextColumn<'a>>),
}

impl<'a> KeyColumn<'a> {
    /// Opens the column of the key with this number in `layouts`.
    pub fn open(
        head: &Bytes,
        (layouts, key): (&'a Layouts, usize),
        templates: &'a Templates,
        fetch_variables: Fetch<'a>,
    ) -> Option<Self> {
        let mut bytes = &head[..];
        let count = read_count(&mut bytes, BLOCK_ROWS_MAX as usize)?;
        let packed_codes = head.slice_ref(read_part(&mut bytes)?);
        let (form, values) = (*bytes.split_off_first()?, head.slice_ref(bytes));
        let values = match form {
            INTEGERS => KeyValues::Integers(values),
            _ => KeyValues::Texts(
                TextColumn::new(&values, count, templates, fetch_variables)?.into(),
            ),
        };
        Some(Self { layouts, key, packed_codes, count, values })
    }

    /// The index among the values of each of `rows`, or [`NONE`].
    pub fn codes(&self, rows: &[u32]) -> Result<Vec<u32>, StorageError> {
        let (with_key, mut bytes) = (self.layouts.with_key(self.key), &self.packed_codes[..]);
        let (places, length) = (with_key.places(rows), with_key.count());
        let codes = match self.count {
            count if count == length => Some(places),
            count @ ..=FEW_VALUES => codes::pick(bytes, (length, count), &places),
            count => references::pick(&mut bytes, (length, 0), &places)
                .and_then(|(codes, values)| (values == count).then_some(codes)),
        };
        codes.ok_or_else(damaged)
    }

    /// The values with these `codes`.
    pub fn values_of(&self, codes: &[u32]) -> Result<Entries, StorageError> {
        match &self.values {
            KeyValues::Integers(packed) => {
                let integers = Unpacker::whole(packed, self.count).pick(codes, 0, |it| it);
                integers.map(Entries::Integers).ok_or_else(damaged)
            }
            KeyValues::Texts(column) => column.texts(codes).map(Entries::Texts),
        }
    }

    /// The values that `rows` need, and each row's index among them or [`NONE`].
    pub fn entries(&self, rows: &[u32]) -> Result<(Vec<u32>, Entries), StorageError> {
        let (mut codes, mut needed) = (self.codes(rows)?, Vec::new());
        if rows.len() < self.count {
            for code in codes.iter_mut().filter(|code| **code != NONE) {
                needed.push(*code);
                *code = needed.len() as u32 - 1;
            }
        } else {
            needed.extend(0..self.count as u32);
        }
        Ok((codes, self.values_of(&needed)?))
    }
}
