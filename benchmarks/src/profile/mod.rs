//! Seeded telemetry, and the questions to which its maker knows the answers.
//!
//! A generator keeps exact tallies of what it has handed out. They share no code with the server,
//! so a probe's check is a second opinion.

mod classic;
mod fleet;

use serde::{Deserialize, Serialize};

pub use self::fleet::SERVICES;
use crate::probe::Probe;
use crate::time::{DAY, Nanos, SECOND, now};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Signal {
    Spans,
    Points,
    Logs,
}

impl Signal {
    pub const ALL: [Self; 3] = [Self::Spans, Self::Points, Self::Logs];

    pub fn name(self) -> &'static str {
        match self {
            Self::Spans => "spans",
            Self::Points => "points",
            Self::Logs => "logs",
        }
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Spans => "/v1/traces",
            Self::Points => "/v1/metrics",
            Self::Logs => "/v1/logs",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Profile {
    /// One service with uniform, independent choices, as in the published study
    Classic,
    /// Twenty services with real systems' skew, variety and disorder
    Fleet,
    /// The fleet without its histograms, which shows what a gauge's or a sum's point takes
    FleetNumbers,
    /// The fleet, which is asked seeded questions that nobody could precompute
    Explore,
    /// Seeded questions of a harder fleet: pods that come and go, and thousands of templates of logs
    Varied,
}

/// Where rows' times come from.
#[derive(Clone, Copy, Debug)]
pub enum Clock {
    /// The wall clock at each request, less `behind`.
    Wall { behind: Nanos },
    /// A clock that runs from `start` at a steady pace, however fast the rows are taken.
    Simulated { start: Nanos, rows_per_second: f64 },
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub signal: Signal,
    pub seed: u64,
    pub clock: Clock,
    /// The ascending row counts at which probes will be asked for. With none, nothing is tallied.
    pub levels: Vec<u64>,
    /// How many times each level is probed.
    pub repeats: usize,
}

/// An OTLP export request.
pub struct Request {
    pub signal: Signal,
    pub rows: u64,
    pub protobuf: Vec<u8>,
}

pub trait Generator: Send {
    /// Makes a request of 1 to `rows_max` new rows.
    fn request(&mut self, rows_max: u64) -> Request;

    /// Makes the probes, once exactly one of the plan's levels of rows is stored. Each `repeat`
    /// gives the same probes, by name and in order, over ranges that differ a little.
    fn probes(&self, repeat: usize) -> Vec<Probe>;
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Fleet => "fleet",
            Self::FleetNumbers => "fleet-numbers",
            Self::Explore => "explore",
            Self::Varied => "varied",
        }
    }

    /// The clock of a staircase. Its rows end before live ones begin, so that a load which runs
    /// beside the probes does not change their answers.
    pub fn history(self, rows: u64) -> Clock {
        const FLEET_ROWS_PER_SECOND: u64 = 386;
        match self {
            Self::Classic => Clock::Wall { behind: DAY },
            Self::Fleet | Self::FleetNumbers | Self::Explore | Self::Varied => Clock::Simulated {
                start: now() - (rows / FLEET_ROWS_PER_SECOND * SECOND).max(30 * DAY) - DAY,
                rows_per_second: FLEET_ROWS_PER_SECOND as f64,
            },
        }
    }

    pub fn generator(self, plan: &Plan) -> Box<dyn Generator> {
        match self {
            Self::Classic => classic::generator(plan),
            Self::Fleet => fleet::generator(plan),
            Self::FleetNumbers => fleet::without_histograms(plan),
            Self::Explore => fleet::explored(plan, false),
            Self::Varied => fleet::explored(plan, true),
        }
    }
}

impl Clock {
    /// The time once `rows` rows have been made.
    pub fn after(self, rows: u64) -> Nanos {
        match self {
            Self::Wall { behind } => now() - behind,
            Self::Simulated { start, rows_per_second } => {
                start + (rows as f64 / rows_per_second * SECOND as f64) as Nanos
            }
        }
    }
}
