//! The conformance suite: the real binary, driven over loopback, held to `docs/api.md`.
//!
//! Nothing here uses the `cliffless` library, so a mistake in the server cannot also be a mistake
//! in what the tests expect of it. Every case runs once on each engine.
//! `CONTRIBUTING.md` lists the variables that steer it.

#![cfg(unix)]

/// Makes a test per engine of each `fn case(engine: Engine)`. A case that is left off the lists is
/// dead code, which the compiler reports. Those after `embedded:` are about a data directory.
///
/// A list that starts with `needs s3;` or the like is of cases that not every machine can run. They
/// show as ignored, and `.ci/run` picks them by their module, here `needs_s3`.
macro_rules! conformance {
    (needs corpus; $($cases:tt)+) => {
        conformance!(@in needs_corpus "needs CLIFFLESS_TEST_CORPUS" $($cases)+);
    };
    (needs prometheus; $($cases:tt)+) => {
        conformance!(@in needs_prometheus "needs Prometheus and its Alertmanager" $($cases)+);
    };
    (needs s3; $($cases:tt)+) => {
        conformance!(@in needs_s3 "needs `.ci/with-s3`" $($cases)+);
    };
    (needs strace; $($cases:tt)+) => {
        conformance!(@in needs_strace "needs strace, and the right to attach it" $($cases)+);
    };
    (needs tmpfs; $($cases:tt)+) => {
        conformance!(@in needs_tmpfs "needs the right to mount a tmpfs" $($cases)+);
    };
    (@in $module:ident $reason:literal $($cases:tt)+) => {
        mod $module {
            use super::*;
            conformance!(@list [ignore = $reason] $($cases)+);
        }
    };
    (@list $mark:tt embedded: $($own:ident),+ $(,)?) => { conformance!(@for $mark [] [$($own)+]); };
    (@list $mark:tt $($case:ident),+ $(,)? $(; embedded: $($own:ident),+ $(,)?)?) => {
        conformance!(@for $mark [$($case)+] [$($($own)+)?]);
    };
    (@for $mark:tt [$($case:ident)*] [$($own:ident)*]) => {
        mod sqlite {
            conformance!(@on "sqlite" $mark $($case)* $($own)*);
        }
        #[cfg(feature = "duckdb")]
        mod duckdb {
            conformance!(@on "duckdb" $mark $($case)* $($own)*);
        }
        mod clickhouse {
            conformance!(@on "clickhouse" [ignore = "`.ci/clickhouse` runs it"] $($case)*);
        }
    };
    (@on $engine:literal [$mark:meta] $($case:ident)*) => {
        $(#[test] #[$mark] fn $case() { super::$case(crate::harness::Engine($engine)) })*
    };
    ($first:ident $($rest:tt)*) => { conformance!(@list [cfg(test)] $first $($rest)*); };
}

mod cases;
mod format;
mod harness;
mod model;
#[macro_use]
mod otlp;
mod property;
