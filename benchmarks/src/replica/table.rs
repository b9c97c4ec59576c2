//! The results of `replica`, as tables.

use super::{Losses, Trial};
use crate::process::Stop;
use crate::show::{self, count, figure};

pub fn table(runs: &[&Losses]) -> String {
    let row = |run: &&Losses| {
        let of = |stop| Vec::from_iter(run.trials.iter().filter(|trial| trial.stop == stop));
        let (kills, stops) = (of(Stop::Kill), of(Stop::Clean));
        let sum = |field: fn(&Trial) -> f64| kills.iter().copied().map(field).sum::<f64>();
        let spread = |field: fn(&Trial) -> f64, show: fn(f64) -> String| {
            let worst = kills.iter().copied().map(field).fold(0.0, f64::max);
            format!("{} / {}", show(sum(field) / kills.len().max(1) as f64), show(worst))
        };
        let after_stops: u64 = stops.iter().map(|trial| trial.lost_rows).sum();
        vec![
            run.name.clone(),
            count(sum(|trial| trial.acknowledged_rows as f64) / sum(|trial| trial.seconds)),
            kills.len().to_string(),
            spread(|trial| trial.lost_rows as f64, count),
            spread(|trial| trial.lost_seconds, figure),
            format!("{after_stops} in {}", stops.len()),
            run.failed_restores.to_string(),
        ]
    };
    let header = [
        "System",
        "Rows/s",
        "Kills",
        "Rows lost, mean / worst",
        "Seconds lost, mean / worst",
        "Rows lost in clean stops",
        "Failed restores",
    ];
    show::table(&header, &Vec::from_iter(runs.iter().map(row)))
}

pub fn trials_table(run: &Losses) -> String {
    let row = |trial: &Trial| {
        vec![
            if trial.stop == Stop::Kill { "kill" } else { "clean" }.to_owned(),
            figure(trial.seconds),
            trial.acknowledged_rows.to_string(),
            trial.lost_rows.to_string(),
            figure(trial.lost_seconds),
            figure(trial.restore_seconds),
        ]
    };
    let header = ["Stop", "After (s)", "Rows", "Rows lost", "Seconds lost", "Restore (s)"];
    show::table(&header, &Vec::from_iter(run.trials.iter().map(row)))
}
