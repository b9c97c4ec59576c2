//! Takes a line out of what Docker, a Kubernetes runtime or journald has wrapped it in.

use std::borrow::Cow;

use super::entry::{ATTRIBUTES_MAX, Attribute, Entry};
use super::times;
use crate::model::json;

const STREAM_KEY: &str = "log.iostream";

#[derive(Default)]
pub struct Line {
    /// What the envelope says, with the line itself as the body.
    pub entry: Entry,
    /// Which of several programs or streams that share the file wrote it.
    pub writer: String,
    /// Whether the runtime has cut it, so that the next one holds more of it.
    pub is_partial: bool,
}

impl Line {
    pub fn is_blank(&self) -> bool {
        self.entry.body.trim_ascii().is_empty()
    }

    fn of_container(time: &str, stream: &str, text: &str, is_partial: bool) -> Option<Self> {
        let time = Some(times::zoned(time)?).filter(|_| ["stdout", "stderr"].contains(&stream))?;
        let mut entry = Entry { time: Some(time), body: text.into(), ..Entry::default() };
        entry.add_text(STREAM_KEY, stream);
        Some(Self { entry, writer: stream.into(), is_partial })
    }
}

pub fn open(line: &str) -> Line {
    let opened = match line.as_bytes().first() {
        Some(b'{') if line.starts_with(r#"{"log":"#) => of_docker(line),
        Some(b'{') if line.contains("\"__REALTIME_TIMESTAMP\"") => of_journald(line),
        Some(b'0'..=b'9') => of_cri(line),
        _ => None,
    };
    let bare = || Entry { body: line.into(), ..Entry::default() };
    opened.unwrap_or_else(|| Line { entry: bare(), ..Line::default() })
}

fn text_of(value: &str) -> Option<Cow<'_, str>> {
    value.starts_with('"').then(|| json::unquoted(value))
}

/// Reads a line of Docker's `json-file` driver.
fn of_docker(object: &str) -> Option<Line> {
    let text = |key| text_of(json::member(object, key)?);
    let (log, time) = json::is_object(object).then(|| text("log").zip(text("time")))??;
    let (body, is_partial) = (log.trim_end_matches(['\n', '\r']), !log.ends_with('\n'));
    let mut line = Line::of_container(&time, &text("stream")?, body, is_partial)?;
    let labels = json::member(object, "attrs").filter(|it| json::is_map(it)).into_iter();
    let labels = labels.flat_map(json::members).take(ATTRIBUTES_MAX);
    line.entry.attributes.extend(labels.map(|(key, it)| (key.into(), Attribute::Json(it.into()))));
    Some(line)
}

/// Reads a line of containerd or CRI-O: a time, a stream, `F` or `P`, and the text.
fn of_cri(line: &str) -> Option<Line> {
    let mut words = line.splitn(4, ' ');
    let (time, stream) = (words.next()?, words.next()?);
    let tag = words.next().filter(|tag| ["F", "P"].contains(tag))?;
    Line::of_container(time, stream, words.next().unwrap_or_default(), tag == "P")
}

/// Reads a line of `journalctl --output json`. Of journald's own fields it keeps those that say who
/// wrote it.
fn of_journald(object: &str) -> Option<Line> {
    // Without `--all`, journalctl leaves out a long message. The line is then the body.
    let mut entry = Entry { body: object.into(), ..Entry::default() };
    let mut names = <[String; 5]>::default();
    for (key, value) in json::is_object(object).then(|| json::members(object))?.take(ATTRIBUTES_MAX)
    {
        let Some(text) = journal_text(value) else { continue };
        let naming = ["CONTAINER_NAME", "SYSLOG_IDENTIFIER", "_SYSTEMD_UNIT", "_COMM", "_PID"];
        if let Some(index) = naming.iter().position(|name| *name == key) {
            names[index] = text.to_string();
        }
        match &*key {
            "MESSAGE" => entry.body = text.into(),
            "__REALTIME_TIMESTAMP" => entry.time = times::of_number(&text),
            "PRIORITY" => entry.set_priority(text.parse().unwrap_or(usize::MAX)),
            "_HOSTNAME" => entry.host = text.into(),
            "_SYSTEMD_UNIT" => entry.add_text("systemd.unit", &text),
            "_PID" => entry.add_number("process.pid", &text),
            _ if key.starts_with('_') => {}
            _ => entry.add_text(&key, &text),
        }
    }
    let name = names[..4].iter().find(|name| !name.is_empty()).map_or("", |name| name);
    entry.service = name.trim_end_matches(".service").into();
    Some(Line { entry, writer: names.concat(), is_partial: false })
}

/// Reads a journal's field. One with control characters is a list of bytes, and a repeated one a
/// list of texts.
fn journal_text(value: &str) -> Option<Cow<'_, str>> {
    let of_bytes =
        || Some(String::from_utf8_lossy(&serde_json::from_str::<Vec<u8>>(value).ok()?).into());
    let of_texts = || Some(serde_json::from_str::<Vec<String>>(value).ok()?.join("\n"));
    text_of(value).or_else(|| of_bytes().or_else(of_texts).map(Cow::Owned))
}
