//! One attempt to hand a message to a channel.

use std::time::Duration;

use ureq::http::{Method, Request, header};
use url::Url;

use super::channel::{Channel, ChannelKind};
use super::email::Email;
use super::message::Message;
use super::payload::{Payload, payload};
use crate::model::Nanos;
use crate::model::time::SECOND;
use crate::net::client::agent_for;

const TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_BYTES_MAX: u64 = 16 << 10;

pub struct Undelivered {
    /// Why it failed. A service's reply may repeat a secret, so only admins are shown this.
    pub cause: String,
    /// How long the service has asked to be left alone.
    pub retry_after: Option<Nanos>,
}

impl From<String> for Undelivered {
    fn from(cause: String) -> Self {
        Self { cause: format!("{:.300}", cause.replace(char::is_control, " ")), retry_after: None }
    }
}

impl Channel {
    /// Checks the settings by preparing a message, which is not sent.
    pub fn check(&self, public_url: &Url) -> Result<(), String> {
        let is_email = self.kind == ChannelKind::Email;
        match self {
            Self { body: Some(_), .. } if self.kind != ChannelKind::Webhook => {
                Err("only a webhook has a `body`".into())
            }
            _ if !is_email && (self.from.is_some() || !self.to.is_empty()) => {
                Err("only an e-mail has `from` and `to`".into())
            }
            _ if is_email && !self.headers.is_empty() => Err("an e-mail has no `headers`".into()),
            _ if is_email => Email::new(self, &Message::test(), public_url, TIMEOUT).map(drop),
            _ => request(self, payload("", self, &Message::test(), public_url)?).map(drop),
        }
    }
}

fn request(
    channel: &Channel,
    Payload { url, content_type, body }: Payload,
) -> Result<Request<String>, String> {
    let (method, body) = if channel.kind == ChannelKind::Heartbeat {
        (Method::GET, String::new())
    } else {
        (Method::POST, body)
    };
    let request = Request::builder()
        .method(method)
        .uri(url.as_str())
        .header(header::CONTENT_TYPE, content_type);
    let others =
        channel.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("content-type"));
    let request = others.fold(request, |request, (name, value)| request.header(name, value));
    request.body(body).map_err(|cause| format!("the URL or a header is malformed: {cause}"))
}

/// Sends a message, or a heartbeat in its place. It blocks, for a bounded time.
pub fn deliver(
    name: &str,
    channel: &Channel,
    message: &Message,
    public_url: &Url,
) -> Result<(), Undelivered> {
    if channel.kind == ChannelKind::Email {
        return Ok(Email::new(channel, message, public_url, TIMEOUT)?.send()?);
    }
    let payload = payload(name, channel, message, public_url)?;
    let (agent, (head, body)) =
        (agent_for(&payload.url, TIMEOUT), request(channel, payload)?.into_parts());
    let response = match head.method {
        Method::GET => agent.run(Request::from_parts(head, ())),
        _ => agent.run(Request::from_parts(head, body)),
    };
    let (head, mut body) =
        response.map_err(|cause| format!("it does not answer: {cause}"))?.into_parts();
    if head.status.is_success() {
        return Ok(());
    }
    let reply = body
        .with_config()
        .limit(REPLY_BYTES_MAX)
        .lossy_utf8(true)
        .read_to_string()
        .unwrap_or_default();
    let seconds =
        head.headers.get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse::<u16>().ok());
    let retry_after = seconds.map(|seconds| Nanos::from(seconds) * SECOND);
    Err(Undelivered {
        retry_after,
        ..format!("it answers {}. {reply}", head.status).trim_end().to_owned().into()
    })
}
