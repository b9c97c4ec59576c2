//! Lists the series that have a point in a range, mostly without reading one.

use std::cell::RefCell;

use foldhash::HashSet;

use super::pages::wanted_pages;
use super::{Result, SnapshotReader};
use crate::model::{Parts, Samples, Selected, SeriesSelection, SeriesVisitor};
use crate::storage::embedded::partition::points::directory::{Chunk, Page};

impl SnapshotReader<'_> {
    /// Visits each series that has a point in the range, as soon as that is known.
    pub fn list(
        &self,
        SeriesSelection { range, filter, .. }: &SeriesSelection,
        visit: SeriesVisitor,
    ) -> Result<()> {
        let (mut listed, mut times, none) =
            (HashSet::default(), Samples::default(), &Samples::default());
        // The digests of the pages whose wanted series have all been listed. Most pages repeat one.
        let (exhausted, mut goes_on) = (RefCell::new(HashSet::default()), true);
        for partition in self.partitions_in(*range).into_iter().rev() {
            let is_new = |page: &Page| !exhausted.borrow().contains(&page.digest);
            wanted_pages(partition, (&**filter, *range, self.deadline), is_new, |page, digest| {
                let is_unlisted = |chunk: &Chunk| !listed.contains(&page.series_of(chunk).id());
                let chunks = Vec::from_iter(
                    page.wanted_chunks().filter(|(_, it)| it.meets(*range) && is_unlisted(it)),
                );
                let spans = |chunk: &Chunk| {
                    !range.contains(chunk.first_time) && !range.contains(chunk.last_time)
                };
                let spanning = Vec::from_iter(
                    chunks.iter().filter(|(_, it)| spans(it)).map(|(index, _)| *index),
                );
                let mut reader = page.read(&spanning)?;
                for (index, chunk) in chunks {
                    times.clear();
                    if spans(chunk) {
                        reader.unpack(index, *range, Parts::NONE, &mut times)?;
                    }
                    let series = page.series_of(chunk);
                    if goes_on && (!spans(chunk) || times.bytes() > 0) && listed.insert(series.id())
                    {
                        goes_on = visit(&[Selected { series, samples: none, sender_since: None }])
                            .is_continue();
                    }
                }
                let is_exhausted =
                    page.wanted_chunks().all(|(_, it)| listed.contains(&page.series_of(it).id()));
                exhausted.borrow_mut().extend(digest.filter(|_| is_exhausted));
                self.memory.hold(16 * listed.len()).map(|()| goes_on)
            })?;
            if !goes_on {
                break;
            }
        }
        Ok(())
    }
}
