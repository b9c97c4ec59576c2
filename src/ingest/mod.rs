//! A request's way in: through the gate, into columns, and to its signal's writer.

mod activity;
mod body;
mod census;
mod gate;
pub mod grpc;
pub mod http;
mod rates;
mod reason;
mod refusal;
mod series;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::request::Parts;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTracePartialSuccess;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

pub use self::activity::{Activity, IngestActivity};
use self::body::{Compression, Framing};
pub use self::gate::GateStatus;
use self::gate::{Gate, Permit};
pub use self::rates::IngestRates;
pub use self::reason::Reason;
pub use self::refusal::{Refusal, excerpt};
use self::series::ActiveSeries;
pub use self::series::SeriesStatus;
use self::writer::{Job, Writer};
use crate::model::{Batch, Nanos, PerSignal, Signal, TimeRange, time};
use crate::otlp::{DecodeError, Decoded, Decoder, json};
use crate::pressure;
use crate::storage::StorageEngine;

#[derive(Clone, Debug)]
pub struct Limits {
    /// How many requests may be past the gate at once.
    pub concurrency: usize,
    /// How long a request may wait at the gate.
    pub wait: Duration,
    /// How long a body may take to arrive.
    pub body_timeout: Duration,
    /// The memory for all requests past the gate, whether compressed, inflated or decoded.
    pub gate_bytes: usize,
    /// The largest request, once inflated.
    pub request_bytes: usize,
    /// The largest record, as it is stored.
    pub record_bytes: usize,
    /// The most bytes in one group commit. A larger request is committed by itself.
    pub group_bytes: usize,
    /// The memory for each decoder's cache of streams.
    pub decoder_cache_bytes: usize,
    /// How many requests are decoded at once.
    pub threads: usize,
    /// The most series that may be active.
    pub series: usize,
}

pub struct Ingest {
    limits: Limits,
    gate: Arc<Gate>,
    decoding: Arc<Semaphore>,
    idle_decoders: PerSignal<Mutex<Vec<Decoder>>>,
    writers: PerSignal<Writer>,
    activity: Arc<Activity>,
    series: ActiveSeries,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Encoding {
    Protobuf,
    Json,
}

/// How to get from a request's body to OTLP.
#[derive(Clone, Copy)]
struct Packaging {
    signal: Signal,
    encoding: Encoding,
    compression: Compression,
    framing: Framing,
}

/// A stored request's partial success, if any. All signals' are alike on the wire, so one type
/// serves.
type Receipt = Option<ExportTracePartialSuccess>;

impl Ingest {
    pub fn start(engine: &Arc<dyn StorageEngine>, limits: Limits) -> std::io::Result<Self> {
        let activity = Arc::<Activity>::default();
        let writer =
            |signal| Writer::start(engine.clone(), activity.clone(), signal, limits.group_bytes);
        Ok(Self {
            gate: Arc::new(Gate::new(&limits)),
            decoding: Arc::new(Semaphore::new(limits.threads)),
            idle_decoders: PerSignal::default(),
            writers: PerSignal::try_from_fn(writer)?,
            activity,
            series: ActiveSeries::new(limits.series),
            limits,
        })
    }

    pub fn gate(&self) -> GateStatus {
        self.gate.report()
    }

    pub fn activity(&self) -> IngestActivity {
        self.activity.report()
    }

    pub fn series(&self) -> SeriesStatus {
        self.series.report()
    }

    pub fn rates(&self, range: TimeRange, step: Nanos) -> IngestRates {
        self.activity.rates(range, step)
    }

    pub fn is_open(&self) -> bool {
        self.gate.is_open()
    }

    /// Empties the idle decoders' caches of streams.
    pub fn trim_caches(&self) {
        for decoders in self.idle_decoders.iter() {
            decoders.lock().iter_mut().for_each(Decoder::forget_streams);
        }
    }

    /// Refuses the requests that wait at the gate, and all later ones.
    pub fn close_gate(&self) {
        self.gate.close();
    }

    /// Stops the writers, and returns once all that was queued is written.
    pub fn stop_writers(&self) {
        self.writers.iter().for_each(Writer::stop);
    }

    /// Stores one request, or records why not. `packaging` is the receiver's reading of its
    /// headers.
    async fn receive(
        self: &Arc<Self>,
        head: &Parts,
        signal: Option<Signal>,
        packaging: Result<Packaging, Refusal>,
        mut body: Body,
    ) -> Result<Receipt, Refusal> {
        let outcome = match packaging {
            Ok(packaging) => self.store(head, packaging, &mut body).await,
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = &outcome {
            self.activity.refuse(head, signal, refusal);
            tokio::spawn(body::discard(body, self.limits.body_timeout));
        }
        outcome
    }

    async fn store(
        self: &Arc<Self>,
        head: &Parts,
        packaging: Packaging,
        body: &mut Body,
    ) -> Result<Receipt, Refusal> {
        let (bytes, permit) = body::admit(&self.gate, &self.limits, packaging, body).await?;
        let turn = self.decoding.clone().acquire_owned().await.map_err(|_| Refusal::Stopping)?;
        let (stored, written) = oneshot::channel();
        let this = self.clone();
        // The permit goes with the data, so it is held even if the client leaves.
        let decoding = tokio::task::spawn_blocking(move || {
            let (mut permit, _turn) = (permit, turn);
            let (decoded, unknown) = this.decode(packaging, bytes, &mut permit)?;
            let Decoded { mut batch, rejected, repaired_strings, .. } = decoded;
            let invalid = rejected
                .into_iter()
                .map(|(why, count)| (Reason::InvalidRecord, why.to_owned(), count));
            let mut rejected = Vec::from_iter(invalid);
            if packaging.signal == Signal::Metrics {
                rejected.extend(this.admit_series(&mut batch));
            }
            let rows = batch.len() as u64;
            this.activity.check_clocks(packaging.signal, &batch);
            this.writers[packaging.signal].submit(Job { batch, permit, stored });
            pressure::relieve();
            Ok::<_, Refusal>((rows, rejected, repaired_strings, unknown))
        });
        let (rows, rejected, repaired, unknown) = decoding.await.map_err(|_| Refusal::Bug)??;
        written.await.map_err(|_| Refusal::Stopping)?.map_err(Refusal::Storage)?;

        let signal = packaging.signal;
        let rejected_rows = rejected.iter().map(|(.., count)| count).sum::<u64>();
        self.activity.count_flaws(signal, rejected_rows, repaired);
        let mut messages = Vec::new();
        for (reason, why, count) in rejected {
            self.activity.note(head, Some(signal), reason, &why, count);
            messages.push(format!("{count} rejected: {why}"));
        }
        if let Some(unknown) = unknown.filter(|_| rows + rejected_rows == 0) {
            let message = format!(
                "nothing was stored: the request has no {}, but has {unknown}; \
                 check the path and the sender's OTLP version",
                signal.rows_name()
            );
            self.activity.note(head, Some(signal), Reason::NoRecords, &message, 1);
            messages.push(message);
        }
        let (rejected_spans, error_message) = (rejected_rows as i64, messages.join(". "));
        Ok((!messages.is_empty())
            .then_some(ExportTracePartialSuccess { rejected_spans, error_message }))
    }

    /// Applies the limit on series. Gives how many points it has rejected, with the metrics' names.
    fn admit_series(&self, batch: &mut Batch) -> Option<(Reason, String, u64)> {
        const NAMES_MAX: usize = 5;
        let mut rejected = Vec::from_iter(self.series.admit(batch));
        rejected.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let names = rejected.iter().take(NAMES_MAX).map(|(name, _)| excerpt(name.as_bytes()));
        let others = (rejected.len() > NAMES_MAX).then(|| "other metrics".to_owned());
        let (names, limit) = (Vec::from_iter(names.chain(others)).join(", "), self.series.limit());
        let why =
            format!("new series of {names}, as the {limit} that --max-series allows are active");
        (!rejected.is_empty())
            .then(|| (Reason::TooManySeries, why, rejected.iter().map(|(_, count)| count).sum()))
    }

    /// Decodes a body. Also names any content that OTLP does not define, for a warning.
    fn decode(
        &self,
        Packaging { signal, encoding, compression, framing }: Packaging,
        bytes: Vec<u8>,
        permit: &mut Permit,
    ) -> Result<(Decoded, Option<String>), Refusal> {
        let (mut bytes, mut start) =
            body::unpack(bytes, compression, framing, &self.limits, permit)?;
        let (mut repaired_strings, mut unknown) = (0, None);
        if encoding == Encoding::Json {
            permit.resize(2 * bytes.len())?;
            let transcoded = json::to_protobuf(signal, &bytes[start..])?;
            (bytes, start, repaired_strings) =
                (transcoded.protobuf, 0, transcoded.repaired_strings);
            unknown = transcoded.unknown_key.map(|key| format!("the key {key:?}"));
        }

        let idle = self.idle_decoders[signal].lock().pop();
        let mut decoder = idle.unwrap_or_else(|| {
            Decoder::new(signal, self.limits.decoder_cache_bytes, self.limits.record_bytes)
        });
        let (mut room, mut decoded_bytes) = (Ok(()), 0);
        let decoded = decoder.decode(&bytes[start..], time::now(), &mut |size| {
            (room, decoded_bytes) = (permit.grow_to(bytes.len() + size), size);
            room.is_ok()
        });
        self.idle_decoders[signal].lock().push(decoder);
        let mut decoded = decoded.map_err(|error| match (error, room) {
            (DecodeError::NoRoom, Err(refusal)) => refusal,
            (error, _) => error.into(),
        })?;
        permit.resize(decoded_bytes)?;
        decoded.repaired_strings += repaired_strings;
        let unknown = unknown.or(decoded.unknown_fields.then(|| "unknown fields".to_owned()));
        Ok((decoded, unknown))
    }
}
