//! Finds the rows that an edit would change: for its preview, and so that it rewrites no others.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::time::Rfc3339;
use crate::model::{
    Batch, Columns, Deadline, Direction, Filter, PerSignal, Scan, Selection, Signal, TimeRange,
};
use crate::storage::ids::Ids;
use crate::storage::{Edit, ReadError, StorageEngine};

const EXAMPLES_MAX: usize = 5;
const EXAMPLE_CHARS_MAX: usize = 200;
const SERVICES_MAX: usize = 20;
/// The most ranges of ids that an erasure records for a signal.
const RANGES_MAX: usize = 1000;

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    /// How many records change or go.
    #[schema(inline)]
    pub rows: PerSignal<u64>,
    /// The counts of the services with the most such records.
    #[schema(inline)]
    pub services: Vec<ServiceRows>,
    #[schema(inline)]
    pub examples: Vec<Example>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ServiceRows {
    pub name: Arc<str>,
    pub rows: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Example {
    pub signal: Signal,
    pub time: Rfc3339,
    pub service: Arc<str>,
    /// The start of a log's body, or a span's or a metric's name. A redaction's is masked.
    pub text: String,
}

#[derive(Default)]
pub struct Survey {
    preview: Preview,
    services: BTreeMap<Arc<str>, u64>,
    ids: PerSignal<Ids>,
}

impl Survey {
    /// Gives the preview, and ranges that hold the ids of all those rows.
    pub fn run(
        engine: &dyn StorageEngine,
        edit: &Edit,
        deadline: &Deadline,
    ) -> Result<(Preview, PerSignal<Ids>), ReadError> {
        let mut survey = Self::default();
        match edit {
            Edit::Delete(selection) => {
                engine.try_scan_all(selection, Columns::NONE, deadline, |rows| {
                    survey.count(selection.signal, &rows);
                    Ok::<_, ReadError>(())
                })?;
                let newest =
                    Scan::new(selection.clone(), Columns::ALL, Direction::Backward, EXAMPLES_MAX);
                survey.add_examples(selection.signal, &engine.scan(&newest, deadline)?.rows);
            }
            Edit::Redact(mask) => {
                for signal in Signal::ALL {
                    let all = Selection { signal, range: TimeRange::ALL, filter: Filter::ANYTHING };
                    engine.try_scan_all(&all, Columns::ALL, deadline, |mut rows| {
                        let changed = mask.apply(signal, &mut rows, |_| true);
                        let rows = rows.take(&changed);
                        survey.count(signal, &rows);
                        survey.add_examples(signal, &rows);
                        Ok::<_, ReadError>(())
                    })?;
                }
            }
        }
        let services = survey.services.into_iter().map(|(name, rows)| ServiceRows { name, rows });
        let mut services = Vec::from_iter(services);
        services.sort_by_key(|service| std::cmp::Reverse(service.rows));
        services.truncate(SERVICES_MAX);
        Ok((Preview { services, ..survey.preview }, survey.ids))
    }

    fn count(&mut self, signal: Signal, rows: &Batch) {
        let Some((first, last)) = rows.id.iter().min().zip(rows.id.iter().max()) else { return };
        self.ids[signal].extend(std::iter::once(*first..last + 1));
        self.ids[signal].coarsen(RANGES_MAX);
        self.preview.rows[signal] += rows.len() as u64;
        for run in rows.stream.chunk_by(u32::eq) {
            let service = &rows.streams[run[0] as usize].key.service;
            *self.services.entry(service.clone()).or_default() += run.len() as u64;
        }
    }

    fn add_examples(&mut self, signal: Signal, rows: &Batch) {
        let example = |row: usize| {
            let stream = rows.stream_of(row);
            let text = if signal == Signal::Logs {
                rows.body_text(row)
            } else {
                (&stream.descriptor.name).into()
            };
            let (time, service) = (Rfc3339(rows.time[row]), stream.key.service.clone());
            Example { signal, time, service, text: text.chars().take(EXAMPLE_CHARS_MAX).collect() }
        };
        let room = EXAMPLES_MAX - self.preview.examples.len();
        self.preview.examples.extend((0..rows.len().min(room)).map(example));
    }
}
