//! Random workloads and random queries, with the server's every answer held against the model's.
//!
//! Whatever makes a route faster must leave these passing. `CLIFFLESS_TEST_FLAGS` runs them on a
//! server with other settings, and `CLIFFLESS_TEST_ROUNDS` runs them for longer.

mod checks;
mod meters;
mod workload;
mod world;

use checks::Check;
use world::World;

use crate::harness::{Engine, for_each_seed};
use crate::otlp::Signal::{self, Logs, Metrics, Traces};

conformance!(
    span_routes_agree_with_the_model,
    log_routes_agree_with_the_model,
    metric_routes_agree_with_the_model,
    routes_over_all_signals_agree_with_the_model,
    scanning_alone_agrees_with_the_model,
);

/// Requests per signal between two rounds of queries.
const REQUESTS_PER_PHASE: usize = 5;

fn span_routes_agree_with_the_model(engine: Engine) {
    use checks::{endpoint_chart, endpoints, trace, traces};
    agree(engine, "", &[Traces], 6, &[endpoints, endpoint_chart, traces, trace]);
}

fn log_routes_agree_with_the_model(engine: Engine) {
    agree(engine, "", &[Logs], 8, &[checks::logs, checks::log_volume]);
}

fn metric_routes_agree_with_the_model(engine: Engine) {
    use checks::{metric_chart, metrics};
    agree(engine, "", &[Metrics], 8, &[metrics, metric_chart, metric_chart, metric_chart]);
}

fn routes_over_all_signals_agree_with_the_model(engine: Engine) {
    use checks::{attribute_keys, attribute_values, exceptions, export, overview, services};
    let checks = [services, overview, exceptions, attribute_keys, attribute_values, export];
    agree(engine, "", &Signal::ALL, 3, &checks);
}

/// Both agree with the model, so answers with summaries and indexes equal those without.
fn scanning_alone_agrees_with_the_model(engine: Engine) {
    use checks::*;
    let checks = [endpoints, traces, trace, logs, metrics, metric_chart, overview, exceptions];
    agree(engine, " --scan-only", &Signal::ALL, 1, &checks);
}

/// Runs each check `repeats` times in each of the states that a store passes through.
fn agree(
    engine: Engine,
    flags: &str,
    signals: &'static [Signal],
    repeats: usize,
    checks: &[Check],
) {
    for_each_seed(|rng| {
        let world = &mut World::new(engine, flags, signals, rng);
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

        for &signal in signals {
            let sealed = world.server.sealed_partitions(signal);
            assert!(sealed > 0, "no query crossed a sealed partition of {signal:?}");
        }
    });
}
