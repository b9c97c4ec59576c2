//! A line's level: the total of the series that are alive at its last report in each bucket.

use super::cell::{Cells, Steps};
use super::growth::LOOKBACK;
use crate::model::time::MINUTE;
use crate::model::{Nanos, TimeRange};
use crate::query::series::writers::{Writer, beginning};

/// How long the only point of a run stands.
const SINGLE_HOLD: Nanos = 5 * MINUTE;

/// Series that can take over from one another: those of one service with the same attributes.
pub type Role = u64;

/// Where a line's runs of points begin and end. Whether an ended one still counts depends on the others.
#[derive(Default)]
pub struct Turnover {
    beginnings: Vec<Beginning>,
    endings: Vec<Ending>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Beginning {
    role: Role,
    start: Nanos,
    first_time: Nanos,
}

struct Ending {
    role: Role,
    time: Nanos,
    value: f64,
    /// When the value stops counting.
    until: Nanos,
    is_single: bool,
}

impl Turnover {
    pub fn bytes(&self) -> usize {
        2 * (size_of_val(&self.beginnings[..]) + size_of_val(&self.endings[..]))
    }

    /// Adds a writer's values, which stand until its next point. Without a `role`, they are running
    /// totals of deltas, which stand for ever.
    pub fn add(
        &mut self,
        Writer { samples, lives }: &Writer,
        role: Option<Role>,
        steps: Steps,
        cells: &mut Cells,
    ) {
        let (time, value) = (&samples.time, &samples.value);
        for life in lives {
            let mut first = life.rows.start;
            for row in life.rows.clone() {
                let marked_end =
                    samples.ends.get(samples.ends.partition_point(|end| *end < time[row])).copied();
                let goes_on = |next: &&Nanos| {
                    role.is_none()
                        || **next - time[row] <= LOOKBACK
                            && marked_end.is_none_or(|end| end >= **next)
                };
                let (next, bucket) = (
                    time[..life.rows.end].get(row + 1).filter(goes_on),
                    steps.bucket_of(time[row]),
                );
                if next.is_some_and(|next| *next < bucket.to) {
                    continue;
                }
                if time[row] >= steps.range.from {
                    let cell = cells.entry(bucket.from).or_default();
                    cell.latest = cell.latest.max(Some(time[row]));
                }
                if let Some(next) = next {
                    let held =
                        steps.cut(TimeRange { from: time[row], to: steps.bucket_of(*next).from });
                    held.for_each(|(bucket, _)| cells.entry(bucket).or_default().sum += value[row]);
                    continue;
                }
                let hold = if row == first {
                    SINGLE_HOLD
                } else {
                    ((time[row] - time[row - 1]) / 2).saturating_mul(3)
                };
                let until = role.map_or(Nanos::MAX, |_| {
                    time[row]
                        .saturating_add(hold.max(1))
                        .min(marked_end.unwrap_or(Nanos::MAX).max(time[row] + 1))
                });
                let until = time.get(row + 1).map_or(until, |next| until.min(*next));
                self.endings.push(Ending {
                    role: role.unwrap_or(0),
                    time: time[row],
                    value: value[row],
                    until,
                    is_single: row == first,
                });
                let start =
                    if first == life.rows.start { beginning(samples, first) } else { time[first] };
                self.beginnings.extend(role.map(|role| Beginning {
                    role,
                    start,
                    first_time: time[first],
                }));
                first = row + 1;
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.beginnings.extend(other.beginnings);
        self.endings.extend(other.endings);
    }

    pub fn finish(mut self, mut cells: Cells, steps: Steps) -> Vec<(Nanos, f64)> {
        self.end_the_replaced();
        for Ending { time, value, until, .. } in self.endings {
            let later = cells
                .range_mut(steps.bucket_of(time).from..)
                .take_while(|(bucket, _)| **bucket < until);
            later
                .filter(|(_, cell)| cell.latest.is_some_and(|it| it < until))
                .for_each(|(_, cell)| cell.sum += value);
        }
        cells
            .into_iter()
            .filter(|(_, cell)| cell.latest.is_some())
            .map(|(bucket, cell)| (bucket, cell.sum))
            .collect()
    }

    /// Lets each run that begins replace the one of its role that ended last before it. Without a
    /// start time, it replaces none that has had only one point, as that may well go on.
    fn end_the_replaced(&mut self) {
        self.beginnings.sort_unstable();
        self.endings.sort_unstable_by(|a, b| {
            (a.role, a.time, a.until)
                .cmp(&(b.role, b.time, b.until))
                .then(a.value.total_cmp(&b.value))
        });
        let (mut endings, mut ended) = (self.endings.iter_mut().peekable(), Vec::new());
        for Beginning { role, start, first_time } in &self.beginnings {
            let before = (*role, (*start).min(first_time - 1));
            ended.extend(std::iter::from_fn(|| endings.next_if(|it| (it.role, it.time) <= before)));
            if let Some(replaced) =
                ended.pop_if(|it| it.role == *role && (start < first_time || !it.is_single))
            {
                replaced.until = replaced.until.min(*first_time);
            }
        }
    }
}
