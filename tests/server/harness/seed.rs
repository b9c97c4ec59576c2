//! Repeatable randomness, and failures that say how to repeat them.

use rand::prelude::*;

/// Prints its text if the test fails while it is in scope.
pub struct Context(pub String);

impl Drop for Context {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}

/// The default seed is fixed, so a commit passes or fails the same way everywhere.
pub fn for_each_seed(mut case: impl FnMut(SmallRng)) {
    let first = variable("CLIFFLESS_TEST_SEED").unwrap_or(1);
    for seed in first..first + variable("CLIFFLESS_TEST_ROUNDS").unwrap_or(1) {
        let _context = Context(format!("repeat with CLIFFLESS_TEST_SEED={seed}"));
        case(SmallRng::seed_from_u64(seed));
    }
}

pub fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}
