//! Tracks: a series' samples in order, borrowed from wherever they lie.
//!
//! Most come straight from stored columns. A histogram is then built only where a function needs it.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use super::series::{History, Millis};
use crate::model::{Layout, Samples, is_absent};
use crate::query::series::native::Native;

/// Stands in a timeline for a zero at a start time, in place of a row.
pub const ZERO: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Track<'a> {
    pub float_times: &'a [Millis],
    pub floats: &'a [f64],
    pub histogram_times: &'a [Millis],
    pub histograms: Natives<'a>,
    /// The times of the samples that were not sent, but stand for a start time.
    pub zeros: &'a [Millis],
    /// The times at which the series was marked as ended.
    pub ends: &'a [Millis],
    /// Whether each value is the amount added since the one before.
    pub is_delta: bool,
    /// A number that is the same for tracks with the same times, or 0.
    pub timeline: u64,
}

#[derive(Clone, Copy)]
pub enum Natives<'a> {
    Built(&'a [Arc<Native>]),
    /// Stored points, the row of each histogram or else [`ZERO`], and the rows' [`Samples::bucket_falls`].
    Stored(&'a Samples, &'a [u32], &'a OnceCell<Vec<bool>>),
}

impl<'a> From<&'a History> for Track<'a> {
    fn from(History { floats, histograms, zeros, ends, is_delta, .. }: &'a History) -> Self {
        Self {
            float_times: &floats.times,
            floats: &floats.values,
            histogram_times: &histograms.times,
            histograms: Natives::Built(&histograms.values),
            zeros,
            ends,
            is_delta: *is_delta,
            timeline: 0,
        }
    }
}

impl Track<'_> {
    /// Copies the samples, but for absent ones and those that Prometheus has no schema for.
    pub fn to_history(self) -> History {
        let floats = self.float_times.iter().copied().zip(self.floats.iter().copied());
        let histograms = self.histogram_times.iter().enumerate();
        let histograms = histograms.filter(|(index, _)| self.histograms.is_supported(*index));
        History {
            floats: floats.filter(|(_, value)| !is_absent(*value)).collect(),
            histograms: histograms
                .map(|(index, time)| (*time, self.histograms.get(index)))
                .collect(),
            zeros: self.zeros.into(),
            ends: self.ends.into(),
            is_delta: self.is_delta,
            ..History::default()
        }
    }

    pub fn len(self) -> usize {
        self.float_times.len() + self.histogram_times.len()
    }
}

/// Whether Prometheus has a schema as coarse as a layout's.
pub fn has_schema(layout: &Layout) -> bool {
    layout.exponential().0 >= -4
}

impl Natives<'_> {
    fn is_supported(self, index: usize) -> bool {
        let Self::Stored(samples, rows, _) = self else { return true };
        let row = if rows[index] == ZERO { rows[index + 1] } else { rows[index] };
        has_schema(&samples.layouts[samples.shapes[row as usize].layout as usize])
    }

    pub fn get(self, index: usize) -> Arc<Native> {
        match self {
            Self::Built(all) => all[index].clone(),
            Self::Stored(_, rows, _) if rows[index] == ZERO => {
                Arc::new(Arc::unwrap_or_clone(self.get(index + 1)).map(|_| 0.0))
            }
            Self::Stored(samples, rows, _) => {
                Arc::new(Native::of_row(samples, rows[index] as usize))
            }
        }
    }

    /// The sum of some histograms, unless they cannot be added. None of them may be a zero.
    pub fn total(self, indexes: Range<usize>) -> Option<Native> {
        match self {
            Self::Built(all) => Native::total(all[indexes].iter().map(|it| &**it)),
            Self::Stored(samples, rows, _) => {
                let first = *rows.get(indexes.start)? as usize;
                Native::of_rows(samples, first..first + indexes.len())
            }
        }
    }

    /// Whether a histogram cannot have grown from the one before it.
    #[inline]
    pub fn is_reset(self, index: usize) -> bool {
        let quickly = match self {
            Self::Stored(samples, rows, falls)
                if rows[index - 1] != ZERO && rows[index] != ZERO =>
            {
                Native::has_fallen(
                    samples,
                    falls.get_or_init(|| samples.bucket_falls()),
                    rows[index] as usize,
                )
            }
            _ => None,
        };
        quickly.unwrap_or_else(|| self.get(index).is_reset_since(&self.get(index - 1)))
    }
}
