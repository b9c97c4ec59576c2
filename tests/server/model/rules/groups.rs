//! The group of an exception, for stacks of Python, Java and Go, and for none.

use regex::Regex;

use super::{EMAIL, UUID, pattern};

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Group {
    pub service: String,
    pub kind: String,
    /// Each a function and a file, innermost first.
    pub frames: Vec<String>,
    /// Masked, and only where it counts.
    pub message: Option<String>,
}

impl Group {
    pub fn of(service: &str, kind: &str, message: &str, stack: &str) -> Self {
        let (mut kind, mut message) = (kind, Some(masked(message)));
        let mut frames = Vec::new();
        if stack.starts_with("Traceback") {
            frames = own_frames(pattern!(r#"File "(.*)", line \d+, in (.*)"#), stack);
            frames.reverse();
            (kind, message) = (kind.rsplit('.').next().unwrap(), None);
        } else if stack.starts_with("goroutine") {
            frames = own_frames(pattern!(r"(.*)\(.*\)\n\t(.*):\d+"), stack);
            frames.truncate(5);
        } else if !stack.is_empty() {
            frames = own_frames(pattern!(r"\tat (.*)\((.*):\d+\)"), stack);
            message = None;
        }
        Self { service: service.into(), kind: kind.into(), frames, message }
    }

    /// What the groups share that one throw may be recorded in.
    pub fn family(&self) -> Self {
        let innermost = self.frames.iter().take(usize::from(self.message.is_none()));
        Self { frames: innermost.cloned().collect(), ..self.clone() }
    }
}

fn own_frames(frame: &Regex, stack: &str) -> Vec<String> {
    let mut frames =
        Vec::from_iter(frame.captures_iter(stack).map(|it| format!("{} {}", &it[1], &it[2])));
    frames.retain(|it| !pattern!(r"opentelemetry|contextlib\.py|\.reflect\.").is_match(it));
    frames.dedup();
    frames
}

fn masked(message: &str) -> String {
    let hidden = pattern!(&format!(r#"'[^']*'|"[^"]*"|{EMAIL}|{UUID}|\w*\d\w*"#));
    hidden.replace_all(message, "?").into()
}
