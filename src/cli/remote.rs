//! A server's store, as seen through its admin routes.

use std::io::Read;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use ureq::http::StatusCode;

use super::client::Client;
use crate::model::{Nanos, RowId, Signal};
use crate::storage::{BackupSource, Contents, Document, Frame, Identity, StorageError};

/// The largest answer that is read, far above any chunk or frame.
const ANSWER_BYTES_MAX: u64 = 1 << 30;
/// How long an answer may take, so that an unattended backup does not wait for ever.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Remote(pub Client);

impl Remote {
    fn ask(&self, route: &str) -> Result<Option<Bytes>, StorageError> {
        let Self(client) = self;
        let request = client.get(&format!("/admin/v1/{route}")).config();
        let response = request.timeout_global(Some(ANSWER_TIMEOUT)).build().call();
        let response = response.map_err(|error| StorageError::new(client.unanswered(&error)))?;
        match response.status() {
            StatusCode::OK => {
                let mut body = Vec::new();
                let mut reader = response.into_body().into_reader().take(ANSWER_BYTES_MAX);
                let read = reader.read_to_end(&mut body);
                read.map_err(|error| StorageError::new(client.unanswered(&error.into())))?;
                Ok(Some(body.into()))
            }
            StatusCode::NO_CONTENT => Ok(None),
            _ => Err(StorageError::new(client.refused(response))),
        }
    }

    fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, StorageError> {
        serde_json::from_slice(json).map_err(|_| StorageError::new(self.0.unexpected()))
    }
}

fn partition(signal: Signal, Range { start, end }: &Range<RowId>) -> String {
    format!("signal={}&start={start}&end={end}", signal.name())
}

impl BackupSource for Remote {
    fn contents(&self) -> Result<Contents, StorageError> {
        let contents: serde_json::Value = self.parse(&self.ask("contents")?.unwrap_or_default())?;
        Identity::check_format(contents["identity"].to_string().as_bytes())
            .map_err(|error| StorageError::new(format!("{} {error}", self.0.url())))?;
        self.parse(contents.to_string().as_bytes())
    }

    fn settings(&self) -> Result<Vec<Document>, StorageError> {
        self.parse(&self.ask("settings")?.unwrap_or_default())
    }

    fn manifest(&self, signal: Signal, ids: &Range<RowId>) -> Result<Option<Bytes>, StorageError> {
        self.ask(&format!("partition?{}", partition(signal, ids)))
    }

    fn file(
        &self,
        signal: Signal,
        ids: &Range<RowId>,
        name: &str,
        Range { start, end }: Range<u64>,
    ) -> Result<Option<Bytes>, StorageError> {
        let (partition, length) = (partition(signal, ids), end - start);
        self.ask(&format!("file?{partition}&name={name}&offset={start}&length={length}"))
    }

    fn frame(&self, signal: Signal, from: RowId) -> Result<Option<Frame>, StorageError> {
        let bytes = self.ask(&format!("commits?signal={}&start={from}", signal.name()))?;
        bytes.map(|mut bytes| Frame::read(&mut bytes)).transpose()
    }

    fn holds(
        &self,
        signal: Signal,
        end: RowId,
        arrival: Nanos,
    ) -> Result<Option<bool>, StorageError> {
        let json =
            self.ask(&format!("holds?signal={}&end={end}&arrival={arrival}", signal.name()))?;
        json.map(|json| self.parse(&json)).transpose()
    }
}
