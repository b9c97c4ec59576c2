//! Statistics of floats, over series or over time, as exact as Prometheus has them.

#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    Sum,
    Mean,
    Min,
    Max,
    Count,
    Group,
    Deviation,
    Variance,
}

/// Neumaier's compensated sum, so that large values which cancel do not swallow the small ones.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    sum: f64,
    lost: f64,
}

impl Sum {
    #[inline]
    pub fn add(&mut self, value: f64) {
        // Knuth's form of the rounding error, which needs no branch.
        let (sum, next) = (self.sum, self.sum + value);
        let taken = next - sum;
        (self.sum, self.lost) = (next, self.lost + ((sum - (next - taken)) + (value - taken)));
    }

    pub fn merge(&mut self, other: Self) {
        self.add(other.sum);
        self.lost += other.lost;
    }

    pub fn value(self) -> f64 {
        if self.sum.is_finite() && self.lost.is_finite() { self.sum + self.lost } else { self.sum }
    }
}

pub fn sum(values: impl Iterator<Item = f64>) -> f64 {
    let mut sum = Sum::default();
    values.for_each(|value| sum.add(value));
    sum.value()
}

impl Fold {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "sum" => Self::Sum,
            "avg" => Self::Mean,
            "min" => Self::Min,
            "max" => Self::Max,
            "count" => Self::Count,
            "group" => Self::Group,
            "stddev" => Self::Deviation,
            "stdvar" => Self::Variance,
            _ => return None,
        })
    }

    /// Folds one or more values.
    pub fn of(self, values: impl ExactSizeIterator<Item = f64> + Clone) -> f64 {
        let count = values.len() as f64;
        match self {
            Self::Sum => sum(values),
            Self::Mean => match sum(values.clone()) / count {
                mean if mean.is_finite() => mean,
                // The sum may have overflowed.
                _ => sum(values.map(|value| value / count)),
            },
            Self::Min => values.fold(f64::NAN, f64::min),
            Self::Max => values.fold(f64::NAN, f64::max),
            Self::Count => count,
            Self::Group => 1.0,
            Self::Deviation => Self::Variance.of(values).sqrt(),
            Self::Variance => {
                let (mut mean, mut squares) = (0.0, 0.0);
                for (seen, value) in (1..).zip(values) {
                    let distance = value - mean;
                    mean += distance / f64::from(seen);
                    squares += distance * (value - mean);
                }
                squares / count
            }
        }
    }
}

/// The answer for a quantile that is not from 0 to 1.
pub fn out_of_range(quantile: f64) -> Option<f64> {
    (!(0.0..=1.0).contains(&quantile)).then_some(quantile * f64::INFINITY)
}

/// A quantile of one or more values. NaN counts as the least.
pub fn quantile(quantile: f64, values: &mut [f64]) -> f64 {
    out_of_range(quantile).unwrap_or_else(|| {
        values.sort_unstable_by(|a, b| b.is_nan().cmp(&a.is_nan()).then(a.total_cmp(b)));
        let rank = quantile * (values.len() - 1) as f64;
        let [lower, upper] = [0, 1].map(|up| values[(rank as usize + up).min(values.len() - 1)]);
        lower * (1.0 - rank.fract()) + upper * rank.fract()
    })
}

/// The slope and the intercept of the line that best fits two or more points.
pub fn regression(points: impl ExactSizeIterator<Item = (f64, f64)> + Clone) -> (f64, f64) {
    let (count, first) = (points.len() as f64, points.clone().next().unwrap_or_default().1);
    if points.clone().all(|(_, y)| y == first) {
        return if first.is_finite() { (0.0, first) } else { (f64::NAN, f64::NAN) };
    }
    let total = |term: fn((f64, f64)) -> f64| sum(points.clone().map(term));
    let (x, y) = (total(|(x, _)| x), total(|(_, y)| y));
    let slope = (total(|(x, y)| x * y) - x * y / count) / (total(|(x, _)| x * x) - x * x / count);
    (slope, y / count - slope * x / count)
}
