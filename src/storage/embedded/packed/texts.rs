//! Packs a column of texts as [templates](crate::model::template) and variables.
//!
//! It makes two pieces. The *head* has each row's template, and so answers most searches for words.
//! The *variables* are by template and by hole, and are read only when they could matter.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use bytes::Bytes;

use super::codes::{self, Numbering};
use super::slot::{self, Alphabet, Slot};
use super::templates::{Templates, TemplatesBuilder};
use super::{
    compress, damaged, inflate, read_count, read_part, read_texts, write_part, write_texts,
};
use crate::model::{Part, Texts, template};
use crate::storage::StorageError;
use crate::storage::blocks::{Coded, Entries};
use crate::storage::embedded::disk::varint::{read_varint, write_varint};

type Result<T> = std::result::Result<T, StorageError>;

/// The code of a *loose* text, which is stored whole. Templates have the codes that follow.
pub(super) const LOOSE: u32 = 0;
/// The longest text that gets a template.
const TEXT_BYTES_MAX: usize = 16 << 10;
/// The fewest rows of a template that get slots of their own. The variables of rarer ones are
/// compressed together.
const SLOT_ROWS_MIN: usize = 8;

#[derive(Default)]
pub struct PackedTexts {
    pub head: Vec<u8>,
    pub variables: Vec<u8>,
}

pub fn pack<'a>(
    texts: impl Iterator<Item = &'a str>,
    templates: &mut TemplatesBuilder,
) -> PackedTexts {
    let (mut ids, mut codes, mut loose) =
        (Numbering::with_capacity(0), Vec::new(), Texts::default());
    ids.seed(codes::NONE);
    // The variables of each template, row after row, and how many rows it has.
    let mut by_code = vec![(Vec::new(), 0)];
    let (mut template, mut own, mut last) = (String::new(), Vec::new(), None);
    for text in texts {
        let code = match last {
            Some((last, code)) if code != LOOSE && last == text => code,
            _ if text.len() > TEXT_BYTES_MAX => LOOSE,
            _ => {
                template.clear();
                own.clear();
                template::split(text, &mut template, |variable| own.push(variable));
                templates.id_of(&template).map_or(LOOSE, |id| ids.code_of(id))
            }
        };
        by_code.resize(ids.distinct.len(), (Vec::new(), 0));
        let (variables, rows) = &mut by_code[code as usize];
        if code == LOOSE {
            loose.push(text)
        } else {
            variables.extend_from_slice(&own)
        }
        *rows += 1;
        codes.push(code);
        last = Some((text, code));
    }
    let mut packed = PackedTexts::default();
    let alphabet = pack_variables(&by_code[1..], &mut packed.variables);
    write_varint(ids.distinct.len() as u64 - 1, &mut packed.head);
    codes::pack_indexes(&ids.distinct[1..], &mut packed.head);
    codes::pack(&codes, ids.distinct.len(), &mut packed.head);
    write_varint(alphabet.0, &mut packed.head);
    write_texts(&loose, &mut packed.head);
    packed
}

/// Packs each template's variables, and gives the signs that they have.
fn pack_variables(by_template: &[(Vec<&str>, usize)], into: &mut Vec<u8>) -> Alphabet {
    let (mut signs, mut pooled, mut column) = (0, String::new(), Vec::new());
    for (variables, rows) in by_template.iter().filter(|(variables, _)| !variables.is_empty()) {
        let holes = variables.len() / rows;
        let of_hole = |hole: usize| variables[hole..].iter().step_by(holes).copied();
        if *rows < SLOT_ROWS_MIN {
            (0..holes).flat_map(of_hole).for_each(|variable| pooled.extend([variable, " "]));
            continue;
        }
        write_part(into, |slots| {
            for hole in 0..holes {
                column.clear();
                column.extend(of_hole(hole));
                write_part(slots, |part| signs |= slot::pack(&column, part).0);
            }
        });
    }
    if !pooled.is_empty() {
        into.extend(compress(pooled.as_bytes()));
    }
    Alphabet(signs | Alphabet::of(&pooled).0)
}

/// Reads a piece.
pub type Fetch<'a> = Box<dyn Fn() -> Result<Bytes> + 'a>;

/// A packed column, whose parts are unpacked as they are needed.
pub struct TextColumn<'a> {
    pub(super) templates: &'a Templates,
    /// The template of each code after [`LOOSE`].
    pub(super) ids: Vec<u32>,
    pub(super) codes: Vec<u32>,
    /// The signs that the variables have.
    pub(super) alphabet: Alphabet,
    packed_loose: Bytes,
    fetch_variables: Fetch<'a>,
    loose: OnceCell<Texts>,
    ordinals: OnceCell<Ordinals>,
    variables: OnceCell<Variables>,
}

pub(super) struct Ordinals {
    /// How many earlier rows have each row's code.
    pub of_rows: Vec<u32>,
    /// How many rows have each code.
    pub counts: Vec<u32>,
}

struct Variables {
    bytes: Bytes,
    /// Where each template's variables lie: in `bytes` if it has slots, and else in `pooled`.
    places: Vec<Range<usize>>,
    /// Where the frame of the pooled variables starts.
    frame: usize,
    pooled: OnceCell<Option<Texts>>,
}

/// Gives the value in `cell`, which `make` makes if there is none.
pub fn get_or_try<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

impl<'a> TextColumn<'a> {
    pub fn new(
        head: &Bytes,
        length: usize,
        templates: &'a Templates,
        fetch_variables: Fetch<'a>,
    ) -> Option<Self> {
        let mut bytes = &head[..];
        let count = read_count(&mut bytes, length)?;
        let ids = codes::unpack_indexes(&mut bytes, count, templates.len())?;
        let codes = codes::unpack(&mut bytes, length, count + 1)?;
        let alphabet = Alphabet(read_varint(&mut bytes)?);
        let (packed_loose, (loose, ordinals, variables)) =
            (head.slice_ref(bytes), Default::default());
        Some(Self {
            templates,
            ids,
            codes,
            alphabet,
            packed_loose,
            fetch_variables,
            loose,
            ordinals,
            variables,
        })
    }

    pub(super) fn ordinals(&self) -> &Ordinals {
        self.ordinals.get_or_init(|| {
            let mut counts = vec![0; self.ids.len() + 1];
            let ordinal = |code: &u32| {
                counts[*code as usize] += 1;
                counts[*code as usize] - 1
            };
            Ordinals { of_rows: self.codes.iter().map(ordinal).collect(), counts }
        })
    }

    fn loose(&self, row: u32) -> Result<&str> {
        let Ordinals { of_rows, counts } = self.ordinals();
        let count = counts[LOOSE as usize] as usize;
        let read = || {
            read_texts(&self.packed_loose, count).filter(|it| it.len() == count).ok_or_else(damaged)
        };
        Ok(get_or_try(&self.loose, read)?.get(of_rows[row as usize] as usize))
    }

    fn variables(&self) -> Result<&Variables> {
        get_or_try(&self.variables, || {
            let bytes = (self.fetch_variables)()?;
            let (mut rest, mut pooled) = (&bytes[..], 0);
            let place = |(id, rows): (&u32, &u32)| match (self.templates.holes(*id), *rows as usize)
            {
                (holes, rows) if holes == 0 || rows < SLOT_ROWS_MIN => {
                    pooled += holes * rows;
                    Some(pooled - holes * rows..pooled)
                }
                _ => {
                    let length = read_part(&mut rest)?.len();
                    Some(bytes.len() - rest.len() - length..bytes.len() - rest.len())
                }
            };
            let places = self.ids.iter().zip(&self.ordinals().counts[1..]).map(place);
            let places = places.collect::<Option<_>>().ok_or_else(damaged)?;
            let frame = bytes.len() - rest.len();
            Ok(Variables { bytes, places, frame, pooled: OnceCell::new() })
        })
    }

    /// The slots for some `holes` of the template with `code`. A slot is `None` if `may_matter`
    /// rules out its alphabet.
    pub(super) fn slots(
        &self,
        code: u32,
        holes: Range<usize>,
        may_matter: impl Fn(usize, Alphabet) -> bool,
    ) -> Result<Vec<Option<Slot<'_>>>> {
        if holes.is_empty() {
            return Ok(Vec::new());
        }
        let Variables { bytes, places, frame, pooled } = self.variables()?;
        let (place, rows) =
            (places[code as usize - 1].clone(), self.ordinals().counts[code as usize] as usize);
        if rows < SLOT_ROWS_MIN {
            let split = || {
                Some(
                    String::from_utf8(inflate(&bytes[*frame..])?)
                        .ok()?
                        .split_terminator(' ')
                        .collect(),
                )
            };
            let pooled: Option<&Texts> = pooled.get_or_init(split).as_ref();
            let pooled = pooled.filter(|all| place.end <= all.len()).ok_or_else(damaged)?;
            let own = |hole: usize| place.start + hole * rows..place.start + (hole + 1) * rows;
            return Ok(holes
                .map(|hole| Some(Slot::Texts(Cow::Borrowed(pooled), own(hole))))
                .collect());
        }
        let mut rest = &bytes[place];
        let mut parts = std::iter::from_fn(|| read_part(&mut rest)).skip(holes.start);
        let slot = |hole| Slot::unpack(parts.next()?, rows, |signs| may_matter(hole, signs));
        holes.map(slot).collect::<Option<_>>().ok_or_else(damaged)
    }

    /// The texts of `rows`, which may come in any order.
    pub fn texts(&self, rows: &[u32]) -> Result<Texts> {
        let mut texts = Texts::default();
        let whole = |id| Part::At(self.templates.get(id));
        let mut filler = Filler::new(self, &whole);
        for row in rows {
            match self.codes[*row as usize] {
                LOOSE => texts.push(self.loose(*row)?),
                code => filler.of(code)?.push(self, *row, &mut texts),
            }
        }
        Ok(texts)
    }

    /// The parts of `rows`' texts, as `part_of` finds them in each template.
    pub fn parts(&self, rows: &[u32], part_of: &dyn Fn(u32) -> Part<'a>) -> Result<Coded> {
        let (mut entries, mut filler) = (Texts::default(), Filler::new(self, part_of));
        // The code of all a template's rows, where no variable tells them apart.
        let mut shared = vec![None; self.ids.len() + 1];
        shared[LOOSE as usize] = Some(Coded::UNCLEAR);
        let mut codes = Vec::with_capacity(rows.len());
        for row in rows {
            let own = self.codes[*row as usize];
            codes.push(match shared[own as usize] {
                Some(code) => code,
                None => {
                    let (filling, next) = (filler.of(own)?, Coded::FIRST + entries.len() as u32);
                    let code = match filling.part {
                        Part::Absent => Coded::NOTHING,
                        Part::Unclear => Coded::UNCLEAR,
                        Part::At(_) => (filling.push(self, *row, &mut entries), next).1,
                    };
                    let is_fixed = filling.slots.iter().all(|it| matches!(it, Slot::Constant(_)));
                    shared[own as usize] = is_fixed.then_some(code);
                    code
                }
            });
        }
        Ok(Coded { codes, entries: Entries::Texts(entries) })
    }

    /// The templates of `rows`' texts.
    pub fn templates(&self, rows: &[u32]) -> Coded {
        let code = |row: &u32| match self.codes[*row as usize] {
            LOOSE => Coded::UNCLEAR,
            code => Coded::FIRST + code - 1,
        };
        let entries = Entries::Texts(self.ids.iter().map(|id| self.templates.get(*id)).collect());
        Coded { codes: rows.iter().map(code).collect(), entries }
    }
}

/// Unpacks the slots that some part of each template needs, once a row has that template.
struct Filler<'c, 'a> {
    column: &'c TextColumn<'a>,
    part_of: &'c dyn Fn(u32) -> Part<'a>,
    by_code: Vec<Option<Filling<'c>>>,
}

struct Filling<'c> {
    part: Part<'c>,
    slots: Vec<Slot<'c>>,
}

impl<'c, 'a> Filler<'c, 'a> {
    fn new(column: &'c TextColumn<'a>, part_of: &'c dyn Fn(u32) -> Part<'a>) -> Self {
        Self { column, part_of, by_code: column.ids.iter().map(|_| None).collect() }
    }

    #[inline]
    fn of(&mut self, code: u32) -> Result<&Filling<'c>> {
        let (column, known) = (self.column, &mut self.by_code[code as usize - 1]);
        if let Some(filling) = known {
            return Ok(filling);
        }
        let id = column.ids[code as usize - 1];
        let (whole, part) = (column.templates.get(id), (self.part_of)(id));
        let holes = match part {
            Part::At(part) => {
                let before = &whole.as_bytes()[..part.as_ptr().addr() - whole.as_ptr().addr()];
                let first = template::count_holes(before);
                first..first + template::count_holes(part.as_bytes())
            }
            _ => 0..0,
        };
        let slots = column.slots(code, holes, |_, _| true)?.into_iter().flatten().collect();
        Ok(known.insert(Filling { part, slots }))
    }
}

impl Filling<'_> {
    #[inline]
    fn push(&self, column: &TextColumn, row: u32, into: &mut Texts) {
        let Part::At(part) = self.part else { return };
        into.push_with(|text| {
            template::fill(part, text, |hole, text| {
                self.slots[hole].push(column.ordinals().of_rows[row as usize] as usize, text);
            });
        });
    }
}
