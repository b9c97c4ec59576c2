//! Reads a group's columns of attributes: one key's values, a search of all, or whole rows.

use super::group::Group;
use super::pieces::{self, OVERFLOW};
use crate::model::{Column, TextTest, Texts, searched};
use crate::storage::StorageError;
use crate::storage::blocks::{Coded, Entries, Verdict, keep};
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

    /// The column of the key with this number, unless only rows that overflow have that key.
    fn key_column<'g>(&'g self, layouts: &'g Layouts, key: usize) -> Result<Option<KeyColumn<'g>>> {
        let (name, templates) = (pieces::of_key(&layouts.keys[key]), self.partition.templates()?);
        let head = Some(self.fetch(&name)?).filter(|head| !head.is_empty());
        let open =
            |head| KeyColumn::open(&head, (layouts, key), templates, self.variables_of(&name));
        head.map(|head| open(head).ok_or_else(damaged)).transpose()
    }

    /// The [entries](KeyColumn::entries) of a key's column. Without a key, no row has a value.
    fn entries(&self, key: Option<(&Layouts, usize)>, rows: &[u32]) -> Result<(Vec<u32>, Entries)> {
        match key.map(|(layouts, key)| self.key_column(layouts, key)).transpose()?.flatten() {
            Some(column) => column.entries(rows),
            None => Ok((vec![NONE; rows.len()], Entries::Integers(Vec::new()))),
        }
    }

    /// The values that `rows` have for `key`.
    pub(super) fn attribute(&self, key: &str, rows: &[u32]) -> Result<Coded> {
        let layouts = self.layouts()?;
        let column = layouts.and_then(|it| Some((it, it.keys.iter().position(|own| own == key)?)));
        let (mut codes, entries) = self.entries(column, rows)?;
        const _: () = assert!(NONE.wrapping_add(Coded::FIRST) == Coded::NOTHING);
        codes.iter_mut().for_each(|code| *code = code.wrapping_add(Coded::FIRST));
        let overflowing = layouts.into_iter().flat_map(|it| it.overflowing(rows));
        overflowing.for_each(|place| codes[place] = Coded::UNCLEAR);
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
            true => self.entries(Some((layouts, key)), rows),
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
                match layouts.overflow.rank(*row).1 {
                    true => text.extend(overflow.next()),
                    false => text.extend((!layouts.of_row(*row).is_empty()).then_some('}')),
                }
            });
        }
        is_sound.then_some(texts).ok_or_else(damaged)
    }

    /// The attributes of those of `rows` that overflow.
    fn overflow(&self, layouts: &Layouts, rows: &[u32]) -> Result<Texts> {
        let place = |index: usize| layouts.overflow.rank(rows[index]).0;
        match Vec::from_iter(layouts.overflowing(rows).map(place)) {
            places if places.is_empty() => Ok(Texts::default()),
            places => {
                self.texts(OVERFLOW, layouts.overflow.count())?.ok_or_else(damaged)?.texts(&places)
            }
        }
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
        for key in 0..layouts.keys.len() {
            let Some(column) = self.key_column(layouts, key)? else { continue };
            let passing = self.passing_values(&column, test)?;
            if !passing.is_empty() {
                let mut by_code = vec![Verdict::No; column.count + 1];
                passing.iter().for_each(|code| by_code[*code as usize] = found);
                for (verdict, code) in verdicts.iter_mut().zip(column.codes(rows)?) {
                    *verdict = by_code[column.count.min(code as usize)].max(*verdict);
                }
            }
        }
        layouts.overflowing(rows).for_each(|at| verdicts[at] = Verdict::Unsure.max(verdicts[at]));
        Ok(())
    }

    /// The codes of a column's values that pass `test`.
    fn passing_values(&self, column: &KeyColumn, test: &TextTest) -> Result<Vec<u32>> {
        let (mut codes, may_be_number) =
            (Vec::from_iter(0..column.count as u32), may_be_number(test));
        match &column.values {
            KeyValues::Integers(_) if may_be_number => {}
            KeyValues::Integers(_) => return Ok(Vec::new()),
            KeyValues::Texts(values) => {
                // Escapes hide signs, and a double may be shown with other digits than it is stored with.
                let is_disguised: fn(&str) -> bool = match may_be_number {
                    true => |template| template.contains('\\') || !template.starts_with('"'),
                    false => |template| template.contains('\\'),
                };
                let stored = self.search_in((values, false), (test, is_disguised), &codes)?;
                keep(&mut codes, |code, _| stored[code] != Verdict::No);
            }
        }
        let values = column.values_of(&codes)?;
        keep(&mut codes, |_, place| match &values {
            Entries::Integers(all) => test.passes(itoa::Buffer::new().format(all[place])),
            Entries::Texts(all) => {
                searched::any_in_value(all.get(place), &mut |it| test.passes(it))
            }
        });
        Ok(codes)
    }
}

/// Whether a number may pass `test`, as far as its phrases tell.
fn may_be_number(test: &TextTest) -> bool {
    let is_numeric =
        |text: &str| text.bytes().all(|sign| sign.is_ascii_digit() || b".-".contains(&sign));
    test.phrases().clauses.iter().all(|clause| clause.iter().any(|phrase| is_numeric(&phrase.text)))
}
