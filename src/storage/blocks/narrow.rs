//! Narrows a block's rows to those that a filter selects.

use std::ops::Range;

use super::{Block, Classes, Result, Verdict};
use crate::model::{Field, Locus, Nanos, Probe, RowCheck, RowFilter, TimeRange};

/// Keeps the rows for which `is_kept`, given a row and its place in the list. It has no branch to
/// mispredict, which makes it several times faster than `retain`.
#[inline]
pub fn keep(rows: &mut Vec<u32>, mut is_kept: impl FnMut(usize, usize) -> bool) {
    let mut kept = 0;
    for place in 0..rows.len() {
        let row = rows[place];
        rows[kept] = row;
        kept += usize::from(is_kept(row as usize, place));
    }
    rows.truncate(kept);
}

/// The rows `within` some indexes that lie in `range` and pass the filters of their classes.
pub fn select(
    block: &dyn Block,
    classes: &Classes,
    (within, range): (Range<u32>, TimeRange),
) -> Result<Vec<u32>> {
    let mut rows = block.candidates(range)?;
    rows.truncate(rows.partition_point(|row| *row < within.end));
    rows.drain(..rows.partition_point(|row| *row < within.start));
    let Classes { filters, filter_of, .. } = classes;
    if rows.is_empty() {
        return Ok(rows);
    } else if filter_of.iter().all(|filter| *filter == Some(0)) {
        return narrow(block, &filters[0], rows);
    }
    let of_rows = classes.of_rows(block, &rows)?;
    let of_filter = |index: usize, mut own: Vec<u32>| {
        let is_own = Vec::from_iter(filter_of.iter().map(|it| *it == Some(index as u32)));
        keep(&mut own, |_, place| is_own[of_rows[place] as usize]);
        narrow(block, &filters[index], own)
    };
    if filters.len() == 1 {
        return of_filter(0, rows);
    }
    let mut selected = Vec::new();
    for index in 0..filters.len() {
        selected.extend(of_filter(index, rows.clone())?);
    }
    // The stable sort merges the runs that are in order already.
    selected.sort();
    Ok(selected)
}

fn narrow(block: &dyn Block, filter: &RowFilter, mut rows: Vec<u32>) -> Result<Vec<u32>> {
    let mut checks = Vec::from_iter(&filter.0);
    checks.sort_by_key(|check| cost(check));
    for check in checks {
        if !rows.is_empty() {
            let verdicts = verdicts(block, check, &rows)?;
            keep(&mut rows, |_, place| verdicts[place] == Verdict::Yes);
        }
    }
    Ok(rows)
}

/// Ranks checks, so that the cheap ones spare the others rows.
fn cost(check: &RowCheck) -> u8 {
    let of_filter = |filter: &RowFilter| filter.0.iter().map(cost).max().unwrap_or(0);
    match check {
        RowCheck::Or(filters) => filters.iter().map(of_filter).max().unwrap_or(0),
        RowCheck::Not(filter) => of_filter(filter),
        RowCheck::Duration(..) | RowCheck::TraceIds(_) => 0,
        RowCheck::Body(_) | RowCheck::Searched(_) => 2,
        RowCheck::At(Probe { locus: Locus::Row, .. }) | RowCheck::Opaque(_) => 3,
        RowCheck::At(_) => 1,
    }
}

/// Whether each of `rows` passes. None is left unsure.
fn verdicts(block: &dyn Block, check: &RowCheck, rows: &[u32]) -> Result<Vec<Verdict>> {
    let mut verdicts = match check {
        RowCheck::Or(filters) => return passing_any(block, filters, rows, true),
        RowCheck::Not(filter) => {
            return passing_any(block, std::slice::from_ref(filter), rows, false);
        }
        RowCheck::Duration(relation, nanos) => {
            let holds = |duration: Nanos| relation.holds(&duration.max(0), nanos).into();
            return Ok(block.durations(rows)?.into_iter().map(holds).collect());
        }
        RowCheck::Body(test) => block.search(&Field::Body, test, rows)?,
        RowCheck::Searched(test) => block.search(&Field::Searched, test, rows)?,
        RowCheck::TraceIds(ids) => block.in_traces(ids, rows)?,
        RowCheck::At(Probe { field, locus, comparison, .. }) => {
            match block.coded(field, locus, rows)? {
                Some(coded) => coded.map(Verdict::Unsure, |stored| {
                    field.any_stored(locus, stored, |it| comparison.accepts(it)).map(Verdict::from)
                }),
                None => vec![Verdict::Unsure; rows.len()],
            }
        }
        RowCheck::Opaque(_) => vec![Verdict::Unsure; rows.len()],
    };
    if verdicts.iter().fold(false, |any, verdict| any | (*verdict == Verdict::Unsure)) {
        let mut unsure = rows.to_vec();
        keep(&mut unsure, |_, place| verdicts[place] == Verdict::Unsure);
        let mut open = verdicts.iter_mut().filter(|verdict| **verdict == Verdict::Unsure);
        block.each_row(check.columns(), &unsure, &mut |batch, row| {
            open.next().into_iter().for_each(|it| *it = check.matches(batch, row).into());
        })?;
    }
    Ok(verdicts)
}

/// Whether each of `rows` passes one of `filters`, or without `is_wanted` none.
fn passing_any(
    block: &dyn Block,
    filters: &[RowFilter],
    rows: &[u32],
    is_wanted: bool,
) -> Result<Vec<Verdict>> {
    let mut passes = vec![false; rows.last().map_or(0, |last| *last as usize + 1)];
    for filter in filters {
        let mut open = rows.to_vec();
        keep(&mut open, |row, _| !passes[row]);
        narrow(block, filter, open)?.iter().for_each(|row| passes[*row as usize] = true);
    }
    Ok(rows.iter().map(|row| (passes[*row as usize] == is_wanted).into()).collect())
}
