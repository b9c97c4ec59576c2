//! The request that carries a message, for each kind of channel that speaks HTTP.

use gtmpl_ng::Value as TemplateValue;
use serde_json::{Value, json};
use url::Url;

use super::channel::{Channel, ChannelKind};
use super::grouping::is_event;
use super::message::{Escape, Message};
use crate::alerts::alert::{Alert, LabelSet};
use crate::alerts::template::Template;
use crate::model::Nanos;
use crate::model::time::{self, HOUR, MINUTE, Rfc3339};
use crate::net::client::web_url;

const JSON: &str = "application/json";
/// What each service takes in one message, less the room for a title.
const CHAT_BYTES_MAX: usize = 3400;
const DISCORD_BYTES_MAX: usize = 1650;
/// How long Alertmanager keeps an alert that is not sent again, which outlasts a restart here.
const ALERTMANAGER_LEASE: Nanos = HOUR;
/// How long Alertmanager keeps an event, whose end is never sent.
const EVENT_LEASE: Nanos = 5 * MINUTE;

pub struct Payload {
    pub url: Url,
    pub content_type: String,
    pub body: String,
}

pub fn payload(
    name: &str,
    channel: &Channel,
    message: &Message,
    public_url: &Url,
) -> Result<Payload, String> {
    let mut url = web_url(&channel.url)?;
    let own_type =
        channel.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
    let mut content_type = own_type.map_or(JSON, |(_, value)| value).to_owned();
    let titled = |bytes_max, escape: Escape| {
        format!("{}\n\n{}", escape(&message.title()), message.text(public_url, bytes_max, escape))
    };
    let body = match (channel.kind, &channel.body) {
        (ChannelKind::Webhook, Some(template)) => {
            templated(template, &content_type, name, message, public_url)?
        }
        (ChannelKind::Slack, _) => {
            let text = titled(CHAT_BYTES_MAX, escape_markup);
            json!({"text": text, "mrkdwn": false, "unfurl_links": false}).to_string()
        }
        (ChannelKind::Discord, _) => {
            const NO_EMBEDS: u8 = 4;
            let content = titled(DISCORD_BYTES_MAX, escape_markdown);
            json!({"content": content, "allowed_mentions": {"parse": []}, "flags": NO_EMBEDS})
                .to_string()
        }
        (ChannelKind::Telegram, _) => {
            let chat = url.query_pairs().find(|(name, _)| name == "chat_id");
            let (_, chat) = chat.ok_or("the URL must end in /sendMessage?chat_id=CHAT")?;
            let text = titled(CHAT_BYTES_MAX, str::to_owned);
            json!({"chat_id": chat, "text": text, "link_preview_options": {"is_disabled": true}})
                .to_string()
        }
        (ChannelKind::Ntfy, _) => {
            let (priority, tag) = if message.is_firing() {
                ("high", "rotating_light")
            } else {
                ("default", "white_check_mark")
            };
            let (title, link) = (message.title(), message.first_link(public_url));
            url.query_pairs_mut().extend_pairs([
                ("title", &*title),
                ("click", &link),
                ("priority", priority),
                ("tags", tag),
            ]);
            content_type = "text/plain; charset=utf-8".into();
            message.text(public_url, CHAT_BYTES_MAX, str::to_owned)
        }
        (ChannelKind::Alertmanager, _) => {
            let base =
                url.path().trim_end_matches('/').trim_end_matches("/api/v2/alerts").to_owned();
            url.set_path(&format!("{base}/api/v2/alerts"));
            let leased = message.alerts.iter().map(|alert| {
                let lease = if is_event(alert) { EVENT_LEASE } else { ALERTMANAGER_LEASE };
                posted(alert, message, public_url, json!(Rfc3339(time::now() + lease)))
            });
            Value::from_iter(leased).to_string()
        }
        _ => webhook(name, message, public_url).to_string(),
    };
    Ok(Payload { url, content_type, body })
}

/// An alert's annotations, with its figures for those who read nothing else.
fn annotations(alert: &Alert) -> LabelSet {
    let figures = [("value", alert.value), ("threshold", alert.threshold)];
    let figures = figures
        .into_iter()
        .filter_map(|(name, number)| Some((name.to_owned(), alert.unit.show(number?))));
    figures
        .chain([("since".into(), alert.since.to_string())])
        .chain(alert.annotations.clone())
        .collect()
}

/// An alert as Prometheus posts it. `open_end` stands for the end of one that still fires.
fn posted(alert: &Alert, message: &Message, public_url: &Url, open_end: Value) -> Value {
    json!({
        "labels": alert.labels,
        "annotations": annotations(alert),
        "startsAt": alert.fired_at,
        "endsAt": alert.ended_at.map_or(open_end, |end| json!(end)),
        "generatorURL": message.link(alert, public_url),
    })
}

/// The body that Alertmanager sends to a webhook.
fn webhook(receiver: &str, message: &Message, public_url: &Url) -> Value {
    let status = if message.is_firing() { "firing" } else { "resolved" };
    let alerts = message.alerts.iter().map(|alert| {
        let mut own = posted(alert, message, public_url, "0001-01-01T00:00:00Z".into());
        (own["status"], own["fingerprint"]) = (status.into(), alert.id.clone().into());
        own
    });
    let common = |of: fn(&Alert) -> LabelSet| {
        let shared = |all: LabelSet, own: LabelSet| {
            all.into_iter().filter(|(name, value)| own.get(name) == Some(value)).collect()
        };
        message.alerts.iter().map(of).reduce(shared).unwrap_or_default()
    };
    let labels = common(|alert| alert.labels.clone());
    json!({
        "version": "4",
        "status": status,
        "receiver": receiver,
        "groupKey": format!("{{}}:{}", json!(labels)),
        "groupLabels": labels,
        "commonLabels": labels,
        "commonAnnotations": common(annotations),
        "externalURL": public_url.as_str().trim_end_matches('/'),
        "truncatedAlerts": message.dropped,
        "alerts": Value::from_iter(alerts),
    })
}

/// Renders a webhook's own body. Each text is first escaped for its content type.
fn templated(
    template: &str,
    content_type: &str,
    receiver: &str,
    message: &Message,
    public_url: &Url,
) -> Result<String, String> {
    let is = |kind| content_type.to_ascii_lowercase().contains(kind);
    let escape: Escape = match () {
        () if is("json") => escape_json,
        () if is("x-www-form-urlencoded") => {
            |text| form_urlencoded::byte_serialize(text.as_bytes()).collect()
        }
        () if is("html") || is("xml") => {
            |text| escape_markup(text).replace('"', "&#34;").replace('\'', "&#39;")
        }
        () => str::to_owned,
    };
    let mut data = webhook(receiver, message, public_url);
    (data["title"], data["link"]) = (message.title().into(), message.first_link(public_url).into());
    data["text"] = message.text(public_url, CHAT_BYTES_MAX, str::to_owned).into();
    let malformed = |cause| format!("the body's template is malformed: {cause}");
    let body = Template::of_body(template)
        .and_then(|it| it.render(template_data(&data, true, escape)))
        .map_err(malformed)?;
    match is("json").then(|| serde_json::from_str::<Value>(&body)) {
        Some(Err(cause)) => {
            Err(format!("the body is not JSON ({cause}); mend it, or set a Content-Type header"))
        }
        _ => Ok(body),
    }
}

/// Converts JSON for a template. As in Alertmanager, fields start with a capital, and labels do not.
fn template_data(json: &Value, has_fields: bool, escape: Escape) -> TemplateValue {
    match json {
        Value::Object(members) => {
            let member = |(name, value): (&String, &Value)| {
                let name =
                    if has_fields { name[..1].to_uppercase() + &name[1..] } else { escape(name) };
                (name, template_data(value, value.is_array(), escape))
            };
            TemplateValue::Map(members.iter().map(member).collect())
        }
        Value::Array(items) => {
            TemplateValue::Array(items.iter().map(|it| template_data(it, true, escape)).collect())
        }
        Value::String(text) => escape(text).into(),
        other => other.as_u64().into(),
    }
}

/// Escapes a text for a place between JSON's quotes.
fn escape_json(text: &str) -> String {
    let quoted = json!(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn escape_markdown(text: &str) -> String {
    text.chars()
        .flat_map(|letter| {
            "\\*_~`|<>[]#-".contains(letter).then_some('\\').into_iter().chain([letter])
        })
        .collect()
}
