//! Adds exceptions to an aggregation's cells.

use foldhash::HashSet;

use super::Aggregator;
use crate::model::{Accumulator, Batch, Exception, ExceptionFilter, Measure, Record, TimeRange};

/// How many keys of throws all the cells of a chart may hold together, and how many each keeps anyway.
const CHART_KEYS_MAX: usize = 1 << 18;
const CELL_KEYS_MIN: usize = 256;

/// How far a chart's samples of throws have been thinned.
#[derive(Default)]
pub struct Thinning {
    /// How often the share of keys that is kept has been halved.
    halvings: u32,
    keys_left: usize,
}

impl Aggregator<'_> {
    /// Adds those exceptions of `batch` that count and that lie in `range`.
    pub fn add_thrown(&mut self, batch: &Batch, range: TimeRange) {
        let filter = ExceptionFilter { range, ..self.aggregation.exceptions() };
        let mut exceptions = Exception::in_batch(filter.signal, batch);
        exceptions.retain(|(_, exception)| filter.accepts(exception));
        self.add_exceptions(batch, &exceptions);
    }

    pub(super) fn add_exceptions(&mut self, batch: &Batch, exceptions: &[(usize, Exception)]) {
        // Most repeats of a throw are in one batch, and are dropped before any sampling.
        let mut seen = HashSet::default();
        for (row, Exception { time, fingerprint, .. }) in exceptions {
            let group =
                self.aggregation.group_of_record(Record::of_row(batch, *row), fingerprint.0);
            let (group, trace) = (self.group_id(group), batch.trace_id[*row]);
            let throw = fingerprint.throw_in(trace);
            let is_new =
                throw.is_none() || seen.insert((group, self.aggregation.bucket_of(*time), throw));
            let cell = self.cell(group, *time);
            cell.note_exception(*time, batch.position(*row), throw.map(|_| (*time, trace)));
            cell.count_at(*time);
            if is_new {
                cell.exceptions_mut().throws.add(throw);
            }
        }
    }

    /// Halves a chart's samples if they have grown too many. All cells keep the same share, so that
    /// their total stays as precise as one sample of that size.
    pub(super) fn thin_throws(&mut self) {
        if self.aggregation.measure != Measure::Exceptions || self.aggregation.step.is_none() {
            return;
        }
        let keys = |cells: &[Accumulator]| -> usize {
            cells.iter().map(|it| it.exceptions().throws.keys.len()).sum()
        };
        if keys(&self.cells) > CHART_KEYS_MAX.max(2 * self.thinning.keys_left) {
            self.thinning.halvings += 1;
            let threshold = u64::MAX >> self.thinning.halvings.min(63);
            self.cells
                .iter_mut()
                .for_each(|it| it.exceptions_mut().throws.thin(threshold, CELL_KEYS_MIN));
            self.thinning.keys_left = keys(&self.cells);
        }
    }
}
