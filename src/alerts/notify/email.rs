//! Sends a message by SMTP.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use lettre::address::Envelope;
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::{SmtpTransport, Transport};
use url::Url;

use super::channel::Channel;
use super::message::Message;
use crate::net::client::is_loopback;

const TEXT_BYTES_MAX: usize = 64 << 10;
/// The longest that a whole attempt is waited for. The transport only limits each read and write.
const ATTEMPT_TIME_MAX: Duration = Duration::from_secs(60);

pub struct Email {
    transport: SmtpTransport,
    letter: lettre::Message,
}

impl Email {
    pub fn new(
        channel: &Channel,
        message: &Message,
        public_url: &Url,
        timeout: Duration,
    ) -> Result<Self, String> {
        let mailbox = |text: &str| {
            text.parse::<Mailbox>().map_err(|_| format!("{text:?} is not an e-mail address"))
        };
        let from = mailbox(channel.from.as_deref().ok_or("an e-mail needs `from`")?)?;
        // A retry has the same id, so that a mailbox can tell that it is one.
        let first = message.alerts.first().map_or("", |alert| &alert.id);
        let id =
            format!("<{}.{first}.{}@{}>", message.at.0, message.is_firing(), from.email.domain());
        let mut letter =
            lettre::Message::builder().from(from).message_id(Some(id)).subject(message.title());
        for to in &channel.to {
            letter = letter.to(mailbox(to)?);
        }
        let text = message.text(public_url, TEXT_BYTES_MAX, str::to_owned);
        let letter = letter
            .header(ContentType::TEXT_PLAIN)
            .body(text)
            .map_err(|_| "an e-mail needs `to`")?;
        let transport = SmtpTransport::from_url(secured(&channel.url)?.as_str())
            .map_err(|cause| cause.to_string())?;
        Ok(Self { transport: transport.timeout(Some(timeout)).build(), letter })
    }

    pub fn send(self) -> Result<(), String> {
        let (done, outcome) = mpsc::channel();
        let sender = thread::Builder::new().name("smtp".into());
        sender.spawn(move || done.send(self.send_to_all())).map_err(|cause| cause.to_string())?;
        outcome.recv_timeout(ATTEMPT_TIME_MAX).map_err(|_| "it does not finish answering")?
    }

    /// Sends the letter to those whom the server accepts. One address that it refuses for good must
    /// not keep the letter from the others.
    fn send_to_all(&self) -> Result<(), String> {
        let all = self.letter.envelope();
        let refusal = match self.transport.send(&self.letter) {
            Err(cause) if cause.is_permanent() && all.to().len() > 1 => cause,
            outcome => return outcome.map(drop).map_err(|cause| cause.to_string()),
        };
        let (letter, mut outcome) = (self.letter.formatted(), Err(refusal.to_string()));
        for to in all.to() {
            let one = Envelope::new(all.from().cloned(), vec![to.clone()]);
            match self.transport.send_raw(&one.map_err(|cause| cause.to_string())?, &letter) {
                Ok(_) => outcome = Ok(()),
                Err(cause) if cause.is_permanent() => tracing::warn!("cannot mail {to}: {cause}"),
                Err(cause) => return Err(cause.to_string()),
            }
        }
        outcome
    }
}

/// Parses a mail server's URL. Beyond loopback, `smtp://` requires STARTTLS unless it says otherwise.
fn secured(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| ["smtp", "smtps"].contains(&url.scheme()) && url.has_host());
    let mut url = url.ok_or("expected smtp://[USER:PASSWORD@]HOST[:PORT], or smtps://")?;
    match url.query().filter(|query| !query.is_empty()) {
        Some("tls=none") => url.set_query(None),
        None if url.scheme() == "smtp" && !url.host_str().is_some_and(is_loopback) => {
            url.set_query(Some("tls=required"))
        }
        None | Some("tls=required") => {}
        Some(_) => return Err("the URL may end only in ?tls=none or ?tls=required"),
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_leaves_the_machine_only_over_tls() {
        let query = |url| secured(url).unwrap().query().map(String::from);
        assert_eq!(query("smtp://me:secret@mail.example.com").as_deref(), Some("tls=required"));
        assert_eq!(query("smtp://mail.example.com?").as_deref(), Some("tls=required"));
        assert!(secured("smtp://mail.example.com?tls=opportunistic").is_err());
        assert_eq!([query("smtp://localhost:25"), query("smtp://relay?tls=none")], [None, None]);
    }
}
