//! One OTLP/HTTP request, retried while the server says that it is busy.

use std::io::ErrorKind;
use std::thread;
use std::time::{Duration, SystemTime};

use chrono::DateTime;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceResponse;
use prost::Message;
use ureq::Body;
use ureq::http::Response;
use ureq::http::header::RETRY_AFTER;

use crate::cli::Failure;
use crate::cli::client::{self, Client, PROTOBUF};
use crate::model::Signal;

/// How long a server may be silent before it counts as hung.
const SILENCE_MAX: Duration = Duration::from_secs(300);
const BACKOFF_FIRST: Duration = Duration::from_millis(250);
const BACKOFF_MAX: Duration = Duration::from_secs(8);
/// The longest `Retry-After` that is honoured.
const WAIT_MAX: Duration = Duration::from_secs(300);

/// What the server made of a request. The texts are its own words.
pub enum Answer {
    /// All but `rejected` records are stored. With none rejected, a message is a warning.
    Stored { rejected: u64, message: String },
    /// Nothing is stored, because of the size.
    TooLarge(String),
    /// Nothing is stored, because of the content.
    Invalid(String),
}

pub struct Poster {
    pub client: Client,
    /// How often to repeat a request. With `None` it waits for the server, even while that is down.
    pub retries: Option<u32>,
}

enum Setback {
    Busy { failure: Failure, wait: Option<Duration> },
    Disconnected(Failure),
    Down(Failure),
    Final(Failure),
}

impl Poster {
    /// Sends a request, with retries. It fails only for a cause that any other request would meet
    /// too.
    pub fn post(
        &self,
        signal: Signal,
        body: &[u8],
        warn: impl Fn(&str),
    ) -> Result<Answer, Failure> {
        let (mut backoff, mut retries) = (BACKOFF_FIRST, 0);
        loop {
            let wait = match (self.attempt(signal, body), self.retries) {
                (Ok(answer), _) => return Ok(answer),
                (Err(Setback::Final(failure)), _) | (Err(Setback::Down(failure)), Some(_)) => {
                    return Err(failure);
                }
                (
                    Err(Setback::Busy { failure, .. } | Setback::Disconnected(failure)),
                    Some(most),
                ) if retries == most => {
                    return Err(Failure::new(format!("{failure} (gave up at --retries {most})")));
                }
                (Err(Setback::Busy { wait, .. }), _) => wait,
                (Err(Setback::Disconnected(_)), Some(_)) => {
                    warn("the connection broke; repeating a request, which may store it twice");
                    None
                }
                (Err(Setback::Down(failure) | Setback::Disconnected(failure)), None) => {
                    if retries == 0 {
                        warn(&format!("waiting for the server: {failure}"));
                    }
                    None
                }
            };
            thread::sleep(wait.unwrap_or(backoff).min(WAIT_MAX));
            (backoff, retries) = (BACKOFF_MAX.min(2 * backoff), retries.saturating_add(1));
        }
    }

    fn attempt(&self, signal: Signal, body: &[u8]) -> Result<Answer, Setback> {
        let response = self
            .client
            .post(&format!("/v1/{}", signal.name()))
            .content_type(PROTOBUF)
            .config()
            .timeout_per_read(Some(SILENCE_MAX))
            .timeout_per_write(Some(SILENCE_MAX))
            .build()
            .send(body)
            .map_err(|error| self.unanswered(&error))?;
        let status = response.status();
        let reason = |response| client::reason(response).unwrap_or_else(|| status.to_string());
        match status.as_u16() {
            200 => self.stored(response),
            400 => Ok(Answer::Invalid(reason(response))),
            413 => Ok(Answer::TooLarge(reason(response))),
            429 | 502..=504 => {
                let header =
                    response.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok());
                let wait = header.and_then(|header| retry_after(header, SystemTime::now()));
                Err(Setback::Busy { failure: self.client.refused(response), wait })
            }
            _ => Err(Setback::Final(self.client.refused(response))),
        }
    }

    fn stored(&self, response: Response<Body>) -> Result<Answer, Setback> {
        let body = client::read_answer(response).map_err(|error| self.unanswered(&error.into()))?;
        // The three signals' responses are the same on the wire.
        let Ok(response) = ExportLogsServiceResponse::decode(&*body) else {
            let url = self.client.url();
            return Err(Setback::Final(Failure::new(format!(
                "{url} does not speak OTLP; check --url"
            ))));
        };
        let partial = response.partial_success.unwrap_or_default();
        Ok(Answer::Stored {
            rejected: partial.rejected_log_records.try_into().unwrap_or(0),
            message: crate::cli::one_line(&partial.error_message),
        })
    }

    fn unanswered(&self, error: &ureq::Error) -> Setback {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        let failure = self.client.unanswered(error);
        let kind = if let ureq::Error::Io(cause) = error { Some(cause.kind()) } else { None };
        match kind {
            Some(BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof) => {
                Setback::Disconnected(failure)
            }
            _ if error.to_string().contains("certificate") => Setback::Final(failure),
            _ => Setback::Down(failure),
        }
    }
}

fn retry_after(header: &str, now: SystemTime) -> Option<Duration> {
    header.parse().ok().map(Duration::from_secs).or_else(|| {
        let date = SystemTime::from(DateTime::parse_from_rfc2822(header).ok()?);
        Some(date.duration_since(now).unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(50);
        let seconds = |header| retry_after(header, now).map(|wait| wait.as_secs());
        assert_eq!(seconds("3"), Some(3));
        assert_eq!(seconds("Thu, 01 Jan 1970 00:01:00 GMT"), Some(10));
        assert_eq!(seconds("Thu, 01 Jan 1970 00:00:00 GMT"), Some(0));
        assert_eq!(seconds("soon"), None);
    }
}
