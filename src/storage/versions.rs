//! The versions of the rules behind derived data.
//!
//! To correct a rule, such as what counts as an error, raise the version of each section that it
//! shapes. Older sections are then ignored, so that the rows answer, until they have been rebuilt.
//!
//! The rules of inference shape the stored rows themselves. Rows of an older version go through it
//! again as they are read, and no section but their zones and widths is used.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::failpoint;
use crate::model::Signal;
use crate::model::Signal::{Logs, Metrics, Traces};

pub const INDEX: &str = "index";
/// The way in which an embedded engine makes and stores the index's terms.
pub const POSTINGS: &str = "postings";
pub const BY_STREAM: &str = "streams";
pub const INFERENCE: &str = "inference";

/// Each kind of section with its version, the signals that have it, and any sections that go with
/// it.
const SECTIONS: [(&str, u32, &[Signal], &[&str]); 10] = [
    (INFERENCE, 2, &[Traces, Logs], &[]),
    (INDEX, 1, &Signal::ALL, &[]),
    (POSTINGS, 2, &Signal::ALL, &[]),
    (BY_STREAM, 2, &[Traces, Logs], &[]),
    ("zones", 1, &Signal::ALL, &["reaches"]),
    ("widths", 1, &Signal::ALL, &[]),
    ("durations", 1, &[Traces], &["tracks"]),
    ("exceptions", 1, &[Traces, Logs], &[]),
    ("counts", 1, &[Logs, Metrics], &[]),
    ("values", 1, &[Metrics], &[]),
];

/// The version of each kind of derived section in a partition. A kind that is not listed has
/// version 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Versions(BTreeMap<String, u32>);

/// From `CLIFFLESS_TEST_RULES=<section>,…`: the sections whose version a test has raised by one.
static RAISED: LazyLock<String> =
    LazyLock::new(|| failpoint::test_variable("CLIFFLESS_TEST_RULES").unwrap_or_default());

fn current_version(kind: &str, version: u32) -> u32 {
    version + u32::from(RAISED.split(',').any(|raised| raised == kind))
}

impl Versions {
    /// The versions by which this build derives a signal's data.
    pub fn current(signal: Signal) -> Self {
        let own = SECTIONS.iter().filter(|(_, _, signals, _)| signals.contains(&signal));
        Self(
            own.map(|(kind, version, ..)| (kind.to_string(), current_version(kind, *version)))
                .collect(),
        )
    }

    /// How often these versions have been raised, all together, but for those that ClickHouse lacks.
    #[cfg(feature = "clickhouse")]
    pub fn revision(&self) -> u64 {
        let shared =
            self.0.iter().filter(|(kind, _)| ![POSTINGS, BY_STREAM].contains(&kind.as_str()));
        shared.map(|(_, version)| u64::from(version.saturating_sub(1))).sum()
    }

    /// These versions, for rows whose inference is as in `rows`.
    pub fn with_inference_of(mut self, rows: &Self) -> Self {
        if let Some(version) = self.0.get_mut(INFERENCE) {
            *version = *rows.0.get(INFERENCE).unwrap_or(&1);
        }
        self
    }

    /// Whether the section of this name, such as `values/cpu`, follows this build's rules.
    pub fn is_current(&self, signal: Signal, section: &str) -> bool {
        let name = section.split_once('/').map_or(section, |(kind, _)| kind);
        let kind = SECTIONS.iter().find(|(kind, .., with)| *kind == name || with.contains(&name));
        kind.is_some_and(|(kind, version, signals, _)| {
            let is_own_current =
                self.0.get(*kind).unwrap_or(&1) == &current_version(kind, *version);
            let needs_inference = ![INFERENCE, "zones", "widths"].contains(kind);
            (is_own_current || !signals.contains(&signal))
                && (!needs_inference || self.is_current(signal, INFERENCE))
        })
    }

    pub fn are_all_current(&self, signal: Signal) -> bool {
        SECTIONS.iter().all(|(kind, ..)| self.is_current(signal, kind))
    }
}
