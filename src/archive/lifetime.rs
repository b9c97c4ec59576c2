//! How long a replica keeps a signal's rows.

use serde::{Deserialize, Serialize};

use crate::model::Nanos;
use crate::model::time::DAY;

/// A flag is easily forgotten, not least on the machine that replaces a lost one.
const NOTICE: Nanos = 7 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lifetime {
    /// `None` is for ever.
    pub age: Option<Nanos>,
    /// When it gives way to the shorter one that has been asked for.
    pub until: Option<Nanos>,
}

impl Lifetime {
    /// A longer lifetime holds at once, and a shorter one after notice.
    pub fn after(old: Option<Self>, asked: Option<Nanos>, now: Nanos) -> Self {
        let length = |age: Option<Nanos>| age.unwrap_or(Nanos::MAX);
        match old.filter(|old| length(asked) < length(old.age)) {
            Some(Self { age, until: None }) => Self { age, until: Some(now + NOTICE) },
            Some(old) if old.until > Some(now) => old,
            _ => Self { age: asked, until: None },
        }
    }
}
