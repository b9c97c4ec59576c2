//! Tells which lines continue a stack trace.

use std::sync::LazyLock;

use regex::Regex;

const PYTHON_HEADER: &str = "Traceback (most recent call last):";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// A line that is only ever a part of a trace, in Java, JavaScript, .NET, Ruby, PHP or Rust.
static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:[ \t]+(?:at |from |\.\.\. [0-9]+ |Suppressed: |---> |--- End of )|Caused by: |--- End of ",
        r"|#[0-9]+ (?:/|\{main\}|\[internal)|Stack trace:$|stack backtrace:$)"
    ))
});
/// An exception's class and message, as Java, JavaScript and .NET print them before the frames.
static EXCEPTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:[A-Za-z_][A-Za-z0-9_$.]*)?(?:Exception|Error|Throwable)(?: \[[A-Z_]+\])?(?:: |$)")
});
/// A record that a trace may follow, as it reports a failure.
static FAILURE: LazyLock<Regex> =
    LazyLock::new(|| pattern("(?i-u)err|exception|fail|warn|fatal|crit|severe"));
/// A line of Go's that is not indented.
static GO_LINE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:goroutine [0-9]+ .*\]:$|created by |exit status [0-9]|\[signal |[^ ]+\(.*\)$)")
});

/// How far a record has got in a trace.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Trace {
    #[default]
    None,
    Frames,
    /// Python's frames, after which comes the exception.
    Python,
    /// Python's exception, after which may come another that it has caused.
    PythonEnd,
    /// The sentence between two of Python's tracebacks.
    PythonChain,
    Go,
    /// Rust's message, and any frames after it.
    Rust,
}

impl Trace {
    /// Whether `line` continues `record`, which has had this state so far. The state then follows.
    pub fn continues(&mut self, record: &str, line: &str) -> bool {
        let is_indented = line.starts_with([' ', '\t']);
        let is_chain = || {
            ["During handling of the above", "The above exception was"]
                .iter()
                .any(|it| line.starts_with(it))
        };
        let announces = || !is_uncaught(record) && FAILURE.is_match(record);
        *self = match *self {
            Self::None if record.starts_with('{') => return false,
            Self::None if is_indented && record == PYTHON_HEADER => Self::Python,
            Self::None if is_rust_panic(record) && record.ends_with(':') => Self::Rust,
            Self::None if line == PYTHON_HEADER && announces() => Self::Python,
            Self::None if FRAME.is_match(line) || EXCEPTION.is_match(line) && announces() => {
                Self::Frames
            }
            Self::None if record.contains("panic") || record.starts_with("fatal error: ") => {
                match line.starts_with("goroutine ") || line.starts_with("[signal ") {
                    true => Self::Go,
                    false => return false,
                }
            }
            Self::Frames if is_indented || line == "}" || FRAME.is_match(line) => Self::Frames,
            Self::Python if is_indented => Self::Python,
            Self::Python => Self::PythonEnd,
            Self::PythonEnd if is_chain() => Self::PythonChain,
            Self::PythonChain if line == PYTHON_HEADER => Self::Python,
            Self::Go if is_indented || GO_LINE.is_match(line) => Self::Go,
            Self::Rust if is_indented || line.starts_with("note: ") || FRAME.is_match(line) => {
                Self::Rust
            }
            _ => return false,
        };
        true
    }
}

/// Whether a record starts with an exception, and so was printed by a runtime and not by a logger.
pub fn is_uncaught(record: &str) -> bool {
    let starts = [PYTHON_HEADER, "Exception in thread ", "Unhandled exception"];
    starts.iter().any(|start| record.starts_with(start))
        || is_rust_panic(record)
        || EXCEPTION.is_match(record.lines().next().unwrap_or_default())
}

fn is_rust_panic(record: &str) -> bool {
    record.starts_with("thread '") && record.contains(" panicked at ")
}
