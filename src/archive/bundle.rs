//! Bundles: objects that hold the new commits of all signals. A bundle's key names its rows, so a
//! listing is enough to know them.

use std::fmt::Write;
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::model::{Nanos, PerSignal, RowId, Signal};
use crate::storage::ids;
use crate::storage::{Frame, StorageError};

pub const DIRECTORY: &str = "commits";

/// Consecutive rows of one signal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowSpan {
    pub ids: Range<RowId>,
    pub last_arrival: Nanos,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub writer: String,
    /// The bundle's number. Each writer counts from zero, so a missing one shows.
    pub number: u64,
    pub runs: PerSignal<Option<RowSpan>>,
    pub bytes: u64,
}

/// A bundle's contents, as they are gathered.
#[derive(Default)]
pub struct Draft {
    pub runs: PerSignal<Option<RowSpan>>,
    pub bytes: Vec<u8>,
}

impl Bundle {
    pub fn key(&self) -> String {
        let mut key = format!("{}/{DIRECTORY}/{:010}", self.writer, self.number);
        for signal in Signal::ALL {
            if let Some(RowSpan { ids, last_arrival }) = &self.runs[signal] {
                let _ = write!(key, "_{}.{}.{}.{last_arrival}", signal.name(), ids.start, ids.end);
            }
        }
        key
    }

    pub fn of_key(key: &str, bytes: u64) -> Option<Self> {
        let (writer, name) = key.split_once(&format!("/{DIRECTORY}/"))?;
        let mut fields = name.split('_');
        let (number, mut runs) = (fields.next()?.parse().ok()?, PerSignal::default());
        for field in fields {
            let [signal, start, end, arrival] = Vec::from_iter(field.split('.'))[..] else {
                return None;
            };
            let ids = start.parse().ok()?..end.parse().ok()?;
            runs[signal.parse().ok()?] = Some(RowSpan { ids, last_arrival: arrival.parse().ok()? });
        }
        Some(Self { writer: writer.into(), number, runs, bytes }).filter(|it| it.key() == key)
    }

    /// Decodes the bundle's frames. Fails unless they hold the rows that its key names.
    pub fn frames(&self, mut bytes: Bytes) -> Result<Vec<(Signal, Frame)>, StorageError> {
        let wrong = || StorageError::new("it does not hold the rows that it is named for");
        let (mut frames, mut runs) = (Vec::new(), PerSignal::default());
        while let Ok(signal) = bytes.try_get_u8() {
            let signal = *Signal::ALL.get(usize::from(signal)).ok_or_else(wrong)?;
            let frame = Frame::read(&mut bytes)?;
            extend(&mut runs[signal], &frame).then_some(()).ok_or_else(wrong)?;
            frames.push((signal, frame));
        }
        (runs == self.runs).then_some(frames).ok_or_else(wrong)
    }

    pub fn rows(&self) -> u64 {
        self.runs.iter().flatten().map(|run| ids::count(&run.ids)).fold(0, u64::saturating_add)
    }
}

impl Draft {
    /// Adds a frame, or gives `false` if it does not follow its signal's last one.
    pub fn push(&mut self, signal: Signal, frame: &Frame) -> bool {
        let follows = extend(&mut self.runs[signal], frame);
        if follows {
            self.bytes.put_u8(signal as u8);
            frame.write(&mut self.bytes);
        }
        follows
    }
}

fn extend(run: &mut Option<RowSpan>, Frame { ids, last_arrival, .. }: &Frame) -> bool {
    let start = match run {
        Some(run) if run.ids.end != ids.start => return false,
        Some(run) => run.ids.start,
        None => ids.start,
    };
    *run = Some(RowSpan { ids: start..ids.end, last_arrival: *last_arrival });
    true
}
