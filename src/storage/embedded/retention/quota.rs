//! Keeps a store within its caps, and out of the disk's reserve.
//!
//! Space is freed before bytes are written, so a cap holds at every moment. A head counts twice, so
//! sealing it needs no more space and never has to wait.

use std::sync::atomic::Ordering::Relaxed;

use bytesize::ByteSize;

use crate::model::{Batch, PerSignal, Signal};
use crate::storage::embedded::disk::files;
use crate::storage::embedded::disk::reservation::Reservation;
use crate::storage::embedded::store::Store;
use crate::storage::{StorageError, WriteError};

/// The least that a commit may add: a new head's empty tables, or the pages that a few rows touch.
const COMMIT_BYTES_MIN: u64 = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Expiry {
    Allowed,
    Forbidden,
}

struct Usage {
    signal: Signal,
    /// The bytes that are in the catalog or reserved.
    kept: u64,
    /// The part of `kept` that is in sealed partitions.
    history: u64,
    /// The bytes of partitions that were replaced or have expired, but that a query still reads.
    lingering: u64,
    can_expire: bool,
}

/// The most that committing `batches` can add to a store's usage.
pub fn growth_by(batches: &[Batch]) -> u64 {
    let size = |batch: &Batch| {
        let by_source = batch.streams.chunk_by(|a, b| a.source.identity == b.source.identity);
        let sources = by_source.map(|streams| streams[0].source.stored_bytes);
        batch.bytes() + sources.chain(batch.streams.iter().map(|s| s.stored_bytes())).sum::<usize>()
    };
    // SQLite stores the rows in both its log and its file, and a head counts twice.
    2 * (2 * batches.iter().map(size).sum::<usize>() as u64 + COMMIT_BYTES_MIN)
}

impl Store {
    /// Reserves disk space for a commit, and deletes old partitions if a cap requires it.
    pub fn reserve(&self, signal: Signal, bytes: u64) -> Result<Reservation<'_>, WriteError> {
        let cap = self.context.policy.retention().cap(signal);
        // A write may take a quarter of the cap, as metrics may keep half and the heads need the
        // rest.
        if let Some(cap) = cap.filter(|cap| bytes > cap / 4) {
            return Err(WriteError::TooLarge(ByteSize(cap)));
        }
        let reserve = self.reserve_with(signal, bytes, Expiry::Allowed);
        let unmet = if matches!(reserve, Err(WriteError::AtReserve(_))) { bytes } else { 0 };
        self.reservations.unmet.store(unmet, Relaxed);
        reserve
    }

    /// Reserves disk space for a merge or a rebuild. Unlike [`Self::reserve`], it deletes nothing.
    pub fn reserve_spare(&self, signal: Signal, bytes: u64) -> Result<Reservation<'_>, WriteError> {
        self.reserve_with(signal, bytes, Expiry::Forbidden)
    }

    fn reserve_with(
        &self,
        signal: Signal,
        bytes: u64,
        expiry: Expiry,
    ) -> Result<Reservation<'_>, WriteError> {
        let mut reserved = self.reservations.held.lock();
        let mut wanted = *reserved;
        wanted[signal] += bytes;
        if !self.fit_all(&[signal], &wanted, expiry)? {
            return Err(WriteError::AtCap);
        }
        self.keep_reserve(bytes)?;
        *reserved = wanted;
        Ok(Reservation { reservations: &self.reservations, signal, bytes })
    }

    /// Fails unless the disk has room for a small commit, and for the last commit that was refused.
    pub fn has_room(&self) -> Result<(), WriteError> {
        self.keep_reserve(growth_by(&[]).max(self.reservations.unmet.load(Relaxed)))
    }

    /// Fails if `bytes` more would eat into the reserve, if there is one.
    fn keep_reserve(&self, bytes: u64) -> Result<(), WriteError> {
        let reserve = self.context.disk_reserve;
        match self.context.dir.free_bytes() {
            Some(free) if free.saturating_sub(bytes) < reserve => {
                Err(WriteError::AtReserve(ByteSize(reserve)))
            }
            _ => Ok(()),
        }
    }

    /// Deletes the oldest partitions until every cap is met.
    pub fn enforce_caps(&self) -> Result<(), StorageError> {
        // Open reservations were given their space when they were made.
        let _alone = self.reservations.held.lock();
        self.fit_all(&Signal::ALL, &PerSignal::default(), Expiry::Allowed).map(drop)
    }

    /// Frees space under every cap. Gives whether the overall cap and the caps of `askers` are met.
    fn fit_all(
        &self,
        askers: &[Signal],
        reserved: &PerSignal<u64>,
        expiry: Expiry,
    ) -> Result<bool, StorageError> {
        let (retention, mut fits) = (self.context.policy.retention(), true);
        for &signal in askers {
            if let Some(cap) = retention.bytes[signal] {
                fits &= self.fit((&[signal], cap), askers, reserved, expiry)?;
            }
        }
        if let Some(cap) = retention.total_bytes {
            let others = [self.context.dir.spill(), self.context.dir.salvage()];
            let spilled = others.iter().map(|dir| files::size_of(dir)).sum();
            fits &=
                self.fit((&Signal::ALL, cap.saturating_sub(spilled)), askers, reserved, expiry)?;
        }
        Ok(fits)
    }

    /// Frees space under one cap, from the largest signal, so a flood costs only its own signal.
    /// Metrics are valued for their long history, so no other signal can shrink them below half of
    /// the cap.
    fn fit(
        &self,
        (signals, cap): (&[Signal], u64),
        askers: &[Signal],
        reserved: &PerSignal<u64>,
        expiry: Expiry,
    ) -> Result<bool, StorageError> {
        // The margin covers deleted partitions that queries still read, so that those do not stop
        // the writers.
        let target = if expiry == Expiry::Allowed { cap - cap / 16 } else { u64::MAX };
        loop {
            let all = Vec::from_iter(signals.iter().map(|one| self.usage(*one, reserved[*one])));
            let kept: u64 = all.iter().map(|usage| usage.kept).sum();
            let is_spared =
                |usage: &Usage| usage.signal == Signal::Metrics && usage.history <= cap / 2;
            let givers = all.iter().filter(|usage| kept > target && usage.can_expire);
            let givers = givers.filter(|usage| !is_spared(usage) || askers.contains(&usage.signal));
            match givers.max_by_key(|usage| (!is_spared(usage), usage.history)) {
                Some(giver) => {
                    // A cap that has been lowered may take a thousand partitions at once.
                    let is_fair =
                        kept - signals.iter().map(|one| reserved[*one]).sum::<u64>() <= cap;
                    self.cut_history(giver.signal, is_fair)?;
                }
                None => return Ok(kept + all.iter().map(|one| one.lingering).sum::<u64>() <= cap),
            }
        }
    }

    fn usage(&self, signal: Signal, reserved: u64) -> Usage {
        let snapshot = self.signals[signal].catalog.snapshot();
        let heads = snapshot.iter().filter(|partition| !partition.is_sealed());
        let (heads, all) = (heads.map(|head| head.dir.bytes()).sum::<u64>(), snapshot.disk_bytes());
        Usage {
            signal,
            kept: all + heads + reserved,
            history: all.saturating_sub(heads),
            lingering: self.context.disk_bytes[signal].load(Relaxed).saturating_sub(all),
            can_expire: snapshot.oldest().is_some(),
        }
    }
}
