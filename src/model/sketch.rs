//! Percentiles of durations, to within 1%, from counts that add up.

use super::Nanos;

/// Each doubling is cut into 2^6 equal buckets. A bucket is then at most 1/64 of its values wide,
/// and its middle within 0.8% of any of them. Part of the format.
const PRECISION_BITS: u32 = 6;

/// The greatest count that is stored as pairs of bytes, which take no more than its own entry would.
const SMALL_COUNT_MAX: u64 = 6 * u8::MAX as u64;

#[derive(Clone, Debug, Default)]
pub struct Sketch {
    /// The bucket that `counts` starts at.
    first: u16,
    counts: Vec<u32>,
    /// The bucket of each count overflow, so that `counts` can stay narrow.
    carries: Vec<u16>,
}

impl Sketch {
    pub const EMPTY: Self = Self { first: 0, counts: Vec::new(), carries: Vec::new() };

    #[inline]
    pub fn bucket_of(duration: Nanos) -> u16 {
        let duration = duration.max(0) as u64;
        let shift = (duration | 1).ilog2().saturating_sub(PRECISION_BITS);
        ((shift << PRECISION_BITS) + (duration >> shift) as u32) as u16
    }

    fn middle_of(bucket: u16) -> f64 {
        let shift = (u32::from(bucket) >> PRECISION_BITS).saturating_sub(1);
        let width = f64::from(shift).exp2();
        f64::from(u32::from(bucket) - (shift << PRECISION_BITS)) * width + (width - 1.0) / 2.0
    }

    #[inline]
    pub fn add(&mut self, bucket: u16, count: u32) {
        if usize::from(bucket.wrapping_sub(self.first)) >= self.counts.len() {
            self.grow_to(bucket);
        }
        let slot = &mut self.counts[usize::from(bucket - self.first)];
        let (sum, wrapped) = slot.overflowing_add(count);
        *slot = sum;
        if wrapped {
            self.carries.push(bucket);
        }
    }

    #[cold]
    fn grow_to(&mut self, bucket: u16) {
        // Grow in strides, so that a spreading distribution does not move the counts every time.
        const STRIDE: u16 = 16;
        let first = bucket - bucket % STRIDE;
        if self.counts.is_empty() {
            self.first = first;
        } else if first < self.first {
            self.counts.splice(..0, std::iter::repeat_n(0, usize::from(self.first - first)));
            self.first = first;
        }
        let length = usize::from(first - self.first) + usize::from(STRIDE);
        self.counts.resize(self.counts.len().max(length), 0);
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        let Some(last) = other.counts.len().checked_sub(1) else { return };
        self.add(other.first, 0);
        self.add(other.first + last as u16, 0);
        let own = &mut self.counts[usize::from(other.first - self.first)..];
        // No branch in the loop, so that it is vectorised. A sum below its addend has wrapped.
        let mut wrapped = false;
        for (sum, count) in own.iter_mut().zip(&other.counts) {
            *sum = sum.wrapping_add(*count);
            wrapped |= *sum < *count;
        }
        if wrapped {
            let buckets = (other.first..).zip(own.iter().zip(&other.counts));
            self.carries.extend(buckets.filter(|(_, (sum, count))| sum < count).map(|it| it.0));
        }
        self.carries.extend(&other.carries);
    }

    /// Adds a count of any size.
    pub fn add_many(&mut self, bucket: u16, count: u64) {
        self.add(bucket, count as u32);
        self.carries.extend(std::iter::repeat_n(bucket, (count >> 32) as usize));
    }

    /// Undoes a merge. Gives `None` if `part` is no subset.
    pub fn remove(&mut self, part: &Self) -> Option<()> {
        for (bucket, count) in part.buckets() {
            let slot = self.counts.get_mut(usize::from(bucket.checked_sub(self.first)?))?;
            let borrows;
            (*slot, borrows) = slot.overflowing_sub(count as u32);
            for _ in 0..(count >> 32) + u64::from(borrows) {
                self.carries.swap_remove(self.carries.iter().position(|it| *it == bucket)?);
            }
        }
        Some(())
    }

    /// The buckets that are not empty, in order, with their counts.
    pub(super) fn buckets(&self) -> impl DoubleEndedIterator<Item = (u16, u64)> + Clone {
        let whole = self.counts.iter().enumerate().map(|(index, count)| {
            let bucket = self.first + index as u16;
            let carries = self.carries.iter().filter(|carry| **carry == bucket).count();
            (bucket, u64::from(*count) + ((carries as u64) << 32))
        });
        whole.filter(|(_, count)| *count > 0)
    }

    pub fn write(&self, into: &mut Vec<u8>) {
        Self::write_buckets(self.buckets(), into);
    }

    /// Appends the first and last buckets that are not empty. Each that has a large count follows,
    /// after two zeros and with its count. Then come pairs of bytes for the others: how many buckets
    /// to go on, and how much to add there. Larger steps and counts take several pairs.
    ///
    /// Varints would be smaller, but slower to add up, and a long range has millions of these.
    pub fn write_buckets(
        buckets: impl DoubleEndedIterator<Item = (u16, u64)> + Clone,
        into: &mut Vec<u8>,
    ) {
        let mut filled = buckets.clone().map(|(bucket, _)| bucket);
        let Some(mut at) = filled.next() else { return };
        let last = filled.next_back().unwrap_or(at);
        into.extend([at, last].map(u16::to_le_bytes).as_flattened());
        for (bucket, count) in buckets.clone().filter(|(_, count)| *count > SMALL_COUNT_MAX) {
            into.extend([&[0, 0][..], &bucket.to_le_bytes(), &count.to_le_bytes()].concat());
        }
        for (bucket, mut count) in buckets.filter(|(_, count)| *count <= SMALL_COUNT_MAX) {
            while count > 0 {
                let step = (bucket - at).min(u8::MAX.into());
                at += step;
                let part = if at == bucket { count.min(u8::MAX.into()) } else { 0 };
                count -= part;
                into.extend([step as u8, part as u8]);
            }
        }
    }

    /// Adds what [`Self::write`] wrote. Gives `None` if the bytes are not that.
    pub fn merge_stored(&mut self, stored: &[u8]) -> Option<()> {
        let [first, last, rest @ ..] = stored.as_chunks().0 else { return Some(()) };
        let ([first, last], mut pairs) = ([*first, *last].map(u16::from_le_bytes), rest);
        self.add(first, 0);
        self.add(last, 0);
        while let [[0, 0], bucket, rest @ ..] = pairs {
            let count = u64::from_le_bytes(*rest.as_flattened().first_chunk()?);
            self.add_many(u16::from_le_bytes(*bucket), count);
            pairs = &rest[4..];
        }
        let mut index = usize::from(first - self.first);
        let counts = &mut self.counts[..];
        for [step, count] in pairs {
            index += usize::from(*step);
            let slot = counts.get_mut(index)?;
            let wrapped;
            (*slot, wrapped) = slot.overflowing_add((*count).into());
            if wrapped {
                self.carries.push(self.first + index as u16);
            }
        }
        Some(())
    }

    pub fn bytes(&self) -> usize {
        4 * self.counts.capacity()
    }

    /// The nearest-rank percentile in nanoseconds, or NaN if the sketch is empty.
    pub fn percentile(&self, percent: u8) -> f64 {
        self.at_rank(|total| (total * u64::from(percent)).div_ceil(100))
    }

    /// Like [`Self::percentile`], for any share from 0 to 1.
    pub fn quantile(&self, share: f64) -> f64 {
        // The product may be a rounding error above the whole number that it stands for.
        self.at_rank(|total| (total as f64 * share * (1.0 - f64::EPSILON)).ceil() as u64)
    }

    fn at_rank(&self, rank_among: impl Fn(u64) -> u64) -> f64 {
        let counts = self.counts.iter().map(|count| u64::from(*count));
        let total = counts.clone().sum::<u64>() + ((self.carries.len() as u64) << 32);
        let rank = rank_among(total).max(1);
        let mut seen = 0;
        for (bucket, count) in (self.first..).zip(counts) {
            let carries = self.carries.iter().filter(|carry| **carry == bucket).count();
            seen += count + ((carries as u64) << 32);
            if seen >= rank {
                return Self::middle_of(bucket);
            }
        }
        f64::NAN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_duration_is_within_a_percent_of_its_buckets_middle() {
        let powers =
            (0..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + (1 << bit) / 3]);
        for duration in (0..1000).chain(powers).chain([Nanos::MAX]) {
            let error = (Sketch::middle_of(Sketch::bucket_of(duration)) - duration as f64).abs();
            assert!(error <= duration as f64 * 0.008, "{duration} is off by {error}");
        }
    }

    #[test]
    fn buckets_are_pinned() {
        assert_eq!(
            [0, 127, 128, 1_000_000, Nanos::MAX].map(Sketch::bucket_of),
            [0, 127, 128, 954, 3711]
        );
    }

    #[test]
    fn a_stored_sketch_is_pinned_and_adds_up() {
        let (mut sketch, mut stored, mut twice) =
            (Sketch::default(), Vec::new(), Sketch::default());
        sketch.add(3, 256);
        sketch.add(300, 1);
        sketch.add_many(4, 3 << 31);
        sketch.write(&mut stored);
        let large = [0, 0, 4, 0, 0, 0, 0, 128, 1, 0, 0, 0];
        assert_eq!(stored, [&[3, 0, 44, 1][..], &large, &[0, 255, 0, 1, 255, 0, 42, 1]].concat());
        twice.merge_stored(&stored).and(twice.merge_stored(&stored)).unwrap();
        assert_eq!(Vec::from_iter(twice.buckets()), [(3, 512), (4, 3 << 32), (300, 2)]);
        twice.remove(&sketch).unwrap();
        assert!(twice.buckets().eq(sketch.buckets()));
    }

    #[test]
    fn counts_go_past_32_bits() {
        let mut sketch = Sketch::default();
        sketch.add(100, 1000);
        sketch.add(5, u32::MAX);
        sketch.add(5, 1);
        sketch.merge(&sketch.clone());
        assert_eq!((sketch.percentile(99), sketch.percentile(100)), (5.0, 100.0));
    }

    #[test]
    fn a_merge_carries_the_counts_that_it_wraps() {
        let mut sketch = Sketch::default();
        sketch.add(5, 1 << 31);
        sketch.add(100, 1 << 30);
        sketch.merge(&sketch.clone());
        assert_eq!((sketch.percentile(66), sketch.percentile(67)), (5.0, 100.0));
    }
}
