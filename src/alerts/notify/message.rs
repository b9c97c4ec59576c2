//! A notification, and its text for people.

use serde::{Deserialize, Serialize};
use url::Url;

use crate::alerts::alert::{Alert, LabelSet, NAME_LABEL, SERVICE_LABEL, Unit};
use crate::model::Nanos;
use crate::model::time::{self, MINUTE, Rfc3339, SECOND};

/// How much of the time before the trouble a link shows.
const LEAD: Nanos = 15 * MINUTE;
const TITLE_CHARS_MAX: usize = 150;
const LINE_CHARS_MAX: usize = 300;
/// The room that a text keeps for its last lines, which say what it has left out.
const TAIL_BYTES: usize = 300;

/// Alerts that have all fired, or have all ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub at: Rfc3339,
    pub alerts: Vec<Alert>,
    /// How many alerts of earlier messages were dropped, as too many were waiting.
    pub dropped: usize,
}

/// Makes a text from telemetry safe in a channel's markup.
pub type Escape = fn(&str) -> String;

/// Shortens a text to one line, so that it cannot pass for a line of the message's own.
fn line(text: &str, chars_max: usize) -> String {
    let words = text.split(|letter: char| letter.is_control() || letter.is_whitespace());
    let flat = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
    if flat.chars().count() > chars_max { format!("{flat:.chars_max$}…") } else { flat }
}

fn heading(alert: &Alert) -> String {
    alert
        .service()
        .map_or(alert.name().into(), |service| format!("{service:.60}: {}", alert.name()))
}

impl Message {
    pub fn new(now: Nanos, alerts: Vec<Alert>) -> Self {
        Self { at: Rfc3339(now), alerts, dropped: 0 }
    }

    /// The message of the test button. Its text has what each format must escape.
    pub fn test() -> Self {
        let now = time::now();
        let labels = [(NAME_LABEL, "Test"), (SERVICE_LABEL, "cliffless"), ("severity", "info")];
        let labels = LabelSet::from(labels.map(|(name, value)| (name.into(), value.into())));
        let mut alert = Alert::new("Test", labels, now, 0).measuring(1.0, Some(0.0), Unit::Number);
        alert.annotate("summary", "This is a \"test\" of the channel & its settings".into());
        Self::new(
            now,
            vec![Alert { fired_at: Some(Rfc3339(now)), page: "alerts?".into(), ..alert }],
        )
    }

    pub fn is_firing(&self) -> bool {
        self.alerts.iter().any(|alert| alert.ended_at.is_none())
    }

    pub fn title(&self) -> String {
        let state = match self.is_firing() {
            true => "FIRING",
            false if self.alerts.iter().all(|alert| alert.withdrawn) => "WITHDRAWN",
            false => "RESOLVED",
        };
        let mut headings = Vec::from_iter(self.alerts.iter().map(heading));
        headings.dedup();
        line(&format!("[{state}] {}", headings.join(", ")), TITLE_CHARS_MAX)
    }

    /// The address of an alert's page, from shortly before its trouble until this message.
    pub fn link(&self, alert: &Alert, public_url: &Url) -> String {
        let (from, to) = (Rfc3339(alert.since.0 - LEAD), Rfc3339(self.at.0 + SECOND));
        let separator = if alert.page.ends_with('?') { "" } else { "&" };
        format!("{public_url}#/{}{separator}from={from}&to={to}", alert.page)
    }

    /// The link of the first alert, which is the most urgent.
    pub fn first_link(&self, public_url: &Url) -> String {
        self.alerts.first().map_or(public_url.to_string(), |alert| self.link(alert, public_url))
    }

    /// A paragraph for each alert, for as many as fit in about `bytes_max`.
    pub fn text(&self, public_url: &Url, bytes_max: usize, escape: Escape) -> String {
        let (mut paragraphs, mut bytes) = (Vec::new(), TAIL_BYTES);
        for alert in &self.alerts {
            let lines = describe(alert).map(|text| escape(&line(&text, LINE_CHARS_MAX)));
            let paragraph = Vec::from_iter(lines.chain([self.link(alert, public_url)])).join("\n");
            bytes += paragraph.len() + 2;
            if bytes > bytes_max {
                break;
            }
            paragraphs.push(paragraph);
        }
        if let more @ 1.. = self.alerts.len() - paragraphs.len() {
            paragraphs.push(format!("{more} more: {public_url}#/alerts"));
        }
        if self.dropped > 0 {
            paragraphs.push(format!(
                "{} earlier notices were dropped while this channel was failing.",
                self.dropped
            ));
        }
        paragraphs.join("\n\n")
    }
}

/// The lines of an alert's paragraph.
fn describe(alert: &Alert) -> impl Iterator<Item = String> {
    let is_shown = |(name, value): &(&String, &String)| {
        ![NAME_LABEL, "severity", "exception"].contains(&name.as_str())
            && alert.service() != Some(value)
    };
    let labels = Vec::from_iter(
        alert.labels.iter().filter(is_shown).map(|(name, value)| format!("{name}={value}")),
    );
    let texts = ["summary", "description", "runbook_url"]
        .into_iter()
        .filter_map(|it| alert.annotations.get(it).cloned());
    let value = if alert.ended_at.is_some() { "last value" } else { "value" };
    let end =
        if alert.withdrawn { "its rule was deleted or switched off at" } else { "recovered at" };
    let facts = [
        Some(format!("Since {}", alert.since)),
        alert.ended_at.map(|time| format!("{end} {time}")),
        alert.value.map(|it| format!("{value} {}", alert.unit.show(it))),
        alert.threshold.map(|it| format!("threshold {}", alert.unit.show(it))),
    ];
    let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
    [heading(alert), labels.join(", ")]
        .into_iter()
        .chain(texts)
        .chain([facts])
        .filter(|it| !it.is_empty())
}
