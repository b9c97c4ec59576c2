//! The table of an `explore` run, with each engine held against the peer.

use bytesize::ByteSize;

use super::{Exploration, TIMEOUT};
use crate::show;
use crate::staircase::ProbeTimes;

/// Times under this count as this, in a mean.
const FLOOR_MS: f64 = 5.0;
/// A question is too slow if it takes over this, and over [`SLOW_FACTOR`] times the peer's time.
const SLOW_MS: f64 = 50.0;
const SLOW_FACTOR: f64 = 1.5;

/// A question's time. One with no answer counts at the timeout.
fn milliseconds(question: &ProbeTimes) -> f64 {
    match question.error {
        Some(_) if !question.wrong => TIMEOUT.as_secs_f64() * 1e3,
        _ => question.median_ms(),
    }
}

fn geometric_mean(run: &Exploration) -> f64 {
    let logarithms = run.questions.iter().map(|it| milliseconds(it).max(FLOOR_MS).ln());
    (logarithms.sum::<f64>() / run.questions.len() as f64).exp()
}

pub fn table(runs: &[&Exploration]) -> String {
    let Some(first) = runs.first() else { return String::new() };
    let row = |title: &str, cell: &dyn Fn(&Exploration) -> String| {
        Vec::from_iter([title.to_owned()].into_iter().chain(runs.iter().map(|run| cell(run))))
    };
    let noun = first.signal.name().trim_end_matches('s');
    let mut rows = vec![
        row("Geometric mean", &|run| show::milliseconds(geometric_mean(run))),
        row(&format!("Bytes a {noun}"), &|run| show::figure(run.bytes_per_row)),
        row(&format!("Ingest CPU a {noun}"), &|run| {
            show::or_dash(run.cpu_ns_per_row, |it| show::figure(it) + " ns")
        }),
        row("Peak memory in answering", &|run| {
            show::or_dash(run.peak_resident_bytes, |bytes| ByteSize(bytes).to_string())
        }),
    ];
    if let Some(peer) = runs.iter().find(|run| run.is_peer) {
        let is_slow = |(own, peers): &(&ProbeTimes, &ProbeTimes)| {
            milliseconds(own) > SLOW_MS.max(SLOW_FACTOR * milliseconds(peers))
        };
        rows.push(row("Speed against the peer", &|run| {
            show::figure(geometric_mean(peer) / geometric_mean(run)) + "×"
        }));
        rows.push(row(
            &format!("Questions over {SLOW_MS} ms and {SLOW_FACTOR} times the peer's"),
            &|run| run.questions.iter().zip(&peer.questions).filter(is_slow).count().to_string(),
        ));
    }
    let questions = Vec::from_iter(first.questions.iter().enumerate().map(|(index, question)| {
        let mut cells = row(&question.name, &|run| match &run.questions[index] {
            ProbeTimes { error: Some(_), wrong: false, .. } => "failed".into(),
            it => show::milliseconds(it.median_ms()) + if it.wrong { " (wrong)" } else { "" },
        });
        // The times come first, as a query may be longer than a terminal is wide.
        cells.rotate_left(1);
        cells
    }));
    let errors = runs.iter().flat_map(|run| {
        let line = |it: &ProbeTimes| {
            Some(format!("- {}, {}: {}\n", run.name, it.name, it.error.as_ref()?))
        };
        run.questions.iter().filter_map(line)
    });
    let names = Vec::from_iter(runs.iter().map(|run| &*run.name));
    let title = format!("{} {noun}s", show::count(first.rows as f64));
    let blocks = [
        show::table(&[&names[..], &["Question"]].concat(), &questions),
        String::from_iter(errors),
        show::table(&[&[&*title], &names[..]].concat(), &rows),
    ];
    Vec::from_iter(blocks.into_iter().filter(|block| !block.is_empty())).join("\n")
}
