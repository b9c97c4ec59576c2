//! Figures as people read and write them, progress bars and tables.

use indicatif::{ProgressBar, ProgressState, ProgressStyle};

const SUFFIXES: [(&str, f64); 3] = [("B", 1e9), ("M", 1e6), ("k", 1e3)];
/// The most that a column is padded to. A longer cell juts out.
const PADDED_MAX: usize = 100;

/// Reads the like of `100k`, `2.5M` or `1B`.
pub fn parse_count(text: &str) -> Result<u64, &'static str> {
    let scaled = |(suffix, scale): &(&str, f64)| {
        Some((text.to_uppercase().strip_suffix(&suffix.to_uppercase())?.to_owned(), *scale))
    };
    let (number, scale) = SUFFIXES.iter().find_map(scaled).unwrap_or((text.to_owned(), 1.0));
    let count = number.parse::<f64>().ok().map(|number| (number * scale).round());
    let count = count.filter(|count| (1.0..=1e11).contains(count));
    count
        .map(|count| count as u64)
        .ok_or("expected a count from 1 to 100B, such as 500, 100k or 1M")
}

/// Formats a number to three significant digits.
pub fn figure(number: f64) -> String {
    let decimals = [99.95, 9.995].iter().filter(|bound| number.abs() < **bound).count();
    let text = format!("{number:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

pub fn count(count: f64) -> String {
    let fitting = SUFFIXES.into_iter().find(|(_, scale)| count >= *scale * 0.9995);
    let (suffix, scale) = fitting.unwrap_or(("", 1.0));
    figure(count / scale) + suffix
}

pub fn milliseconds(ms: f64) -> String {
    if ms < 999.5 { figure(ms) + " ms" } else { figure(ms / 1e3) + " s" }
}

/// Formats a figure, or a dash if it could not be measured.
pub fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or("–".to_owned(), show)
}

/// A bar with rate and time left, on standard error if that is a terminal.
pub fn progress(label: impl Into<String>, total: u64) -> ProgressBar {
    let figures = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let [done, total] = [state.pos(), state.len().unwrap_or(0)].map(|n| count(n as f64));
        // A bar that cannot be drawn is no reason to stop.
        let _ = write!(out, "{done}/{total}, {}/s", count(state.per_sec()));
    };
    let style = ProgressStyle::with_template("{msg} {wide_bar} {figures}, {eta} left");
    let style = style.expect("the template is valid").with_key("figures", figures);
    let bar = ProgressBar::new(total).with_style(style).with_message(label.into());
    bar.with_finish(indicatif::ProgressFinish::AndClear)
}

/// Formats a Markdown table, padded so that it also reads well on a terminal.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    let header: Vec<String> = header.iter().map(|title| (*title).to_owned()).collect();
    let cells =
        |column: usize| [&header].into_iter().chain(rows).flat_map(move |row| row.get(column));
    let width =
        |column| cells(column).map(|cell| cell.chars().count()).fold(3, usize::max).min(PADDED_MAX);
    let widths: Vec<usize> = (0..header.len()).map(width).collect();
    let rule: Vec<String> = widths.iter().map(|width| "-".repeat(*width)).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    [&header, &rule].into_iter().chain(rows).map(line).collect()
}
