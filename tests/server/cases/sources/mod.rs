//! The ways in other than OTLP.

mod collectors;
mod lines;
mod loki;
mod remote_write;
mod send;
mod syslog;

use serde_json::{Value, json};

use crate::harness::*;

/// Texts that a careless reader or writer would change.
const AWKWARD: [&str; 8] = ["a", "_b", "c.d", "e f", "é\"", "\\n", "{x=\"1\",}", "line\nbreak"];

impl Client {
    /// Posts a body, and gives the status and the text of the answer.
    fn push(&self, path: &str, headers: &[(&str, &str)], body: &[u8]) -> (u16, String) {
        let request = self.authorize(self.agent.post(format!("{}{path}", self.http_url)));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut response = request.send(body).unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    /// Every log, in order of time and then arrival.
    fn all_logs(&self) -> Vec<Value> {
        let query = "logs?from=0&to=now%2B1d&direction=forward&limit=10000";
        items(&self.get(query)["logs"]).into()
    }

    fn bodies(&self) -> Vec<String> {
        self.all_logs().iter().map(|log| log["body"].as_str().unwrap().into()).collect()
    }

    /// The values of some fields of each log.
    fn log_fields<const N: usize>(&self, fields: [&str; N]) -> Vec<Value> {
        let fields_of = |log: &Value| json!(fields.map(|it| log.pointer(it).cloned())[..]);
        self.all_logs().iter().map(fields_of).collect()
    }
}

/// A field of a protobuf message that has a length.
fn nested(number: u32, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut field = Vec::new();
    prost::encoding::bytes::encode(number, &bytes.as_ref().to_vec(), &mut field);
    field
}

fn varint(number: u32, value: u64) -> Vec<u8> {
    let mut field = Vec::new();
    prost::encoding::uint64::encode(number, &value, &mut field);
    field
}

fn double(number: u32, value: f64) -> Vec<u8> {
    let mut field = Vec::new();
    prost::encoding::double::encode(number, &value, &mut field);
    field
}
