//! The reading side of a client.

use std::fmt::{self, Display};

use serde_json::Value;
use ureq::http::Request as Http;

use super::{Client, eventually};
use crate::otlp::{Record, Request, Signal};

/// The routes that take a range and need no other parameter.
pub const RANGED_ROUTES: [&str; 13] = [
    "services",
    "overview",
    "endpoints",
    "endpoints/chart",
    "traces",
    "exceptions",
    "logs",
    "logs/volume",
    "logs/patterns",
    "aggregate",
    "metrics",
    "attributes",
    "attributes/region",
];

/// A route under `/api/v1/` with its parameters, which `Display` escapes.
#[derive(Clone)]
pub struct Query(String);

impl Query {
    pub fn new(route: &str) -> Self {
        Self(route.into())
    }

    /// Over the day that starts at [`T0`](crate::otlp::build::T0).
    pub fn first_day(route: &str) -> Self {
        Self::new(route).with("from", "2024-03-09T00:00:00Z").with("to", "2024-03-10T00:00:00Z")
    }

    pub fn with(self, name: &str, value: impl Display) -> Self {
        let separator = if self.0.contains('?') { '&' } else { '?' };
        let value: String = form_urlencoded::byte_serialize(value.to_string().as_bytes()).collect();
        Self(format!("{self}{separator}{name}={value}"))
    }

    /// Repeats a parameter for each value: none, for an `Option` that is `None`.
    pub fn with_each(self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        values.into_iter().fold(self, |query, value| query.with(name, value))
    }
}

impl Display for Query {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[track_caller]
pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}"))
}

impl Client {
    /// The status and body of any path.
    pub fn fetch(&self, path: &str) -> (u16, String) {
        let request = self.authorize(self.agent.get(format!("{}{path}", self.http_url)));
        let mut response = request.call().expect(path);
        let body = response.body_mut().with_config().limit(u64::MAX).read_to_string().expect(path);
        (response.status().as_u16(), body)
    }

    /// An answer or an error, either of which must be JSON.
    #[track_caller]
    pub fn try_get(&self, query: impl Display) -> (u16, Value) {
        let (status, body) = self.fetch(&format!("/api/v1/{query}"));
        let json = serde_json::from_str(&body);
        (status, json.unwrap_or_else(|error| panic!("{query}: {error}: {status} {body}")))
    }

    #[track_caller]
    pub fn get(&self, query: impl Display) -> Value {
        let (status, body) = self.try_get(&query);
        assert_eq!(status, 200, "{query}: {body}");
        body
    }

    /// Calls a route under `/admin/v1/`, with a body unless that is null. Gives the status and the answer.
    pub fn try_admin(&self, method: &str, route: &str, body: &Value) -> (u16, Value) {
        let request =
            Http::builder().method(method).uri(format!("{}/admin/v1/{route}", self.http_url));
        let request = self
            .authorization
            .iter()
            .fold(request, |request, it| request.header("authorization", it));
        let response = match body {
            Value::Null => self.agent.run(request.body(()).unwrap()),
            _ => self.agent.run(
                request.header("content-type", "application/json").body(body.to_string()).unwrap(),
            ),
        };
        let mut response = response.expect(route);
        let answer = serde_json::from_str(&response.body_mut().read_to_string().unwrap());
        (response.status().as_u16(), answer.unwrap_or_default())
    }

    #[track_caller]
    pub fn admin(&self, method: &str, route: &str, body: Value) -> Value {
        let (status, answer) = self.try_admin(method, route, &body);
        assert!(status < 300, "{method} {route}: {status} {answer}");
        answer
    }

    /// One field of each item on the first page of a list.
    #[track_caller]
    pub fn column(&self, query: impl Display, list: &str, field: &str) -> Value {
        items(&self.get(query)[list]).iter().map(|item| item[field].clone()).collect()
    }

    /// The documents of an export.
    #[track_caller]
    pub fn export_lines(&self, query: impl Display) -> Vec<Value> {
        let (status, body) = self.fetch(&format!("/api/v1/{query}"));
        assert_eq!(status, 200, "{query}: {body}");
        body.lines().map(|line| serde_json::from_str(line).expect("a JSON line")).collect()
    }

    #[track_caller]
    pub fn export(&self, query: impl Display) -> Vec<Record> {
        let lines = self.export_lines(query);
        lines.iter().flat_map(|line| Request::from_json(line).records()).collect()
    }

    /// All that is stored, of every signal.
    pub fn export_all(&self) -> Vec<Record> {
        Signal::ALL.map(|signal| self.export(format!("export/{}", signal.name()))).concat()
    }

    pub fn rows(&self, signal: Signal) -> usize {
        self.get("status")["rows"][signal.records()].as_u64().expect("a row count") as usize
    }

    pub fn settle(&self) {
        eventually("the store settles", || (self.get("status")["settled"] == true).then_some(()));
    }
}
