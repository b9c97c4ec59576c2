//! The buckets of a histogram's [`Samples`].
//!
//! Their counts lie in tables, one bucket after another, as a chunk stores them. Queries mostly add up
//! or compare one bucket over many points, which is then a pass over adjacent numbers.

use std::ops::Range;
use std::sync::Arc;

use super::Samples;
use super::details::Double;

/// Where a histogram's buckets lie.
#[derive(Clone, Debug, PartialEq)]
pub enum Layout {
    Explicit(Arc<[Double]>),
    Exponential { scale: i32, zero_threshold: Double },
}

/// Which buckets one point has: the positive ones, and then the negative ones. Explicit buckets count
/// as positive.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub layout: u32,
    pub place: Place,
    /// The index of the first positive bucket, and of the first negative one.
    pub offsets: [i32; 2],
    /// One more than the number of buckets on each side, or 0 if the side was not sent.
    pub sizes: [u32; 2],
    pub zero_count: u64,
}

/// A point's row in a table of counts, which pads every row with zeros to its longest.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    /// Where the table starts. No two tables of several rows start at the same place.
    pub table: u32,
    pub rows: u32,
    pub row: u32,
}

/// Consecutive points whose counts are adjacent, and are for the same buckets.
#[derive(Clone)]
pub struct BucketRun {
    pub rows: Range<usize>,
    /// The first point's shape, with the most buckets that any of them has.
    pub shape: Shape,
}

impl Layout {
    /// The scale and the zero threshold, which are 0 for explicit buckets.
    pub fn exponential(&self) -> (i32, Double) {
        match self {
            Self::Explicit(_) => Default::default(),
            Self::Exponential { scale, zero_threshold } => (*scale, *zero_threshold),
        }
    }
}

impl Place {
    /// The place of a point that has a table of its own.
    pub fn alone(start: usize) -> Self {
        Self { table: start as u32, rows: 1, row: 0 }
    }

    #[inline]
    fn of_bucket(self, bucket: usize) -> usize {
        self.table as usize + bucket * self.rows as usize + self.row as usize
    }
}

impl Shape {
    #[inline]
    pub fn lengths(&self) -> [usize; 2] {
        self.sizes.map(|size| size.saturating_sub(1) as usize)
    }

    #[inline]
    pub fn width(&self) -> usize {
        self.lengths().iter().sum()
    }

    /// Whether each count of the two points is for the same bucket.
    #[inline]
    pub fn is_like(&self, other: &Self) -> bool {
        (self.layout, self.offsets, self.sizes) == (other.layout, other.offsets, other.sizes)
    }

    /// Whether a point can follow another in a run. Without negative buckets, padding evens them out.
    #[inline]
    fn follows(&self, before: &Self) -> bool {
        self.place == Place { row: before.place.row + 1, ..before.place }
            && (self.layout, self.offsets) == (before.layout, before.offsets)
            && (self.sizes == before.sizes || self.sizes[1] | before.sizes[1] <= 1)
    }
}

impl Samples {
    /// A point's bucket counts: the positive ones, and then the negative ones.
    #[inline]
    pub fn counts_of(&self, row: usize) -> impl Iterator<Item = u64> {
        let shape = &self.shapes[row];
        (0..shape.width()).map(|bucket| self.counts[shape.place.of_bucket(bucket)])
    }

    /// A point's count in the `bucket`th of its buckets, or 0 if it has fewer.
    #[inline]
    pub fn count_at(&self, row: usize, bucket: usize) -> u64 {
        let shape = &self.shapes[row];
        if bucket < shape.width() { self.counts[shape.place.of_bucket(bucket)] } else { 0 }
    }

    #[inline]
    pub fn bucket_runs(&self, rows: Range<usize>) -> impl Iterator<Item = BucketRun> {
        let mut end = rows.start;
        self.shapes[rows].chunk_by(|a, b| b.follows(a)).map(move |run| {
            let most = run.iter().map(|shape| shape.sizes[0]).max().unwrap_or(0);
            end += run.len();
            BucketRun {
                rows: end - run.len()..end,
                shape: Shape { sizes: [most, run[0].sizes[1]], ..run[0] },
            }
        })
    }

    /// The counts of a run's points in one of the run's buckets.
    #[inline]
    pub fn bucket(&self, run: &BucketRun, bucket: usize) -> &[u64] {
        &self.counts[run.shape.place.of_bucket(bucket)..][..run.rows.len()]
    }

    /// Whether each point has a count below that of the point before it. That means nothing unless the
    /// two are [alike](Shape::is_like).
    pub fn bucket_falls(&self) -> Vec<bool> {
        let mut falls = vec![false; self.shapes.len()];
        for run in self.bucket_runs(0..falls.len()) {
            if let Some(before) = run.rows.start.checked_sub(1) {
                let mut pairs = self.counts_of(before).zip(self.counts_of(before + 1));
                falls[before + 1] = pairs.any(|(earlier, later)| later < earlier);
            }
            for bucket in (0..run.shape.width()).filter(|_| run.rows.len() > 1) {
                let counts = self.bucket(&run, bucket);
                let pairs = || counts.iter().zip(&counts[1..]);
                // A fall sets the top bit of a difference, unless the count had it. That test is quick.
                if pairs().fold(0, |any, (a, b)| any | a | b.wrapping_sub(*a)) >> 63 == 1 {
                    let later = falls[run.rows.clone()][1..].iter_mut();
                    later.zip(pairs()).for_each(|(fell, (a, b))| *fell |= b < a);
                }
            }
        }
        falls
    }
}
