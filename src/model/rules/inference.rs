//! Applies the rules that need a row, once, before it is stored.
//!
//! A level in a log's body or a request's path differs from row to row, but queries are fast only on
//! what a stream decides. So each such row moves to a variant of its stream, whose descriptor holds
//! the result, and a trace id from a field goes into the id's column. Nothing that was sent is lost,
//! so the rules can be applied again when they change.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::log_fields::{self, LogFields};
use super::{log_time, requests, sampling};
use crate::model::text::without_colours;
use crate::model::{
    Batch, BodyKind, Descriptor, Inferred, Nanos, Signal, SpanId, Stream, Template, json,
};

/// The most paths that a [`Reinference`] gives streams of their own.
const NEW_PATHS_MAX: usize = 10_000;

/// The caller's `admit` has refused a new stream. The batch is then unusable.
pub struct NoRoom;

/// Applies every rule to a run of stored rows, batch by batch.
///
/// Each path makes a stream. A head is sealed when it has many, but a stored partition cannot be, so
/// the requests to the paths beyond [`NEW_PATHS_MAX`] keep their bare names.
#[derive(Default)]
pub struct Reinference {
    new_paths: HashSet<(u128, String)>,
}

impl Reinference {
    /// Gives whether any row changed. `rows` must have all their columns.
    pub fn apply(
        &mut self,
        signal: Signal,
        rows: &mut Batch,
        arrival_of: impl Fn(usize) -> Nanos,
    ) -> bool {
        let is_refiled = signal == Signal::Logs && log_time::refile(rows, arrival_of);
        let mut limit_paths = |stream: &Stream, inferred: &mut Inferred| {
            if inferred.path != stream.descriptor.inferred.path {
                let new = (stream.identity, inferred.path.clone());
                if self.new_paths.len() < NEW_PATHS_MAX {
                    self.new_paths.insert(new);
                } else if !self.new_paths.contains(&new) {
                    inferred.path.clear();
                }
            }
        };
        matches!(infer(signal, rows, &mut limit_paths, &mut |_| true), Ok(true)) || is_refiled
    }
}

/// Applies the rules that leave a row's place in the order of time as it is.
pub fn apply_but_for_times(signal: Signal, rows: &mut Batch) -> bool {
    matches!(infer(signal, rows, &mut |_, _| (), &mut |_| true), Ok(true))
}

/// Applies every rule to rows that have just arrived. `admit` is asked about each new stream.
pub fn apply(
    signal: Signal,
    rows: &mut Batch,
    arrival: Nanos,
    admit: &mut dyn FnMut(&Stream) -> bool,
) -> Result<(), NoRoom> {
    if signal == Signal::Logs {
        log_time::refile(rows, |_| arrival);
    }
    infer(signal, rows, &mut |_, _| (), admit).map(drop)
}

fn infer(
    signal: Signal,
    rows: &mut Batch,
    amend: &mut impl FnMut(&Stream, &mut Inferred),
    admit: &mut dyn FnMut(&Stream) -> bool,
) -> Result<bool, NoRoom> {
    let (mut variants, mut indexes) = (Vec::new(), HashMap::default());
    let (streams, mut templates) = (rows.streams.clone(), HashMap::default());
    for row in 0..if signal == Signal::Metrics { 0 } else { rows.len() } {
        let stream = &streams[rows.stream[row] as usize];
        let mut inferred = match signal {
            Signal::Traces => of_span(stream, rows, row),
            _ => of_log(stream, rows, row),
        };
        inferred.iter_mut().for_each(|inferred| amend(stream, inferred));
        let Some(inferred) = inferred.filter(|it| *it != stream.descriptor.inferred) else {
            continue;
        };
        let known = variants.len();
        rows.stream[row] = *indexes.entry((rows.stream[row], inferred)).or_insert_with_key(|key| {
            variants.push(variant(signal, stream, &key.1, &mut templates));
            (streams.len() + known) as u32
        });
        if variants.get(known).is_some_and(|new| !admit(new)) {
            return Err(NoRoom);
        }
    }
    if !variants.is_empty() {
        rows.set_streams(|index| {
            streams.get(index).unwrap_or_else(|| &variants[index - streams.len()]).clone()
        });
    }
    Ok(!variants.is_empty())
}

/// Templates by the address of the descriptor that they vary, which many streams share.
type Templates = HashMap<(*const Descriptor, Inferred), Template>;

fn variant(
    signal: Signal,
    stream: &Stream,
    inferred: &Inferred,
    known: &mut Templates,
) -> Arc<Stream> {
    let Stream { source, descriptor, attributes, .. } = stream;
    let template = known.entry((Arc::as_ptr(descriptor), inferred.clone())).or_insert_with(|| {
        Descriptor { inferred: inferred.clone(), ..Descriptor::clone(descriptor) }.into()
    });
    Stream::shared(signal, (source, &template.stored, &attributes.0), || {
        Stream::new(signal, source.clone(), template, attributes.clone())
    })
}

/// What a span's row adds to its stream. Like [`of_log`], it gives `None` if there is nothing to see.
#[inline]
fn of_span(stream: &Stream, spans: &Batch, row: usize) -> Option<Inferred> {
    let (details, to_infer) = (spans.details.get(row), stream.to_infer);
    if details.is_empty() && !to_infer.path && !to_infer.failure {
        return None;
    }
    let attributes = stream.list(Some(spans.own_attributes(row)));
    // The trace state comes before the events and links, which are long.
    let head = details.split(r#""events":["#).next().filter(|head| head.contains("th:"));
    let state = head.and_then(|_| json::member(details, "trace_state"));
    Some(Inferred {
        threshold: state.map_or(0, |state| sampling::threshold(&json::unquoted(state))),
        failed: to_infer.failure && requests::has_failed(&stream.descriptor, attributes),
        path: to_infer.path.then(|| requests::path(attributes)).flatten().unwrap_or_default(),
        ..Inferred::default()
    })
}

/// What a log's row adds to its stream. It also fills in the ids that are only in fields.
#[inline]
fn of_log(stream: &Stream, logs: &mut Batch, row: usize) -> Option<Inferred> {
    let Descriptor { log, inferred: earlier, .. } = &*stream.descriptor;
    let (body, own) = (logs.body.get(row), logs.attributes.get(row));
    let lacks_trace = earlier.trace_id || logs.trace_id[row].is_none();
    let may_name_trace = lacks_trace
        && (stream.to_infer.trace_id || [body, own].into_iter().any(log_fields::may_name_a_trace));
    let fields = match log.body {
        BodyKind::Text => json::is_object(body),
        _ => json::is_map(body),
    };
    if !stream.to_infer.severity && !may_name_trace && !fields {
        return None;
    }
    let is_line = log.body == BodyKind::Text && !fields;
    let found = LogFields {
        objects: [&stream.attributes.0, own, if fields { body } else { "" }],
        line: without_colours(if is_line { body } else { "" }),
    };
    let severity = stream.to_infer.severity.then(|| found.severity()).flatten().unwrap_or(0);
    let trace_id = may_name_trace.then(|| found.trace_id()).flatten();
    let lacks_span = earlier.span_id || SpanId(logs.span_id[row]).is_none();
    let span_id = trace_id.filter(|_| lacks_span).and_then(|_| found.span_id());
    if lacks_trace {
        logs.trace_id[row] = trace_id.unwrap_or_default();
    }
    if lacks_span {
        logs.span_id[row] = span_id.unwrap_or_default().0;
    }
    let (trace_id, span_id) = (trace_id.is_some(), span_id.is_some());
    Some(Inferred { severity, fields, trace_id, span_id, ..Inferred::default() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Attributes, Source};

    #[test]
    fn stored_requests_gain_only_so_many_paths() {
        let source = Arc::new(Source::new(Attributes::default(), Default::default()));
        let mut descriptor = Descriptor { name: "GET".into(), ..Descriptor::default() };
        descriptor.span.root = true;
        let shared = Attributes(r#"{"url.path":null}"#.into());
        let stream = Arc::new(Stream::new(Signal::Traces, source, &descriptor.into(), shared));
        let mut inference = Reinference::default();
        let mut names = |paths: &[usize]| {
            let mut rows = Batch { streams: Arc::new(vec![stream.clone()]), ..Batch::default() };
            for path in paths {
                rows.stream.push(0);
                rows.time.push(0);
                rows.details.push("");
                rows.attributes.push(&format!(r#"{{"url.path":"/p{path}"}}"#));
            }
            inference.apply(Signal::Traces, &mut rows, |_| 0);
            Vec::from_iter((0..paths.len()).map(|row| rows.stream_of(row).key.name.to_string()))
        };
        assert!(!names(&Vec::from_iter(0..NEW_PATHS_MAX)).contains(&"GET".into()));
        assert_eq!(names(&[NEW_PATHS_MAX, 7]), ["GET", "GET /p7"]);
    }
}
