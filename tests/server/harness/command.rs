//! Runs the binary's commands.

use std::process::{Command, Output};

const BINARY: &str = env!("CARGO_BIN_EXE_cliffless");

/// With none of the developer's own settings. A word such as `AWS_REGION=…` sets a variable.
pub fn cliffless(words: &[&str]) -> Command {
    let is_setting = |word: &str| word.starts_with("CLIFFLESS_") || word.starts_with("AWS_");
    // With SIGXFSZ ignored, a limit on file size fails a write as a full disk does.
    let mut command = Command::new("sh");
    command.args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#, BINARY]);
    for (name, _) in std::env::vars_os() {
        if is_setting(&name.to_string_lossy()) {
            command.env_remove(name);
        }
    }
    for word in words {
        match word.split_once('=') {
            Some((name, value)) if is_setting(name) => command.env(name, value),
            _ => command.arg(word),
        };
    }
    command
}

pub fn outcome(line: &str) -> Output {
    cliffless(&Vec::from_iter(line.split_whitespace())).output().unwrap()
}

/// Gives all that it printed.
#[track_caller]
pub fn succeeds(line: &str) -> String {
    ends_with(0, line)
}

/// Gives all that it printed.
#[track_caller]
pub fn fails(line: &str) -> String {
    ends_with(1, line)
}

#[track_caller]
fn ends_with(code: i32, line: &str) -> String {
    let Output { status, stdout, stderr } = outcome(line);
    let printed = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert_eq!(status.code(), Some(code), "{line}: {printed}");
    printed
}
