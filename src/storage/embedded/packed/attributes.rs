//! Packs the attributes that rows have of their own, as a column for each key.
//!
//! A row's *layout* lists its keys in order. A key's column has the values of the rows that have it:
//! as integers, or else as codes into its distinct texts. A row with a rare or a repeated key
//! *overflows*, and is stored whole in a column of texts.

use bytes::Bytes;
use foldhash::HashMap;

use super::codes::{self, NONE, Numbering};
use super::numbers::pack_integers;
use super::templates::{Templates, TemplatesBuilder};
use super::texts::{self, Fetch, PackedTexts, TextColumn};
use super::{read_count, read_integers, read_part, write_part};
use crate::model::{Texts, json};
use crate::storage::StorageError;
use crate::storage::blocks::Entries;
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
    codes::pack(&codes, layouts.len(), &mut packed);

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
    match count {
        _ if is_direct => {}
        ..=FEW_VALUES => codes::pack(&codes, count, &mut head),
        _ => codes::pack_references(&codes, 0, &mut head),
    }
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
    codes: Vec<u32>,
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
        Some(Self { keys, all, codes: codes::unpack(&mut bytes, length, count)? })
    }

    #[inline]
    pub fn overflows(&self, row: u32) -> bool {
        self.codes[row as usize] == OVERFLOW
    }

    /// The numbers of a row's keys.
    #[inline]
    pub fn of_row(&self, row: u32) -> &[u8] {
        &self.all[self.codes[row as usize] as usize]
    }

    /// Each row's place in the column of a key, or without one in the overflow; or else [`NONE`].
    /// Also gives the length of that column.
    pub fn places_in(&self, key: Option<usize>) -> (Vec<u32>, usize) {
        let has_key = |(code, layout): (u32, &Vec<u8>)| match key {
            Some(key) => layout.contains(&(key as u8)),
            None => code == OVERFLOW,
        };
        let (has_key, mut length) = (Vec::from_iter((0..).zip(&self.all).map(has_key)), 0);
        let place = |code: &u32| {
            let has_key = has_key[*code as usize];
            length += u32::from(has_key);
            if has_key { length - 1 } else { NONE }
        };
        (self.codes.iter().map(place).collect(), length as usize)
    }
}

/// One key's values.
pub struct KeyColumn<'a> {
    /// Each row's index among the values, or [`NONE`].
    pub codes: Vec<u32>,
    pub count: usize,
    pub values: KeyValues<'a>,
}

pub enum KeyValues<'a> {
    Integers(Vec<i64>),
    /// The values as JSON.
    Texts(Box<TextColumn<'a>>),
}

impl<'a> KeyColumn<'a> {
    /// Unpacks a column, given the rows' [places](Layouts::places_in) in it.
    pub fn unpack(
        head: &Bytes,
        (mut places, length): (Vec<u32>, usize),
        templates: &'a Templates,
        fetch_variables: Fetch<'a>,
    ) -> Option<Self> {
        if length == 0 {
            return Some(Self { codes: places, count: 0, values: KeyValues::Integers(Vec::new()) });
        }
        let mut bytes = &head[..];
        let count = read_count(&mut bytes, length)?;
        let codes = match count {
            _ if count == length => None,
            ..=FEW_VALUES => Some(codes::unpack(&mut bytes, length, count)?),
            _ => {
                Some(codes::unpack_references(&mut bytes, length, 0).filter(|it| it.1 == count)?.0)
            }
        };
        if let Some(mut codes) = codes {
            codes.push(NONE);
            places.iter_mut().for_each(|place| *place = codes[length.min(*place as usize)]);
        }
        let values = match *bytes.split_off_first()? {
            INTEGERS => KeyValues::Integers(read_integers(&mut bytes, count)?),
            _ => KeyValues::Texts(
                TextColumn::new(&head.slice_ref(bytes), count, templates, fetch_variables)?.into(),
            ),
        };
        Some(Self { codes: places, count, values })
    }

    /// The values that `rows` need, and each row's index among them or [`NONE`].
    pub fn entries(&self, rows: &[u32]) -> Result<(Vec<u32>, Entries), StorageError> {
        let mut codes = Vec::from_iter(rows.iter().map(|row| self.codes[*row as usize]));
        let column = match &self.values {
            KeyValues::Integers(all) => return Ok((codes, Entries::Integers(all.clone()))),
            KeyValues::Texts(column) => column,
        };
        let mut needed = Vec::new();
        if rows.len() < self.count {
            for code in codes.iter_mut().filter(|code| **code != NONE) {
                needed.push(*code);
                *code = needed.len() as u32 - 1;
            }
        } else {
            needed.extend(0..self.count as u32);
        }
        Ok((codes, Entries::Texts(column.texts(&needed)?)))
    }
}
