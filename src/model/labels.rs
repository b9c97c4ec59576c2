//! Sets of labels, and the names that attributes have among them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::value::Pairs;

pub const METRIC_NAME: &str = "__name__";

/// A set of labels, sorted by name. An absent label and an empty one are the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Labels(Vec<Label>);

/// A name and its value.
pub type Label = (Arc<str>, Arc<str>);

impl Labels {
    /// Converts attributes to labels. Values whose keys get the same name are joined in key order.
    pub fn of_attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, Cow<'a, str>)>) -> Self {
        let mut labels = Self::default();
        for (key, value) in BTreeMap::from_iter(pairs) {
            let name = label_name(key);
            match labels.get(&name) {
                "" => labels.set(&name, &value),
                earlier => labels.set(&name, &format!("{earlier};{value}")),
            }
        }
        labels
    }

    /// Converts the attributes whose keys it `keeps`. None of them can name a metric.
    pub fn of_pairs(pairs: &Pairs, keeps: impl Fn(&str) -> bool) -> Self {
        let kept = pairs.0.iter().filter(|(key, _)| keeps(key));
        Self::of_attributes(kept.map(|(key, value)| (key.as_str(), value.to_text()))).without_name()
    }

    /// Takes attributes as labels of the same names.
    pub fn verbatim(pairs: &Pairs) -> Self {
        let pairs = pairs.canonical().into_iter().map(|(key, value)| (key, value.to_text()));
        let kept = pairs.filter(|(key, value)| *key != METRIC_NAME && !value.is_empty());
        Self(kept.map(|(key, value)| (key.into(), value.into())).collect())
    }

    pub fn as_slice(&self) -> &[Label] {
        &self.0
    }

    /// Sets a label whose value is not empty, and shares its texts.
    pub fn share(&mut self, label: &Label) {
        match self.find(&label.0) {
            Ok(index) => self.0[index] = label.clone(),
            Err(index) => self.0.insert(index, label.clone()),
        }
    }

    fn find(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(own, _)| (**own).cmp(name))
    }

    pub fn get(&self, name: &str) -> &str {
        self.find(name).map_or("", |index| &self.0[index].1)
    }

    pub fn label(&self, name: &str) -> Option<&Label> {
        self.find(name).ok().map(|index| &self.0[index])
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_ok()
    }

    pub fn set(&mut self, name: &str, value: &str) {
        match (self.find(name), value.is_empty()) {
            (Ok(index), true) => drop(self.0.remove(index)),
            (Ok(index), false) => self.0[index].1 = value.into(),
            (Err(index), false) => self.0.insert(index, (name.into(), value.into())),
            (Err(_), true) => {}
        }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.set(name, value);
        self
    }

    pub fn without_name(self) -> Self {
        self.with(METRIC_NAME, "")
    }

    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self(self.0.iter().filter(|(name, _)| keep(name)).cloned().collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// Adds the value of `name` to `all`, or without one the label names. Gives the bytes added.
    pub fn list_in(&self, name: Option<&str>, all: &mut BTreeSet<String>) -> usize {
        let texts = self.iter().filter_map(|(own, value)| match name {
            Some(name) => (own == name).then_some(value),
            None => Some(own),
        });
        let new = texts.filter(|text| !all.contains(*text) && all.insert(text.to_string()));
        new.map(|text| 48 + text.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The labels' approximate size in memory, if they share nothing.
    pub fn bytes(&self) -> usize {
        self.iter().map(|(name, value)| 64 + name.len() + value.len()).sum()
    }
}

/// Adds labels. The later value of a name wins.
impl<'a> Extend<(&'a str, &'a str)> for Labels {
    fn extend<I: IntoIterator<Item = (&'a str, &'a str)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(name, value)| self.set(name, value));
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl Display for Labels {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let pairs = Vec::from_iter(self.iter().map(|(name, value)| format!("{name}={value:?}")));
        write!(out, "{{{}}}", pairs.join(", "))
    }
}

/// An attribute's key as Prometheus spells it.
pub fn label_name(key: &str) -> String {
    let name = key.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    match name.as_bytes() {
        [b'0'..=b'9', ..] => format!("key_{name}"),
        [b'_', b'_', ..] => name,
        [] | [b'_', ..] => format!("key{name}"),
        _ => name,
    }
}
