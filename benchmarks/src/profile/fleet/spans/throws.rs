//! Tallies of the exceptions that have been sent. A kind counts once in each trace, in the bucket of
//! its first record.

use foldhash::HashMap;

use super::exceptions::{Exception, KINDS};
use crate::profile::Plan;
use crate::profile::fleet::ranges::{Cells, Range};
use crate::profile::fleet::traces::Span;
use crate::time::{HOUR, MILLISECOND, Nanos};

/// How many throws are remembered at least. A trace's spans are sent far closer together.
const RECENT_THROWS: usize = 1 << 17;

pub struct Throws {
    hours: Cells<[Option<Thrown>; KINDS]>,
    /// The time of a record of each trace and kind, in a newer and an older table.
    recent: [HashMap<(u128, usize), Nanos>; 2],
    /// The kind and the two times of each throw that has records in two cells.
    straddling: Vec<(usize, [Nanos; 2])>,
}

#[derive(Clone, Copy)]
pub struct Thrown {
    pub count: u64,
    pub first: Nanos,
    pub newest: Span,
}

impl Thrown {
    fn merge(self, other: Self) -> Self {
        let newest = std::cmp::max_by_key(self.newest, other.newest, Span::end);
        Self { count: self.count + other.count, first: self.first.min(other.first), newest }
    }
}

impl Throws {
    pub fn new(plan: &Plan) -> Self {
        let hours = Cells::buckets(plan, HOUR, |_| [None; KINDS]);
        Self { hours, recent: Default::default(), straddling: Vec::new() }
    }

    pub fn add(&mut self, span: &Span) {
        let Some(Exception { index: kind, .. }) = Exception::of(span) else { return };
        let (key, time) = ((span.trace_id, *kind), span.end());
        let known = self.recent.iter().find_map(|table| table.get(&key)).copied();
        if self.recent[0].len() == RECENT_THROWS {
            self.recent[1] = std::mem::take(&mut self.recent[0]);
        }
        self.recent[0].entry(key).or_insert(known.unwrap_or(time));

        let mut is_new = true;
        if let Some(known) = known {
            let straddle = (*kind, [known.min(time), known.max(time)]);
            let is_alike =
                |(own, times): &(usize, [Nanos; 2])| own == kind && times.contains(&known);
            is_new = !self.hours.share_a_cell(known, time) && !self.straddling.iter().any(is_alike);
            self.straddling.extend(is_new.then_some(straddle));
        }
        if let Some(hour) = self.hours.at(time) {
            let thrown = Thrown { count: is_new.into(), first: time, newest: *span };
            hour[*kind] = Some(hour[*kind].map_or(thrown, |earlier| earlier.merge(thrown)));
        }
    }

    /// The throws of one kind in a range, with their counts by hour.
    pub fn of(&self, kind: usize, range: Range) -> Option<(Thrown, Vec<(u64, f64)>)> {
        let cells = self.hours.within(range).iter();
        let mut thrown = cells.filter_map(|hour| hour[kind]).reduce(Thrown::merge)?;
        let mut points = self.hours.counts(range, |hour| hour[kind].map_or(0, |it| it.count));
        for (own, [first, second]) in &self.straddling {
            if *own == kind && range.contains(*first) && range.contains(*second) {
                let bucket = (second - second % HOUR) / MILLISECOND;
                thrown.count -= 1;
                points.iter_mut().filter(|it| it.0 == bucket).for_each(|it| it.1 -= 1.0);
            }
        }
        points.retain(|(_, count)| *count > 0.0);
        Some((thrown, points))
    }
}
