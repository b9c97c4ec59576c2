//! `cliffless delete` and `cliffless redact`: ask a server to erase, or what it would.

use std::io;
use std::path::PathBuf;

use serde_json::json;

use super::client::{self, Client};
use super::filters::FilterArgs;
use super::progress::{counted, each_signal};
use super::{Failure, import, one_line, say};
use crate::api::{Deletion, Redaction};
use crate::control::erasures::Preview;
use crate::model::Signal;

const AFTERWARDS: &str = "Answers have changed. The bytes are gone once the status lists no `erasures`; \
                          then run each backup again.";

#[derive(clap::Args)]
pub struct DeleteArgs {
    /// traces, logs or metrics
    signal: Signal,
    /// Delete them. Without this, it only shows what it would delete
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    filters: FilterArgs,
}

#[derive(clap::Args)]
pub struct RedactArgs {
    /// The exact text to replace with [redacted]
    #[arg(long, required_unless_present = "text_file", allow_hyphen_values = true)]
    text: Option<String>,
    /// A file that holds the text, which keeps it out of the shell's history; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    text_file: Option<PathBuf>,
    /// Replace it. Without this, it only shows where the text is
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    client: client::Args,
}

pub fn delete(DeleteArgs { signal, yes, client, filters }: DeleteArgs) -> Result<(), Failure> {
    let deletion = Deletion { signal, filter: filters.query_string(), confirm: yes };
    let preview = ask(client, "/admin/v1/delete", &json!(deletion))?;
    let (verb, rows) = (if yes { "Deleted" } else { "Would delete" }, preview.rows[signal]);
    say(format_args!("{verb} {}", counted(rows, signal.rows_name())));
    show(&preview, yes);
    Ok(())
}

pub fn redact(RedactArgs { text, text_file, yes, client }: RedactArgs) -> Result<(), Failure> {
    let read = |path: PathBuf| {
        let text = import::open(&path).map(import::Input::decoding).and_then(io::read_to_string);
        let text =
            text.map_err(|cause| Failure::new(format!("cannot read --text-file: {cause}")))?;
        Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
    };
    let text = text_file.map(read).transpose()?.or(text).unwrap_or_default();
    let preview = ask(client, "/admin/v1/redact", &json!(Redaction { text, confirm: yes }))?;
    let verb = if yes { "Redacted" } else { "Would redact" };
    say(format_args!("{verb} {}", each_signal(&preview.rows)));
    show(&preview, yes);
    Ok(())
}

fn ask(args: client::Args, route: &str, body: &serde_json::Value) -> Result<Preview, Failure> {
    let client = Client::new(args)?;
    let answer = client
        .body_of(client.post(route).content_type("application/json").send(body.to_string()))?;
    serde_json::from_slice(&answer).map_err(|_| client.unexpected())
}

fn show(Preview { services, examples, .. }: &Preview, is_done: bool) {
    services.iter().for_each(|it| say(format_args!("{:>12}  {}", it.rows, one_line(&it.name))));
    if services.is_empty() {
        return say("Nothing that is stored here matches.");
    } else if is_done {
        return say(AFTERWARDS);
    }
    say("For example:");
    for example in examples {
        say(format_args!(
            "  {}  {}  {}",
            example.time,
            one_line(&example.service),
            one_line(&example.text)
        ));
    }
    say("Nothing has changed. Add --yes to go ahead; that cannot be undone.");
}
