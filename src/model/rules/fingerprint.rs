//! Tells which exceptions are of one group, and which records are of one throw.

use std::borrow::Cow;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::masks;
use super::stack::{self, Frame, Language, Stack};
use crate::model::{Exception, TraceId};

/// How many of a Go stack's frames count. The SDK cuts it at 2 KiB, at a place that varies.
const GO_FRAMES_MAX: usize = 5;

/// A group's id: 32 bits for the *site* of the throw, 8 for the number of frames, and 24 for the
/// frames. Groups with the same site may be views of one throw from different depths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    pub fn of(service: &str, Exception { kind, message, stacktrace, .. }: &Exception) -> Self {
        // A message of several lines may quote another stack.
        let text = match message.contains('\n') && message.len() < stacktrace.len() {
            true => Cow::Owned(stacktrace.replace(message, "")),
            false => Cow::Borrowed(stacktrace),
        };
        let mut parts = Parts::default();
        parts.push(service);
        let Some(Stack { language, frames }) = stack::parse(&text) else {
            parts.push(kind);
            parts.push(&masks::message(&without_message(stacktrace, message)));
            return parts.finish(parts.0.len(), 0);
        };
        parts.push(match language {
            Language::Python => kind.rsplit('.').next().unwrap_or_default(),
            Language::JavaScript => type_in_header(&text).unwrap_or(kind),
            _ => kind,
        });
        if language == Language::Go || frames.is_empty() {
            parts.push(&masks::message(message));
        }
        let (site_frames, frames) = match language {
            Language::Go => (0, &frames[..frames.len().min(GO_FRAMES_MAX)]),
            Language::Python | Language::DotNet => (frames.len().min(1), &frames[..]),
            _ => (frames.len(), &frames[..]),
        };
        frames[..site_frames].iter().for_each(|frame| parts.push_frame(*frame));
        let site_bytes = parts.0.len();
        frames[site_frames..].iter().for_each(|frame| parts.push_frame(*frame));
        parts.finish(site_bytes, frames.len())
    }

    pub fn site(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// The key that all records of one throw share. An exception outside any trace has none.
    pub fn throw_in(self, trace: TraceId) -> Option<u64> {
        (!trace.is_none()).then(|| xxh3_64_with_seed(&trace.0, self.site().into()).max(1))
    }
}

/// The lines of a stack in no known format, but for those with the message. If none is left, this is
/// the message.
fn without_message<'a>(stacktrace: &str, message: &'a str) -> Cow<'a, str> {
    let first_line = message.lines().next().filter(|line| !line.is_empty());
    let is_kept = |line: &&str| {
        !line.trim().is_empty() && first_line.is_none_or(|message| !line.contains(message))
    };
    let lines = Vec::from_iter(stacktrace.lines().filter(is_kept));
    if lines.is_empty() { message.into() } else { lines.join("\n").into() }
}

/// The type in a first line such as `TypeError [ERR_BAD]: message`.
fn type_in_header(stacktrace: &str) -> Option<&str> {
    let header = stacktrace.lines().next()?;
    let name = header.split([':', '[']).next()?.trim_end();
    (!name.is_empty() && !name.contains([' ', '\t', '@'])).then_some(name)
}

/// The texts that a fingerprint hashes, each ended by a zero byte.
#[derive(Default)]
struct Parts(String);

impl Parts {
    fn push(&mut self, text: &str) {
        self.0.extend([text, "\0"]);
    }

    fn push_frame(&mut self, Frame { function, file }: Frame) {
        self.push_function(function);
        // The rest of a path differs between hosts and releases.
        let file = file.split('?').next().unwrap_or_default();
        let file = &file[file.rmatch_indices(['/', '\\']).nth(1).map_or(0, |(start, _)| start)..];
        if masks::has_digit(file) {
            masks::push_without_ids(file, &mut self.0);
            self.push("");
        } else {
            self.push(file);
        }
    }

    /// Adds a function's name without the numbers that compilers and proxies make up, as in
    /// `lambda$load$7`, `Cart$$Enhancer$$4f2a.load`, `$Proxy12` and `<Load>d__3`.
    fn push_function(&mut self, function: &str) {
        if !function.contains('$') && !function.contains("__") {
            return self.push(function);
        }
        for name in function.split_inclusive('.') {
            let name = name.split("$$").next().unwrap_or_default();
            let (own, made_up) =
                name.split_at(name.find('$').or(name.find("__")).unwrap_or(name.len()));
            self.0.push_str(own);
            self.0.extend(made_up.chars().filter(|sign| !sign.is_ascii_digit() && *sign != '_'));
        }
        self.push("");
    }

    fn finish(&self, site_bytes: usize, frames: usize) -> Fingerprint {
        let [site, all] = [&self.0[..site_bytes], &self.0].map(|text| xxh3_64(text.as_bytes()));
        Fingerprint(site & !0xffff_ffff | (frames.min(0xff) as u64) << 24 | all & 0xff_ffff)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_is_pinned() {
        let [kind, message, stacktrace] = ["Oops", "ignored", "at a.rs:7"].map(String::from);
        let exception = Exception { kind, message, stacktrace, ..Exception::default() };
        assert_eq!(Fingerprint::of("shop", &exception).0, 11866193524387540646);
    }
}
