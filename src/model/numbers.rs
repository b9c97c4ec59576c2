//! The sum and the percentiles of any finite numbers, from counts that add up.

use super::Sketch;

/// A magnitude's bucket is the top of its bits: the exponent, and six bits of the mantissa.
const DROPPED_BITS: u32 = f64::MANTISSA_DIGITS - 1 - 6;
/// The buckets cover 2^-400 to 2^400, and the outer two take what lies beyond.
const FIRST_BUCKET: u64 = (1023 - 400) << 6;
const LAST_BUCKET: u64 = (1023 + 400) << 6;

#[derive(Clone, Debug)]
pub struct Numbers {
    /// How many numbers there were before sampling.
    pub weight: f64,
    pub sum: f64,
    min: f64,
    max: f64,
    are_whole: bool,
    zeros: u64,
    /// The magnitudes of the negative numbers, and of the positive ones.
    sides: [Sketch; 2],
}

impl Numbers {
    pub const EMPTY: Self = Self {
        weight: 0.0,
        sum: 0.0,
        min: f64::INFINITY,
        max: f64::NEG_INFINITY,
        are_whole: true,
        zeros: 0,
        sides: [Sketch::EMPTY; 2],
    };

    /// Adds a number that stands for `weight` of them. Percentiles need [`Self::rank`] as well.
    #[inline]
    pub fn add(&mut self, number: f64, weight: f64) {
        (self.weight, self.sum) = (self.weight + weight, self.sum + weight * number);
    }

    /// Counts a number towards percentiles, for so many `rows`.
    #[inline]
    pub fn rank(&mut self, number: f64, weight: f64, rows: u32) {
        (self.min, self.max) = (self.min.min(number), self.max.max(number));
        self.are_whole &= number == number as i64 as f64;
        let bucket = (number.abs().to_bits() >> DROPPED_BITS).clamp(FIRST_BUCKET, LAST_BUCKET);
        let (side, count) = (
            &mut self.sides[usize::from(number > 0.0)],
            rows.saturating_mul((weight + 0.5) as u32),
        );
        match number == 0.0 {
            true => self.zeros += u64::from(count),
            false => side.add((bucket - FIRST_BUCKET) as u16, count),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        (self.weight, self.sum) = (self.weight + other.weight, self.sum + other.sum);
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        (self.are_whole, self.zeros) =
            (self.are_whole && other.are_whole, self.zeros + other.zeros);
        self.sides.iter_mut().zip(&other.sides).for_each(|(own, other)| own.merge(other));
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.sides.iter().map(Sketch::bytes).sum::<usize>()
    }

    /// The nearest-rank percentile to within 1%, or NaN if no number was ranked.
    pub fn percentile(&self, percent: u8) -> f64 {
        let [negative, positive] = &self.sides;
        let counts = || {
            let below = negative.buckets().rev().map(|(it, count)| (-self.middle_of(it), count));
            let above = positive.buckets().map(|(it, count)| (self.middle_of(it), count));
            below.chain([(0.0, self.zeros)]).chain(above)
        };
        let total: u64 = counts().map(|(_, count)| count).sum();
        let (rank, mut seen) = ((total * u64::from(percent)).div_ceil(100).max(1), 0);
        let found = counts().find(|(_, count)| (seen += count, seen >= rank).1);
        found.map_or(f64::NAN, |(number, _)| number.max(self.min).min(self.max))
    }

    fn middle_of(&self, bucket: u16) -> f64 {
        let edge = |step| f64::from_bits((FIRST_BUCKET + u64::from(bucket) + step) << DROPPED_BITS);
        let middle = edge(0).midpoint(edge(1));
        // A bucket of whole numbers lacks its upper edge, so small ones come out exactly.
        if self.are_whole { (middle - 0.5).floor().max(edge(0)) } else { middle }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_near_whatever_the_signs_and_exact_for_small_integers() {
        let of = |all: &[f64], percent| {
            let mut numbers = Numbers::EMPTY;
            all.iter().for_each(|number| numbers.rank(*number, 1.0, 1));
            numbers.percentile(percent)
        };
        assert_eq!(
            [25, 50, 75, 100].map(|it| of(&[200.0, -3.0, 0.0, 1.0], it)),
            [-3.0, 0.0, 1.0, 200.0]
        );
        assert!((of(&[1e-9, 0.3, -1e300, 7e30, 1e300], 60) / 0.3 - 1.0).abs() < 0.01);
        assert!(of(&[], 50).is_nan());
    }
}
