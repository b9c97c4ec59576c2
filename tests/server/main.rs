//! The conformance suite: the real binary, driven over loopback, held to `docs/api.md`.
//!
//! Nothing here uses the `cliffless` library, so a mistake in the server cannot also be a mistake
//! in what the tests expect of it. Every case runs once on each engine.
//! `CONTRIBUTING.md` lists the variables that steer it.

#![cfg(unix)]

/// Makes a test per engine of each `fn case(engine: Engine)`. A case that is left off the lists is
/// dead code, which the compiler reports. Those after `embedded:` are about a data directory.
macro_rules! conformance {
    (embedded: $($own:ident),+ $(,)?) => { conformance!(@for [] [$($own)+]); };
    ($($case:ident),+ $(,)? $(; embedded: $($own:ident),+ $(,)?)?) => {
        conformance!(@for [$($case)+] [$($($own)+)?]);
    };
    (@for [$($case:ident)*] [$($own:ident)*]) => {
        mod sqlite {
            conformance!(@on "sqlite" $($case)* $($own)*);
        }
        #[cfg(feature = "duckdb")]
        mod duckdb {
            conformance!(@on "duckdb" $($case)* $($own)*);
        }
        mod clickhouse {
            $(#[test] #[ignore = "`.ci/clickhouse` runs it"]
            fn $case() { super::$case(crate::harness::CLICKHOUSE) })*
        }
    };
    (@on $engine:literal $($case:ident)*) => {
        $(#[test] fn $case() { super::$case(crate::harness::Engine($engine)) })*
    };
}

mod cases;
mod format;
mod harness;
mod model;
#[macro_use]
mod otlp;
mod property;
