//! Probes one level, and judges it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Args, MEDIAN_MAX_MS, SLOWEST_MS};
use crate::client::{Client, Counts, Latencies, Ledger, Percentiles};
use crate::fill::{self, Fill};
use crate::probe::{Probe, Question};
use crate::profile::{Generator, Profile, Signal};
use crate::target::Target;
use crate::{interrupt, show};

/// How long the load lasts: enough for it to seal partitions of its own while probes run.
const LOAD_TIME: Duration = Duration::from_secs(10);
const LOAD_SHARE: f64 = 0.25;

#[derive(Clone, Serialize, Deserialize)]
pub struct Level {
    pub rows: u64,
    /// The fill from the previous level to this one.
    pub fill: Fill,
    /// The size of the signal's rows, which include those that earlier levels' loads sent.
    pub disk_bytes: u64,
    pub bytes_per_row: f64,
    /// The server's peak resident memory over the climb so far.
    pub peak_resident_bytes: Option<u64>,
    pub idle: Vec<ProbeTimes>,
    pub under_load: Option<UnderLoad>,
    /// Why the level failed, if it did.
    pub failure: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UnderLoad {
    pub offered_rows_per_second: f64,
    pub acknowledged_rows_per_second: f64,
    pub requests: Counts,
    /// The latency over every run of every probe.
    pub latency: Percentiles,
    /// The probes, each with the times of only its three slowest runs.
    pub probes: Vec<ProbeTimes>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ProbeTimes {
    pub name: String,
    pub ms: Vec<f64>,
    /// Why the probe has no right answer, if it has none.
    pub error: Option<String>,
    /// Whether the server answered, but wrongly.
    pub wrong: bool,
}

impl ProbeTimes {
    pub fn median_ms(&self) -> f64 {
        median(self.ms.clone())
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// Asks each round's probes in turn. `ask` gives an answer's JSON and how long it took.
///
/// A probe is not asked again once it has failed, or has taken `enough_ms`.
pub fn time_probes<'a>(
    rounds: impl Iterator<Item = &'a Vec<Probe>>,
    enough_ms: f64,
    mut ask: impl FnMut(&Question) -> (Result<Vec<u8>>, Duration),
) -> Result<Vec<ProbeTimes>> {
    let mut all = Vec::new();
    for round in rounds {
        for (index, probe) in round.iter().enumerate() {
            interrupt::check()?;
            if index == all.len() {
                all.push(ProbeTimes {
                    name: probe.name.clone(),
                    ms: Vec::new(),
                    error: None,
                    wrong: false,
                });
            }
            let times: &mut ProbeTimes = &mut all[index];
            if times.error.is_some() || times.ms.last() >= Some(&enough_ms) {
                continue;
            }
            let (answer, took) = ask(&probe.question);
            times.ms.push(took.as_secs_f64() * 1e3);
            let checked = answer.and_then(|answer| {
                let answer = probe.question.read(&answer)?;
                probe.check(&answer).inspect_err(|_| times.wrong = answer["partial"] != true)
            });
            times.error = checked.err().map(|error| format!("{error:#}"));
        }
    }
    Ok(all)
}

pub fn asker(
    client: &Client,
    timeout: Duration,
) -> impl Fn(&Question) -> (Result<Vec<u8>>, Duration) {
    move |question| {
        let start = Instant::now();
        (client.fetch(question, timeout), start.elapsed())
    }
}

/// Why these probes fail their level, if they do.
fn judge(probes: &[ProbeTimes]) -> Option<String> {
    let failure = |probe: &ProbeTimes| {
        let slowest = probe.ms.iter().copied().fold(0.0, f64::max);
        let slow = (slowest >= SLOWEST_MS).then(|| format!("took {}", show::milliseconds(slowest)));
        Some(format!("{}: {}", probe.name, probe.error.clone().or(slow)?))
    };
    let median = median(probes.iter().map(ProbeTimes::median_ms).collect());
    let slow = || format!("the median probe took {}", show::milliseconds(median));
    let wrong = probes.iter().filter(|probe| probe.wrong);
    wrong.chain(probes).find_map(failure).or((median > MEDIAN_MAX_MS).then(slow))
}

impl Level {
    /// Probes a level. With `load`, it also probes while rows of that profile arrive.
    pub fn probe(
        args: &Args,
        target: &Target,
        (signal, generator): (Signal, &dyn Generator),
        load: Option<Profile>,
        rows: u64,
        fill: Fill,
    ) -> Result<Self> {
        let (stored_rows, disk_bytes) = target.size_of(signal)?;
        let rounds: Vec<_> =
            (0..args.repeat.into()).map(|repeat| generator.probes(repeat)).collect();
        let bar = show::progress("probes", rounds.iter().map(|round| round.len() as u64).sum());
        let ask = asker(&target.client, *args.probe_timeout);
        let idle =
            time_probes(rounds.iter(), SLOWEST_MS, |question| (ask(question), bar.inc(1)).0)?;
        drop(bar);

        let mut failure = judge(&idle);
        let mut under_load = None;
        if let Some(profile) = load.filter(|_| failure.is_none()) {
            // A tiny level has a tiny fill, and needs no long load.
            let time = LOAD_TIME.min(Duration::from_secs_f64(4.0 * fill.seconds));
            let load = Load { profile, rate: LOAD_SHARE * fill.rows_per_second, time };
            let probed = load.probe(&target.client, &rounds, ask)?;
            failure = judge(&probed.probes).map(|failure| format!("under load, {failure}"));
            under_load = Some(probed);
            // Settle, so that the next fill is not charged for the load's sealing.
            target.settle()?;
        }
        let (bytes_per_row, peak_resident_bytes) =
            (disk_bytes as f64 / stored_rows as f64, target.peak_resident_bytes());
        Ok(Self {
            rows,
            fill,
            disk_bytes,
            bytes_per_row,
            peak_resident_bytes,
            idle,
            under_load,
            failure,
        })
    }

    pub fn probes(&self) -> impl Iterator<Item = &ProbeTimes> {
        self.idle.iter().chain(self.under_load.iter().flat_map(|load| &load.probes))
    }

    /// The median, over the probes, of each one's median.
    pub fn median_ms(&self) -> f64 {
        median(self.idle.iter().map(ProbeTimes::median_ms).collect())
    }

    /// The probe with the greatest median.
    pub fn slowest(&self) -> Option<&ProbeTimes> {
        self.idle.iter().max_by(|a, b| a.median_ms().total_cmp(&b.median_ms()))
    }

    pub fn summary(&self) -> String {
        let slowest = show::or_dash(self.slowest(), |probe| {
            format!("{} ({})", show::milliseconds(probe.median_ms()), probe.name)
        });
        let verdict =
            self.failure.as_ref().map_or("passed".to_owned(), |why| format!("FAILED, {why}"));
        let bound = if self.fill.generator_bound {
            "; warning: the generator was the bottleneck"
        } else {
            ""
        };
        format!(
            "{verdict}; slowest {slowest}; {} rows/s{bound}",
            show::count(self.fill.rows_per_second)
        )
    }
}

/// Live rows of all three signals.
struct Load {
    profile: Profile,
    /// Rows a second, over all signals.
    rate: f64,
    /// The least time for which to keep probing.
    time: Duration,
}

impl Load {
    fn probe(
        &self,
        client: &Client,
        rounds: &[Vec<Probe>],
        ask: impl Fn(&Question) -> (Result<Vec<u8>>, Duration),
    ) -> Result<UnderLoad> {
        let (stop, ledger, start) =
            (AtomicBool::new(false), Mutex::new(Ledger::new()), Instant::now());
        let mut probes = thread::scope(|scope| {
            scope.spawn(|| fill::stream_all(client, self.profile, self.rate, &stop, &ledger));
            // Paced like people at dashboards, so that quick probes do not drown slow ones.
            let paced = |question: &Question| (ask(question), thread::sleep(self.time / 500)).0;
            let more =
                |(index, _): &(usize, _)| *index < rounds.len() || start.elapsed() < self.time;
            let endless = rounds.iter().cycle().enumerate().take_while(more);
            let probes = time_probes(endless.map(|(_, round)| round), SLOWEST_MS, paced);
            stop.store(true, Ordering::Relaxed);
            probes
        })?;
        let mut latencies = Latencies::new();
        for probe in &mut probes {
            probe.ms.iter().for_each(|ms| latencies.record(Duration::from_secs_f64(ms / 1e3)));
            probe.ms.sort_by(|a, b| b.total_cmp(a));
            probe.ms.truncate(3);
        }
        let requests = ledger.into_inner().expect("no sender panics").counts;
        Ok(UnderLoad {
            offered_rows_per_second: self.rate,
            acknowledged_rows_per_second: requests.acknowledged_rows as f64
                / start.elapsed().as_secs_f64(),
            requests,
            latency: latencies.percentiles(),
            probes,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probe::same;

    fn verdict(answer: &'static str, seconds: [f64; 3]) -> Option<String> {
        let probe =
            || Question::new("logs").probe("count", |answer| same("total", &answer["total"], 7));
        let (rounds, mut seconds) = ([(); 3].map(|()| vec![probe()]), seconds.into_iter());
        let ask =
            |_: &Question| (Ok(answer.into()), Duration::from_secs_f64(seconds.next().unwrap()));
        judge(&time_probes(rounds.iter(), SLOWEST_MS, ask).unwrap())
    }

    #[test]
    fn a_level_passes_only_with_right_whole_and_timely_answers() {
        let (right, quick) = (r#"{"total": 7}"#, [0.1; 3]);
        assert_eq!(verdict(right, [0.1, 5.0, 5.9]), None);
        assert!(verdict(r#"{"total": 8}"#, quick).unwrap().contains("not 7"));
        assert!(verdict(r#"{"total": 7, "partial": true}"#, quick).unwrap().contains("partial"));
        assert!(verdict(right, [0.1, 0.1, 6.0]).unwrap().contains("took 6 s"));
        assert!(verdict(right, [0.1, 5.1, 5.1]).unwrap().contains("median"));
    }
}
