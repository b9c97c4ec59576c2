//! The dictionary of templates that all of a partition's packed texts share.

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::{read_texts, write_texts};
use crate::model::{Texts, template};

/// The dictionary's limits. Texts whose templates come later are stored whole.
const TEMPLATES_MAX: usize = 1 << 15;
const BYTES_MAX: usize = 4 << 20;
/// The most templates that are remembered as seen once.
const SEEN_MAX: usize = 1 << 17;

pub struct Templates {
    texts: Texts,
    holes: Vec<u32>,
}

#[derive(Default)]
pub struct TemplatesBuilder {
    texts: Texts,
    ids: HashMap<Box<str>, u32>,
    seen_once: HashSet<u64>,
}

impl TemplatesBuilder {
    /// A template's id. It gets one the second time that it comes, as many never come again.
    #[inline]
    pub fn id_of(&mut self, template: &str) -> Option<u32> {
        self.ids.get(template).copied().or_else(|| self.admit(template))
    }

    #[cold]
    fn admit(&mut self, template: &str) -> Option<u32> {
        if self.seen_once.len() == SEEN_MAX {
            self.seen_once.clear();
        }
        let is_full =
            self.len() == TEMPLATES_MAX || self.texts.bytes() + template.len() > BYTES_MAX;
        if is_full || self.seen_once.insert(xxh3_64(template.as_bytes())) {
            return None;
        }
        self.ids.insert(template.into(), self.len() as u32);
        self.texts.push(template);
        Some(self.len() as u32 - 1)
    }

    pub fn len(&self) -> usize {
        self.texts.len()
    }

    pub fn pack(&self) -> Vec<u8> {
        let mut packed = Vec::new();
        write_texts(&self.texts, &mut packed);
        packed
    }
}

impl Templates {
    pub fn unpack(bytes: &[u8]) -> Option<Self> {
        let texts = read_texts(bytes, TEMPLATES_MAX)?;
        let holes = texts.iter().map(|it| template::count_holes(it.as_bytes()) as u32).collect();
        Some(Self { texts, holes })
    }

    pub fn len(&self) -> usize {
        self.texts.len()
    }

    #[inline]
    pub fn get(&self, id: u32) -> &str {
        self.texts.get(id as usize)
    }

    #[inline]
    pub fn holes(&self, id: u32) -> usize {
        self.holes[id as usize] as usize
    }

    pub fn bytes(&self) -> usize {
        self.texts.bytes() + size_of_val(&self.holes[..])
    }
}
