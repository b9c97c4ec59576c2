//! Finds the series that their senders began during a query's range.

use foldhash::HashMap;

use super::pages::{for_each_head_point, wanted_pages};
use super::{Result, SnapshotReader};
use crate::model::time::HOUR;
use crate::model::{Nanos, SeriesSelection, TimeRange};
use crate::storage::embedded::partition::Partition;
use crate::storage::embedded::partition::points::directory::Page;

/// How many chunks before the range are searched for a series. One that is in none counts as new.
const CHUNKS_SEARCHED_MAX: usize = 1 << 20;

/// A series that has no point before the range in the partitions that meet it.
pub struct Newcomer {
    pub sender: i64,
    pub first_time: Nanos,
}

impl SnapshotReader<'_> {
    /// Gives the first time of each newcomer's sender, by series, if the sender is the older of the
    /// two and no earlier partition has the series.
    pub fn senders_of_new_series(
        &self,
        selection: &SeriesSelection,
        newcomers: HashMap<u64, Newcomer>,
    ) -> Result<HashMap<u64, Nanos>> {
        let senders = self.first_times(&newcomers)?;
        let with_sender = |(id, it): (u64, Newcomer)| {
            Some((id, *senders.get(&it.sender).filter(|since| **since < it.first_time)?))
        };
        let mut new = HashMap::from_iter(newcomers.into_iter().filter_map(with_sender));

        let (before, mut searched) = (TimeRange { from: 0, to: selection.range.from }, 0);
        let earlier = self.partitions_in(before).into_iter().rev();
        for partition in earlier.filter(|it| self.times_of(it, selection.range).is_none()) {
            if new.is_empty() || searched > CHUNKS_SEARCHED_MAX {
                break;
            }
            let count = |page: &Page| {
                searched += page.chunks.len();
                true
            };
            wanted_pages(
                partition,
                (&*selection.filter, selection.range, self.deadline),
                count,
                |page, _| {
                    let older = page.wanted_chunks().filter(|(_, chunk)| chunk.meets(before));
                    older.for_each(|(_, chunk)| _ = new.remove(&page.series_of(chunk).id()));
                    Ok(!new.is_empty())
                },
            )?;
        }
        Ok(new)
    }

    /// When the newcomers' senders first sent a point, or any time an hour before their newcomers.
    fn first_times(&self, newcomers: &HashMap<u64, Newcomer>) -> Result<HashMap<i64, Nanos>> {
        // For each sender: the time that is early enough, and the earliest so far.
        let mut open = HashMap::<i64, (Nanos, Nanos)>::default();
        for Newcomer { sender, first_time } in newcomers.values() {
            let (enough, earliest) = open.entry(*sender).or_insert((Nanos::MAX, 0));
            (*enough, *earliest) = ((*enough).min(first_time - HOUR), (*earliest).max(*first_time));
        }
        let mut found = HashMap::default();
        for partition in self.snapshot.iter() {
            let Some(latest) = open.values().map(|(_, earliest)| *earliest).max() else { break };
            if self.times_of(partition, TimeRange { from: 0, to: latest }).is_some() {
                self.deadline.check()?;
                lower_first_times(partition, &mut open)?;
                let settled = open.extract_if(|_, (enough, earliest)| earliest <= enough);
                found.extend(settled.map(|(sender, (_, earliest))| (sender, earliest)));
            }
        }
        found.extend(open.into_iter().map(|(sender, (_, earliest))| (sender, earliest)));
        Ok(found)
    }
}

fn lower_first_times(
    partition: &Partition,
    senders: &mut HashMap<i64, (Nanos, Nanos)>,
) -> Result<()> {
    if let Some(points) = partition.points() {
        let own = &partition.suspect_on_error(points.directory())?.senders;
        for (sender, (_, earliest)) in senders {
            *earliest = own.get(sender).map_or(*earliest, |first| *first.min(earliest));
        }
    } else if let Some(index) = partition.head_index() {
        let streams = partition.streams()?;
        let mut firsts = vec![Nanos::MAX; streams.len()];
        for_each_head_point(partition, &index.points(), |_, id, time| {
            firsts[id] = firsts[id].min(time)
        });
        for (stream, first) in streams.iter().zip(firsts) {
            senders
                .entry(stream.source.sender)
                .and_modify(|(_, earliest)| *earliest = first.min(*earliest));
        }
    }
    Ok(())
}
