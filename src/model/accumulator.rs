//! Accumulators: the totals of one group in one time bucket. They merge in any order.

use super::{Exception, Nanos, Numbers, Position, RowId, Sketch, Throws, TraceId};

/// A count with the times that it spans, and the state of one measure.
#[derive(Clone, Debug)]
pub struct Accumulator {
    pub count: u64,
    pub first_time: Nanos,
    pub last_time: Nanos,
    pub state: MeasureState,
}

/// A measure's state. It starts as a plain count, and takes on its measure with the first value.
#[derive(Clone, Debug)]
pub enum MeasureState {
    Count,
    Durations(Durations),
    Exceptions(Box<Exceptions>),
    Values(Values),
    Numbers(Box<Numbers>),
}

/// Spans' durations. The sum and the sketch are weighted for sampling.
#[derive(Clone, Debug)]
pub struct Durations {
    /// How many of the stored spans failed.
    pub errors: u64,
    pub sum: f64,
    pub sketch: Sketch,
    /// About how many spans sampling has dropped beside the stored ones, and how many of those failed.
    pub dropped: f64,
    pub dropped_errors: f64,
}

/// Exceptions. The accumulator's count is that of their records, and its times are theirs.
#[derive(Clone, Debug)]
pub struct Exceptions {
    pub throws: Throws,
    /// The row of the newest exception.
    pub newest: Position,
    /// The time and the trace of the newest exception that has a trace.
    pub traced: Option<(Nanos, TraceId)>,
    /// The newest exception, read once the aggregate is complete if examples were asked for.
    pub example: Option<Exception>,
}

#[derive(Clone, Debug)]
pub struct Values {
    pub sum: f64,
    /// The least value, or NaN if none.
    pub min: f64,
    pub max: f64,
}

/// Defines the accessors of one measure's state, which is `$empty` until the measure has a value.
macro_rules! accessors {
    ($get:ident, $get_mut:ident, $variant:ident($type:ty) = $empty:expr) => {
        impl Accumulator {
            pub fn $get(&self) -> &$type {
                static EMPTY: $type = $empty;
                if let MeasureState::$variant(state) = &self.state { state } else { &EMPTY }
            }

            #[inline]
            pub fn $get_mut(&mut self) -> &mut $type {
                if let MeasureState::Count = self.state {
                    self.state = MeasureState::$variant($empty.into());
                }
                let MeasureState::$variant(state) = &mut self.state else {
                    unreachable!("an accumulator has one measure")
                };
                state
            }
        }
    };
}

accessors! { durations, durations_mut, Durations(Durations) =
Durations { errors: 0, sum: 0.0, sketch: Sketch::EMPTY, dropped: 0.0, dropped_errors: 0.0 } }
accessors! { exceptions, exceptions_mut, Exceptions(Exceptions) =
Exceptions { throws: Throws::EMPTY, newest: Position { time: 0, id: 0 }, traced: None, example: None } }
accessors! { values, values_mut, Values(Values) =
Values { sum: 0.0, min: f64::NAN, max: f64::NAN } }
accessors! { numbers, numbers_mut, Numbers(Numbers) = Numbers::EMPTY }

impl Default for Accumulator {
    fn default() -> Self {
        Self { count: 0, first_time: Nanos::MAX, last_time: Nanos::MIN, state: MeasureState::Count }
    }
}

impl Accumulator {
    /// An accumulator's size for memory limits. Fixed, as it decides how many groups a top lists.
    pub const BYTES: usize = 160;

    #[inline]
    pub fn count_at(&mut self, time: Nanos) {
        self.count_many_at(1, time);
    }

    #[inline]
    pub fn count_many_at(&mut self, count: u64, time: Nanos) {
        self.count += count;
        self.first_time = self.first_time.min(time);
        self.last_time = self.last_time.max(time);
    }

    /// Adds a point's value. Call it beside [`Self::count_at`].
    #[inline]
    pub fn add_value(&mut self, value: f64) {
        let own = self.values_mut();
        (own.sum, own.min, own.max) = (own.sum + value, own.min.min(value), own.max.max(value));
    }

    /// Adds a span that stands for `weight` spans. Call it beside [`Self::count_at`].
    #[inline]
    pub fn add_duration(&mut self, elapsed: Nanos, is_error: bool, weight: f64) {
        self.add_outcomes(1, is_error, weight);
        let own = self.durations_mut();
        own.sum += weight * elapsed as f64;
        own.sketch.add(Sketch::bucket_of(elapsed), (weight + 0.5) as u32);
    }

    /// Adds all of some spans but their count and their durations.
    #[inline]
    pub fn add_outcomes(&mut self, spans: u64, is_error: bool, weight: f64) {
        let own = self.durations_mut();
        own.errors += spans * u64::from(is_error);
        if weight != 1.0 {
            let dropped = spans as f64 * (weight - 1.0);
            own.dropped += dropped;
            own.dropped_errors += if is_error { dropped } else { 0.0 };
        }
    }

    /// How many spans there were before sampling.
    pub fn weighted_count(&self) -> f64 {
        self.count as f64 + self.durations().dropped
    }

    pub fn weighted_errors(&self) -> f64 {
        self.durations().errors as f64 + self.durations().dropped_errors
    }

    /// Whether some of the spans are a sample.
    pub fn is_estimate(&self) -> bool {
        // Subtracting one weighted cell from another may leave a rounding error.
        self.durations().dropped > 1e-6
    }

    /// Notes an exception at `time`, in the row at `row`. Call it before that time is counted.
    pub fn note_exception(&mut self, time: Nanos, row: Position, traced: Option<(Nanos, TraceId)>) {
        let (last_time, own) = (self.last_time, self.exceptions_mut());
        if (time, row.id) >= (last_time, own.newest.id) {
            own.newest = row;
        }
        own.traced = own.traced.max(traced);
    }

    pub fn merge(&mut self, other: &Self) {
        let times = (other.last_time, self.last_time);
        let is_newer = |row: RowId, own: RowId| (times.0, row) > (times.1, own);
        match &other.state {
            MeasureState::Count => {}
            MeasureState::Numbers(other) => self.numbers_mut().merge(other),
            MeasureState::Durations(other) => {
                let own = self.durations_mut();
                (own.errors, own.sum) = (own.errors + other.errors, own.sum + other.sum);
                own.dropped += other.dropped;
                own.dropped_errors += other.dropped_errors;
                own.sketch.merge(&other.sketch);
            }
            MeasureState::Exceptions(other) => {
                let own = self.exceptions_mut();
                own.throws.merge(&other.throws);
                own.traced = own.traced.max(other.traced);
                if is_newer(other.newest.id, own.newest.id) {
                    (own.newest, own.example) = (other.newest, other.example.clone());
                }
            }
            MeasureState::Values(other) => {
                let own = self.values_mut();
                own.sum += other.sum;
                (own.min, own.max) = (own.min.min(other.min), own.max.max(other.max));
            }
        }
        self.count += other.count;
        self.first_time = self.first_time.min(other.first_time);
        self.last_time = self.last_time.max(other.last_time);
    }

    /// Subtracts the spans of `part`, but not their times. Gives `None` if `part` is no subset.
    pub fn remove_durations(&mut self, part: &Self) -> Option<()> {
        self.count = self.count.checked_sub(part.count)?;
        let (own, part) = (self.durations_mut(), part.durations());
        (own.errors, own.sum) = (own.errors.checked_sub(part.errors)?, own.sum - part.sum);
        own.dropped -= part.dropped;
        own.dropped_errors -= part.dropped_errors;
        own.sketch.remove(&part.sketch)
    }

    /// The accumulator's approximate size in memory.
    pub fn bytes(&self) -> usize {
        Self::BYTES
            + match &self.state {
                MeasureState::Durations(own) => own.sketch.bytes(),
                MeasureState::Numbers(own) => own.bytes(),
                MeasureState::Exceptions(own) => {
                    let example = own.example.as_ref().map_or(0, Exception::text_bytes);
                    size_of::<Exceptions>() + size_of_val(&own.throws.keys[..]) + example
                }
                MeasureState::Count | MeasureState::Values(_) => 0,
            }
    }
}

impl<'a> std::iter::Sum<&'a Accumulator> for Accumulator {
    fn sum<I: Iterator<Item = &'a Accumulator>>(cells: I) -> Self {
        let mut total = Self::default();
        cells.for_each(|cell| total.merge(cell));
        total
    }
}
