//! Random workloads and random queries, with the server's every answer held against the model's.
//!
//! Whatever makes a route faster must leave these passing. `CLIFFLESS_TEST_FLAGS` runs them on a
//! server with other settings, and `CLIFFLESS_TEST_ROUNDS` runs them for longer.

mod checks;
mod conditions;
mod groups;
mod languages;
pub mod meters;
pub mod workload;
mod world;

use checks::Check;
use meters::Pace;
use world::{Setup, World};

use crate::harness::{Engine, for_each_seed};
use crate::otlp::Signal::{self, Logs, Metrics, Traces};

conformance!(
    span_routes_agree_with_the_model,
    log_routes_agree_with_the_model,
    groups_agree_with_the_model,
    exceptions_agree_with_the_model,
    metric_routes_agree_with_the_model,
    steady_series_agree_with_the_model,
    routes_over_all_signals_agree_with_the_model,
    merged_partitions_agree_with_the_model,
    scanning_alone_agrees_with_the_model,
);

/// Requests per signal between two rounds of queries.
const REQUESTS_PER_PHASE: usize = 5;

fn span_routes_agree_with_the_model(engine: Engine) {
    use checks::{endpoint_chart, endpoints, trace, traces};
    agree(engine, Setup::of(&[Traces]), 6, &[endpoints, endpoint_chart, traces, trace]);
}

fn log_routes_agree_with_the_model(engine: Engine) {
    agree(engine, Setup::of(&[Logs]), 12, &[checks::logs, checks::log_volume]);
}

fn groups_agree_with_the_model(engine: Engine) {
    use groups::{aggregate, patterns};
    agree(engine, Setup::of(&[Traces, Logs]), 5, &[aggregate, aggregate, aggregate, patterns]);
}

fn exceptions_agree_with_the_model(engine: Engine) {
    agree(engine, Setup::of(&[Traces, Logs]), 6, &[checks::exceptions]);
}

fn metric_routes_agree_with_the_model(engine: Engine) {
    use checks::{metric_chart, metrics};
    agree(engine, Setup::of(&[Metrics]), 8, &[metrics, metric_chart, metric_chart, metric_chart]);
}

/// Only series that report steadily have long chunks, and long lives.
fn steady_series_agree_with_the_model(engine: Engine) {
    let setup = Setup { pace: Pace::Steady, partition_sizes: &["64KiB"], ..Setup::of(&[Metrics]) };
    for_each_seed(|rng| {
        let world = &mut World::new(engine, setup, rng);
        (0..6).for_each(|_| world.write());
        world.server.settle();
        (0..30).for_each(|_| {
            [checks::increase_chart, checks::metric_chart].iter().for_each(|check| check(world))
        });
    });
}

fn routes_over_all_signals_agree_with_the_model(engine: Engine) {
    use checks::{attribute_keys, attribute_values, exceptions, export, overview, services};
    let checks = [services, overview, exceptions, attribute_keys, attribute_values, export];
    agree(engine, Setup::of(&Signal::ALL), 3, &checks);
}

/// Each stop seals a small partition of each signal.
fn merged_partitions_agree_with_the_model(engine: Engine) {
    let setup = Setup { partition_sizes: &["256KiB"], ..Setup::of(&Signal::ALL) };
    for_each_seed(|rng| {
        let world = &mut World::new(engine, setup, rng);
        let all_have_merged = (1..30).any(|stops| {
            world.write();
            world.server.restart();
            world.server.settle();
            world.server.has_merged(stops)
        });
        assert!(all_have_merged);
        checks::ALL.repeat(3).iter().for_each(|check| check(world));
    });
}

/// Both agree with the model, so answers with summaries and indexes equal those without.
fn scanning_alone_agrees_with_the_model(engine: Engine) {
    agree(engine, Setup { flags: "--scan-only", ..Setup::of(&Signal::ALL) }, 1, checks::ALL);
}

/// Runs each check `repeats` times in each of the states that a store passes through.
fn agree(engine: Engine, setup: Setup, repeats: usize, checks: &[Check]) {
    for_each_seed(|rng| {
        let world = &mut World::new(engine, setup, rng);
        let write = |world: &mut World| (0..REQUESTS_PER_PHASE).for_each(|_| world.write());
        let check = |world: &mut World| {
            for check in checks.repeat(repeats) {
                check(world);
            }
            checks::status(world);
        };

        // While partitions are being sealed in the background.
        write(world);
        check(world);

        // Recovered from a kill, which is likely to cut a seal short.
        write(world);
        world.server.crash_and_restart();
        check(world);

        // With every row sealed.
        write(world);
        world.server.restart();
        check(world);

        // At rest, with late rows in the open partition.
        write(world);
        world.server.settle();
        check(world);

        for &signal in setup.signals {
            assert!(
                world.server.has_sealed(signal, 1),
                "no query crossed a sealed partition of {signal:?}"
            );
        }
    });
}
