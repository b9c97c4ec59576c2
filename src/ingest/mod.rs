//! A request's way in: through the gate, into columns, and to its signal's writer.

mod activity;
mod body;
mod census;
mod decoding;
pub mod foreign;
mod format;
mod gate;
pub mod grpc;
pub mod http;
mod rates;
mod reason;
mod refusal;
pub mod rules;
mod series;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTracePartialSuccess;
use tokio::sync::{Semaphore, oneshot};

pub use self::activity::{Activity, IngestActivity, Sender};
use self::body::{Compression, Framing};
use self::decoding::{Decoders, Request};
pub use self::format::{Encoding, Format};
use self::gate::Gate;
pub use self::gate::GateStatus;
pub use self::rates::IngestRates;
pub use self::reason::Reason;
pub use self::refusal::{Refusal, excerpt};
use self::rules::Rules;
use self::series::ActiveSeries;
pub use self::series::SeriesStatus;
use self::writer::{Job, Writer};
use crate::model::{Batch, Nanos, PerSignal, Signal, TimeRange};
use crate::otlp::Decoded;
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
    decoders: Decoders,
    writers: PerSignal<Writer>,
    activity: Arc<Activity>,
    series: ActiveSeries,
    pub rules: Rules,
}

/// How to get from a request's body to OTLP.
struct Packaging {
    format: Format,
    compression: Compression,
    framing: Framing,
}

/// What came of a request that was stored.
struct Receipt {
    rows: u64,
    /// How many of the rows are Prometheus's native histograms.
    histograms: u64,
    rejected: u64,
    /// Why rows were rejected, or a warning. It is usually empty.
    message: String,
}

impl Receipt {
    /// OTLP's partial success, if any. All signals' are alike on the wire, so one type serves.
    fn partial_success(self) -> Option<ExportTracePartialSuccess> {
        let (rejected_spans, error_message) = (self.rejected as i64, self.message);
        (!error_message.is_empty())
            .then_some(ExportTracePartialSuccess { rejected_spans, error_message })
    }
}

impl Ingest {
    pub fn start(engine: &Arc<dyn StorageEngine>, limits: Limits) -> std::io::Result<Self> {
        let activity = Arc::<Activity>::default();
        let writer =
            |signal| Writer::start(engine.clone(), activity.clone(), signal, limits.group_bytes);
        Ok(Self {
            gate: Arc::new(Gate::new(&limits)),
            decoding: Arc::new(Semaphore::new(limits.threads)),
            decoders: Decoders::default(),
            rules: Rules::default(),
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
        self.decoders.trim_caches();
    }

    /// Forgets the senders' texts that the status shows: series' names, and the refusals.
    pub fn forget_texts(&self) {
        self.series.forget();
        self.activity.forget_texts();
    }

    /// Refuses the requests that wait at the gate, and all later ones.
    pub fn close_gate(&self) {
        self.gate.close();
    }

    /// Stops the writers, and returns once all that was queued is written.
    pub fn stop_writers(&self) {
        self.writers.iter().for_each(Writer::stop);
    }

    /// Stores what the server has collected itself, or records why not.
    pub async fn deliver(
        self: &Arc<Self>,
        sender: &Sender,
        format: Format,
        bytes: Bytes,
    ) -> Result<(), Refusal> {
        let signal = Some(format.signal());
        let packaging =
            Packaging { format, compression: Compression::None, framing: Framing::Bare };
        self.receive(sender, signal, Ok(packaging), bytes.into()).await.map(drop)
    }

    /// Adds to the list of refusals some records that never came to the gate.
    pub fn note_loss(
        &self,
        sender: &Sender,
        signal: Signal,
        (reason, why): (Reason, &str),
        count: u64,
    ) {
        self.activity.note(sender, Some(signal), reason, why, count);
    }

    /// Stores one request, or records why not. `packaging` is the receiver's reading of its
    /// headers.
    async fn receive(
        self: &Arc<Self>,
        sender: &Sender,
        signal: Option<Signal>,
        packaging: Result<Packaging, Refusal>,
        mut body: Body,
    ) -> Result<Receipt, Refusal> {
        let outcome = match packaging {
            Ok(packaging) => self.store(sender, packaging, &mut body).await,
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = &outcome {
            self.activity.refuse(sender, signal, refusal);
            tokio::spawn(body::discard(body, self.limits.body_timeout));
        }
        outcome
    }

    async fn store(
        self: &Arc<Self>,
        sender: &Sender,
        packaging: Packaging,
        body: &mut Body,
    ) -> Result<Receipt, Refusal> {
        let (bytes, permit) = body::admit(&self.gate, &self.limits, &packaging, body).await?;
        let turn = self.decoding.clone().acquire_owned().await.map_err(|_| Refusal::Stopping)?;
        let (stored, written) = oneshot::channel();
        let (this, signal) = (self.clone(), packaging.format.signal());
        // The permit goes with the data, so it is held even if the client leaves.
        let decoding = tokio::task::spawn_blocking(move || {
            let (mut permit, _turn) = (permit, turn);
            let mut request = this.decoders.decode(&packaging, bytes, &this.limits, &mut permit)?;
            let rejected = this.screen(signal, &mut request.decoded);
            let batch = std::mem::take(&mut request.decoded.batch);
            let rows = batch.len() as u64;
            this.activity.check_clocks(signal, &batch);
            this.writers[signal].submit(Job { batch, permit, stored });
            pressure::relieve();
            Ok::<_, Refusal>((rows, rejected, request))
        });
        let (rows, rejected, Request { decoded, histograms, unknown }) =
            decoding.await.map_err(|_| Refusal::Bug)??;
        written.await.map_err(|_| Refusal::Stopping)?.map_err(Refusal::Storage)?;

        let rejected_rows = rejected.iter().map(|(.., count)| count).sum::<u64>();
        self.activity.count_flaws(signal, rejected_rows, decoded.repaired_strings);
        let mut messages = Vec::new();
        for (reason, why, count) in rejected {
            self.activity.note(sender, Some(signal), reason, &why, count);
            messages.push(format!("{count} rejected: {why}"));
        }
        if let Some(unknown) = unknown {
            let message = format!(
                "nothing was stored: the request has no {}, but has {unknown}; \
                 check the path and the sender's OTLP version",
                signal.rows_name()
            );
            self.activity.note(sender, Some(signal), Reason::NoRecords, &message, 1);
            messages.push(message);
        }
        Ok(Receipt { rows, histograms, rejected: rejected_rows, message: messages.join(". ") })
    }

    /// Applies the owner's rules and the limit on series. Gives all the rejected rows, by cause.
    fn screen(&self, signal: Signal, decoded: &mut Decoded) -> Vec<(Reason, String, u64)> {
        let invalid = decoded.rejected.iter();
        let invalid =
            invalid.map(|(why, count)| (Reason::InvalidRecord, (*why).to_owned(), *count));
        let mut rejected = Vec::from_iter(invalid);
        rejected.extend(self.rules.apply(signal, &mut decoded.batch));
        if signal == Signal::Metrics {
            rejected.extend(self.admit_series(&mut decoded.batch));
        }
        rejected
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
}
