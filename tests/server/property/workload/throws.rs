//! The attributes by which spans and logs record a throw.

use rand::prelude::*;

use super::Choices;
use super::calls::uuid;
use crate::otlp::KeyValue;
use crate::otlp::build::attr;

/// One record of the fault of that number. Its message varies, and so may its stack.
pub fn recorded(rng: &mut SmallRng, fault: u8) -> Vec<KeyValue> {
    let (place, line) = (["pay", "ship"][usize::from(fault % 2)], rng.random_range(1..200));
    let message = match fault / 2 % 3 {
        0 => format!("{place} failed after {} tries", rng.random_range(1..20)),
        1 => format!("cannot {place} '{}'", rng.pick(&["gold", "a b"])),
        _ => format!("{} may not {place} {}", rng.pick(&["ada@x.org", "bob@y.org"]), uuid(rng)),
    };
    let (kind, stack) = match fault / 6 % 4 {
        0 => (rng.pick(&["PayError", "shop.PayError"]), python(rng, place, line, &message)),
        1 => ("shop.ÉchecError", java(rng, place, line, &message)),
        2 => ("*errors.errorString", go(rng, line)),
        _ => ("Timeout", String::new()),
    };
    let mut all = vec![attr("exception.type", kind), attr("exception.message", message)];
    if stack.is_empty() {
        all = all[rng.pick(&[0..2, 0..2, 0..2, 0..1, 1..2])].into();
    } else {
        all.push(attr("exception.stacktrace", stack));
        // A stack trace alone is no exception.
        all.drain(..if rng.one_in(10) { 2 } else { 0 });
    }
    all
}

/// The stack is longer the further out the throw was caught.
fn python(rng: &mut SmallRng, place: &str, line: u32, message: &str) -> String {
    let all =
        [("/venv/flask/app.py", "wsgi_app"), ("/app/views.py", "order"), ("/app/shop.py", place)];
    let mut frames = all[rng.random_range(0..all.len())..].to_vec();
    if rng.random() {
        frames.insert(frames.len() - 1, ("/usr/lib/python3.11/contextlib.py", "inner"));
        frames.insert(0, ("/venv/opentelemetry/trace/__init__.py", "use_span"));
    }
    let frames = String::from_iter(frames.iter().map(|(file, function)| {
        format!("  File \"{file}\", line {line}, in {function}\n    step()\n")
    }));
    format!("Traceback (most recent call last):\n{frames}PayError: {message}\n")
}

/// The innermost frame may repeat.
fn java(rng: &mut SmallRng, place: &str, line: u32, message: &str) -> String {
    let inner =
        format!("\tat shop.Till.{place}(Till.java:{line})\n").repeat(rng.random_range(1..3));
    format!("shop.ÉchecError: {message}\n{inner}\tat shop.Main.main(Main.java:9)\n")
}

/// The error is recorded in a handler, in the middleware around it, or by a logger with no stack.
fn go(rng: &mut SmallRng, line: u32) -> String {
    let address = rng.random::<u32>();
    let frame = |name| format!("main.{name}(0x{address:x})\n\t/app/main.go:{line} +0x1d\n");
    let frames = ["handler", "middleware", "serve"].map(frame);
    let head = format!("goroutine {line} [running]:\n");
    rng.pick(&[head.clone() + &frames.concat(), head + &frames[1..].concat(), String::new()])
}
