//! The APIs that Grafana's data sources read.

mod loki;
mod prometheus;
mod scripts;
mod tempo;

use std::fmt::Display;

use serde_json::Value;

use crate::harness::*;

impl Client {
    /// The body of an answer to a whole path.
    #[track_caller]
    pub fn ask(&self, path: impl Display) -> Value {
        let (status, body) = self.fetch(&path.to_string());
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    #[track_caller]
    fn assert_refuses(&self, path: impl Display, status: u16, naming: &str) {
        let (actual, body) = self.fetch(&path.to_string());
        assert!(actual == status && body.contains(naming), "{path:.200}: {actual} {body}");
    }

    /// Sends the parameters as a form.
    fn submit(&self, query: &Query) -> (u16, Value) {
        let query = query.to_string();
        let (path, form) = query.split_once('?').unwrap_or((&query, ""));
        let request = self.agent.post(format!("{}{path}", self.http_url));
        let mut response =
            request.content_type("application/x-www-form-urlencoded").send(form).unwrap();
        let body = response.body_mut().read_to_string().unwrap();
        (response.status().as_u16(), serde_json::from_str(&body).expect(&body))
    }

    /// With a header, and whatever the answer's type.
    fn ask_with(&self, path: impl Display, (name, value): (&str, &str)) -> (u16, Vec<u8>) {
        let request = self.agent.get(format!("{}{path}", self.http_url)).header(name, value);
        let mut response = request.call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_vec().unwrap())
    }
}

/// A vector or a matrix, as `name=value,… => value value …` for each series, with `; ` between.
pub fn brief(answer: &Value) -> String {
    let series = items(&answer["data"]["result"]).iter().map(|series| {
        let labels = series["metric"].as_object().unwrap().iter();
        let labels = Vec::from_iter(
            labels.map(|(name, value)| format!("{name}={}", value.as_str().unwrap())),
        );
        let samples = series.get("values").map_or(std::slice::from_ref(&series["value"]), items);
        let values = samples.iter().map(|sample| {
            let value: f64 = sample[1].as_str().unwrap().parse().unwrap();
            ((value * 1e6).round() / 1e6).to_string()
        });
        format!("{} => {}", labels.join(","), Vec::from_iter(values).join(" "))
    });
    Vec::from_iter(series).join("; ")
}
