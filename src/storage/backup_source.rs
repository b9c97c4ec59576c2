//! The interface through which backups and replicas read a running store.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{Document, Erasure, Identity, Policy, StorageError};
use crate::model::{Nanos, PerSignal, RowId, Signal};

/// A store to copy from, in this process or across a network.
///
/// Nothing is held between two calls, so a stalled copy never blocks sealing or deletion. `None`
/// means that the rows have since been sealed, merged or deleted: list the contents again.
pub trait BackupSource: Send + Sync {
    /// Lists the partitions. The list includes every write that returned before the call.
    fn contents(&self) -> Result<Contents, StorageError>;

    /// Lists the settings, without the running server's own state.
    fn settings(&self) -> Result<Vec<Document>, StorageError>;

    /// A sealed partition's manifest, once its files have been verified against that.
    fn manifest(&self, signal: Signal, ids: &Range<RowId>) -> Result<Option<Bytes>, StorageError>;

    /// Reads a range of one of the files that a manifest lists.
    fn file(
        &self,
        signal: Signal,
        ids: &Range<RowId>,
        name: &str,
        bytes: Range<u64>,
    ) -> Result<Option<Bytes>, StorageError>;

    /// Reads the next few MiB of whole commits, starting at `from`, if they are not yet sealed.
    fn frame(&self, signal: Signal, from: RowId) -> Result<Option<Frame>, StorageError>;

    /// Whether the partition of the row before `end` has a commit that arrived at `arrival`. Gives
    /// `None` if that row has expired or is damaged.
    fn holds(
        &self,
        signal: Signal,
        end: RowId,
        arrival: Nanos,
    ) -> Result<Option<bool>, StorageError>;
}

/// Reads a range of one of a partition's files, by its name.
pub type Fetch<'a> = &'a dyn Fn(&str, Range<u64>) -> Result<Bytes, StorageError>;
/// Takes a partition's manifest, and the means to read its files.
pub type CopySink<'a> = &'a mut dyn FnMut(Bytes, Fetch);

/// A store in this process, which also makes its erasures in the rows that only its replica has.
pub trait ReplicaSource: BackupSource {
    /// The unfinished erasures, each with whether the store's own files are done.
    fn erasures(&self) -> Vec<(Arc<Erasure>, bool)>;

    /// Gives `sink` a partition with a frame's rows `ids`, which have expired in the store.
    fn seal_frame(
        &self,
        signal: Signal,
        frame: &Frame,
        ids: &Range<RowId>,
        sink: CopySink,
    ) -> Result<(), StorageError>;

    /// Makes erasures in a copy of a partition. If that changes it, `sink` gets the next generation.
    fn erase_in_copy(
        &self,
        partition: (Signal, &Range<RowId>),
        files: (Bytes, Fetch),
        erasures: &[Arc<Erasure>],
        sink: CopySink,
    ) -> Result<(), StorageError>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contents {
    pub identity: Identity,
    pub signals: PerSignal<SignalContents>,
    /// The store's retention policy, with the clock by which its rows age.
    #[serde(default)]
    pub policy: Policy,
}

/// One signal's partitions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignalContents {
    /// The first row id that has not expired.
    pub start: RowId,
    /// The sound partitions, in order of row id.
    pub parts: Vec<SourcePartition>,
    /// The ids of each quarantined partition. A head's are all that it could have used.
    pub damaged: Vec<Range<RowId>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourcePartition {
    pub ids: Range<RowId>,
    #[serde(default)]
    pub generation: u32,
    /// Whether a cap has taken some services' rows out of it.
    #[serde(default)]
    pub thinned: bool,
    pub sealed: bool,
    pub first_arrival: Nanos,
    pub last_arrival: Nanos,
    pub bytes: u64,
}

/// Consecutive commits of one signal, with the streams that they use. It is the same on any engine.
pub struct Frame {
    pub ids: Range<RowId>,
    pub last_arrival: Nanos,
    pub bytes: Bytes,
}

impl Frame {
    /// Encodes the ids, last arrival and length as big-endian 64-bit numbers, then the bytes.
    pub fn write(&self, out: &mut Vec<u8>) {
        let Self { ids, last_arrival, bytes } = self;
        for number in [ids.start, ids.end, *last_arrival as u64, bytes.len() as u64] {
            out.put_u64(number);
        }
        out.put_slice(bytes);
    }

    /// Decodes one frame from the front of `bytes`.
    pub fn read(bytes: &mut Bytes) -> Result<Self, StorageError> {
        let mut read = || {
            let [start, end, arrival, length] = [(); 4].map(|()| bytes.try_get_u64().ok());
            let length = usize::try_from(length?).ok().filter(|length| *length <= bytes.len())?;
            let bytes = bytes.split_to(length);
            Some(Self { ids: start?..end?, last_arrival: arrival? as Nanos, bytes })
        };
        read().ok_or_else(|| StorageError::new("it is cut short"))
    }
}

impl SignalContents {
    /// The id after the last row that can be read.
    pub fn end(&self) -> RowId {
        self.parts.last().map_or(self.start, |part| part.ids.end)
    }
}
