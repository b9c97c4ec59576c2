//! Reads a group's columns of attributes: one key's values, a search of all, or whole rows.

use super::group::Group;
use super::pieces::{self, OVERFLOW};
use crate::model::{Column, TextTest, Texts, searched};
use crate::storage::StorageError;
use crate::storage::blocks::{Coded, Entries, Verdict};
use crate::storage::embedded::packed::attributes::{KeyColumn, KeyValues, Layouts};
use crate::storage::embedded::packed::codes::NONE;
use crate::storage::embedded::packed::damaged;
use crate::storage::embedded::packed::texts::get_or_try;

type Result<T> = std::result::Result<T, StorageError>;

impl<'a> Group<'a> {
    /// The layouts, unless no row has an attribute of its own.
    fn layouts(&self) -> Result<Option<&Layouts>> {
        let unpack = || match self.fetch(pieces::of_column(Column::Attributes))? {
            packed if packed.is_empty() => Ok(None),
            packed => Layouts::unpack(&packed, self.len()).map(Some).ok_or_else(damaged),
        };
        get_or_try(&self.layouts, unpack).map(Option::as_ref)
    }

    fn key_column(&self, layouts: &Layouts, key: usize) -> Result<KeyColumn<'a>> {
        let (name, templates) = (pieces::of_key(&layouts.keys[key]), self.partition.templates()?);
        let places = layouts.places_in(Some(key));
        KeyColumn::unpack(&self.fetch(&name)?, places, templates, self.variables_of(&name))
            .ok_or_else(damaged)
    }

    /// The values that `rows` have for `key`.
    pub(super) fn attribute(&self, key: &str, rows: &[u32]) -> Result<Coded> {
        let layouts = self.layouts()?;
        let column = layouts.and_then(|it| Some((it, it.keys.iter().position(|own| own == key)?)));
        let (mut codes, entries) = match column {
            Some((layouts, key)) => self.key_column(layouts, key)?.entries(rows)?,
            None => (vec![NONE; rows.len()], Entries::Integers(Vec::new())),
        };
        const _: () = assert!(NONE.wrapping_add(Coded::FIRST) == Coded::NOTHING);
        for (code, row) in codes.iter_mut().zip(rows) {
            let overflows = layouts.is_some_and(|it| it.overflows(*row));
            *code = if overflows { Coded::UNCLEAR } else { code.wrapping_add(Coded::FIRST) };
        }
        Ok(Coded { codes, entries })
    }

    /// The attributes of `rows`, as they were stored.
    pub(super) fn attributes(&self, rows: &[u32]) -> Result<Texts> {
        let Some(layouts) = self.layouts()? else { return Ok(rows.iter().map(|_| "").collect()) };
        let mut is_used = vec![false; layouts.keys.len()];
        rows.iter()
            .flat_map(|row| layouts.of_row(*row))
            .for_each(|key| is_used[usize::from(*key)] = true);
        let column = |(key, is_used): (usize, bool)| match is_used {
            true => self.key_column(layouts, key)?.entries(rows),
            false => Ok((Vec::new(), Entries::Integers(Vec::new()))),
        };
        let columns = is_used.into_iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
        let (overflow, mut texts, mut is_sound) =
            (self.overflow(layouts, rows)?, Texts::default(), true);
        let mut overflow = overflow.iter();
        for (place, row) in rows.iter().enumerate() {
            texts.push_with(|text| {
                for (index, key) in
                    layouts.of_row(*row).iter().map(|key| usize::from(*key)).enumerate()
                {
                    text.extend([
                        if index == 0 { "{\"" } else { ",\"" },
                        &layouts.keys[key],
                        "\":",
                    ]);
                    match &columns[key] {
                        (codes, _) if codes[place] == NONE => is_sound = false,
                        (codes, Entries::Integers(all)) => {
                            text.push_str(itoa::Buffer::new().format(all[codes[place] as usize]))
                        }
                        (codes, Entries::Texts(all)) => {
                            text.push_str(all.get(codes[place] as usize))
                        }
                    }
                }
                match layouts.overflows(*row) {
                    true => text.extend(overflow.next()),
                    false => text.extend((!layouts.of_row(*row).is_empty()).then_some('}')),
                }
            });
        }
        is_sound.then_some(texts).ok_or_else(damaged)
    }

    /// The attributes of those of `rows` that overflow.
    fn overflow(&self, layouts: &Layouts, rows: &[u32]) -> Result<Texts> {
        if !rows.iter().any(|row| layouts.overflows(*row)) {
            return Ok(Texts::default());
        }
        let (places, length) = layouts.places_in(None);
        let own = rows.iter().map(|row| places[*row as usize]).filter(|place| *place != NONE);
        self.texts(OVERFLOW, length)?.ok_or_else(damaged)?.texts(&Vec::from_iter(own))
    }

    /// Raises the verdict of each of `rows` to whether one of its attributes' values passes `test`.
    pub(super) fn search_attributes(
        &self,
        test: &TextTest,
        rows: &[u32],
        verdicts: &mut [Verdict],
    ) -> Result<()> {
        let Some(layouts) = self.layouts()? else { return Ok(()) };
        // A value does not count if its key comes again in the stream, which only the row can tell.
        let may_repeat = self.query.is_none_or(|it| it.streams.iter().any(|it| it.repeats_a_gap));
        let found = if may_repeat { Verdict::Unsure } else { Verdict::Yes };
        let may_be_number = may_be_number(test);
        for key in 0..layouts.keys.len() {
            let column = self.key_column(layouts, key)?;
            let mut by_code = vec![Verdict::No; column.count + 1];
            match &column.values {
                KeyValues::Integers(all) if may_be_number => {
                    let passing = all.iter().map(|it| test.passes(itoa::Buffer::new().format(*it)));
                    by_code
                        .iter_mut()
                        .zip(passing)
                        .filter(|it| it.1)
                        .for_each(|(it, _)| *it = found);
                }
                KeyValues::Integers(_) => {}
                KeyValues::Texts(values) => {
                    // Escapes hide signs, and a double may be shown with other digits than it is stored with.
                    let is_disguised: fn(&str) -> bool = match may_be_number {
                        true => |template| template.contains('\\') || !template.starts_with('"'),
                        false => |template| template.contains('\\'),
                    };
                    let mut codes = Vec::from_iter(0..column.count as u32);
                    let stored = self.search_in((values, false), (test, is_disguised), &codes)?;
                    codes.retain(|code| stored[*code as usize] != Verdict::No);
                    for (code, json) in codes.iter().zip(values.texts(&codes)?.iter()) {
                        if searched::any_in_value(json, &mut |text| test.passes(text)) {
                            by_code[*code as usize] = found;
                        }
                    }
                }
            }
            for (verdict, row) in verdicts.iter_mut().zip(rows) {
                *verdict =
                    by_code[column.count.min(column.codes[*row as usize] as usize)].max(*verdict);
            }
        }
        let overflowing = verdicts.iter_mut().zip(rows).filter(|(_, row)| layouts.overflows(**row));
        overflowing.for_each(|(verdict, _)| *verdict = Verdict::Unsure.max(*verdict));
        Ok(())
    }
}

/// Whether a number may pass `test`, as far as its phrases tell.
fn may_be_number(test: &TextTest) -> bool {
    let is_numeric =
        |text: &str| text.bytes().all(|sign| sign.is_ascii_digit() || b".-".contains(&sign));
    test.phrases().clauses.iter().all(|clause| clause.iter().any(|phrase| is_numeric(&phrase.text)))
}
