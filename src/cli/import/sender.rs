//! Joins small requests into batches, and divides what the server will not take whole.

use std::mem;

use super::documents::{DocumentStart, Documents, Request};
use super::report::Report;
use crate::cli::Failure;
use crate::cli::post::Answer;
use crate::model::{PerSignal, Signal};
use crate::otlp::{Decoder, records};

/// The size of a batch. Each waits for a sync at the server, which at this size is a small cost.
const BATCH_BYTES: usize = 2 << 20;

pub struct Sender<P> {
    post: P,
    batches: PerSignal<Batch>,
    /// The current limit on a batch. It falls when the server finds one too large.
    batch_bytes_max: usize,
}

#[derive(Default)]
struct Batch {
    requests: Vec<Request>,
    bytes: usize,
}

impl<P: FnMut(Signal, &[u8], &Report) -> Result<Answer, Failure>> Sender<P> {
    pub fn new(post: P) -> Self {
        Self { post, batches: PerSignal::default(), batch_bytes_max: BATCH_BYTES }
    }

    /// Sends a file's documents. It goes on after any error that would not fail every request.
    pub fn send_file(&mut self, documents: Documents, report: &mut Report) -> Result<(), Failure> {
        let mut documents = documents.peekable();
        if documents.peek().is_none() {
            report.warn("it is empty");
        }
        for document in documents {
            match document {
                Ok(document) => {
                    report.repaired_strings += document.repaired_strings;
                    for request in document.requests {
                        self.add(request, report)?;
                    }
                }
                Err(error) => report.error(error),
            }
        }
        Signal::ALL.into_iter().try_for_each(|signal| self.flush(signal, report))
    }

    fn add(&mut self, request: Request, report: &mut Report) -> Result<(), Failure> {
        if self.batches[request.signal].bytes + request.protobuf.len() > self.batch_bytes_max {
            self.flush(request.signal, report)?;
        }
        let batch = &mut self.batches[request.signal];
        batch.bytes += request.protobuf.len();
        batch.requests.push(request);
        Ok(())
    }

    fn flush(&mut self, signal: Signal, report: &mut Report) -> Result<(), Failure> {
        let batch = mem::take(&mut self.batches[signal]);
        self.send(&batch.requests, report)
    }

    fn send(&mut self, requests: &[Request], report: &mut Report) -> Result<(), Failure> {
        let answer = match requests {
            [] => return Ok(()),
            [request] => (self.post)(request.signal, &request.protobuf, report)?,
            // A request is one repeated field, so several joined end to end are one too.
            [first, ..] => {
                let parts: Vec<&[u8]> = requests.iter().map(|request| &*request.protobuf).collect();
                (self.post)(first.signal, &parts.concat(), report)?
            }
        };
        if let Answer::TooLarge(_) = answer {
            let bytes: usize = requests.iter().map(|request| request.protobuf.len()).sum();
            self.batch_bytes_max = self.batch_bytes_max.min(bytes / 2);
        }
        match (answer, requests) {
            (Answer::Stored { rejected, message }, _) => {
                account(requests, rejected, &message, report)
            }
            (Answer::TooLarge(_), [request]) if request.records > 1 => {
                self.send_halves(request, report)?;
            }
            (Answer::TooLarge(reason) | Answer::Invalid(reason), [request]) => {
                report.reject(request.place, request.signal, request.records, &reason);
            }
            // Nothing was stored, so halving finds the document at error and repeats no record.
            (Answer::TooLarge(_) | Answer::Invalid(_), _) => {
                let (first, second) = requests.split_at(requests.len() / 2);
                self.send(first, report)?;
                self.send(second, report)?;
            }
        }
        Ok(())
    }

    fn send_halves(&mut self, request: &Request, report: &mut Report) -> Result<(), Failure> {
        let middle = request.records / 2;
        for positions in [0..middle, middle..request.records] {
            let records = positions.end - positions.start;
            let protobuf = records::select(request.signal, &request.protobuf, positions)
                .expect("its records were counted along the same path");
            self.send(&[Request { protobuf, records, ..*request }], report)?;
        }
        Ok(())
    }
}

/// Reports a batch that the server stored, but for `rejected` of its records.
fn account(requests: &[Request], rejected: u64, message: &str, report: &mut Report) {
    let (Some(first), Some(last)) = (requests.first(), requests.last()) else { return };
    let signal = first.signal;
    let records: u64 = requests.iter().map(|request| request.records).sum();
    report.stored[signal] += records.saturating_sub(rejected);
    if rejected == 0 {
        if !message.is_empty() {
            report.warn(message);
        }
    } else if let Some(rejections) = locate(signal, requests, rejected) {
        for (place, reason, records) in rejections {
            report.reject(place, signal, records, reason);
        }
    } else if first.place == last.place {
        report.reject(first.place, signal, rejected, message);
    } else {
        report.reject(format!("{} to {}", first.place, last.place), signal, rejected, message);
    }
}

/// Finds the documents that a batch's rejected records are in. The server gives only their number,
/// and asking it again would store the others twice, so this asks our own copy of its decoder.
/// `None` if that counts differently, as it may for another version.
pub(super) fn locate(
    signal: Signal,
    requests: &[Request],
    rejected: u64,
) -> Option<Vec<(DocumentStart, &'static str, u64)>> {
    let mut decoder = Decoder::new(signal, BATCH_BYTES, usize::MAX);
    let mut rejections = Vec::new();
    for Request { place, protobuf, .. } in requests {
        let reasons = decoder.decode(protobuf, 0, &mut |_| true).ok()?.rejected;
        rejections.extend(reasons.into_iter().map(|(reason, records)| (*place, reason, records)));
    }
    let found: u64 = rejections.iter().map(|(_, _, records)| records).sum();
    (found == rejected).then_some(rejections)
}
