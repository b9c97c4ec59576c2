//! Each query route: the parameters that it takes, and the query that answers it.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::params::Fallback::{AllTime, LastHour};
use super::{ApiError, Params, syntax};
use crate::model::{Direction, Filter, Nanos, Signal, TimeRange, TraceId};
use crate::otlp;
use crate::query::{Queries, Subject};

const TOP_DEFAULT: usize = 5;
const TOP_MAX: usize = 100;

type Result<T> = std::result::Result<T, ApiError>;

/// A query whose parameters are in order. Run, it gives the answer's JSON.
pub type Page = Box<dyn FnOnce(&Queries) -> Result<Vec<u8>> + Send>;

fn page<T: Serialize, E: Into<ApiError>>(
    query: impl FnOnce(&Queries) -> std::result::Result<T, E> + Send + 'static,
) -> Result<Page> {
    Ok(Box::new(|queries| {
        serde_json::to_vec(&query(queries).map_err(E::into)?).map_err(|_| ApiError::Bug)
    }))
}

/// Gives `None` if there is no such route.
pub fn prepare(route: &str, params: &mut Params) -> Result<Option<Page>> {
    let page = match route.split_once('/').map_or((route, None), |(a, b)| (a, Some(b))) {
        ("services", None) => services(params),
        ("overview", None) => overview(params),
        ("endpoints", None) => endpoints(params),
        ("endpoints", Some("chart")) => endpoint_chart(params),
        ("exceptions", None) => exceptions(params),
        ("traces", None) => traces(params),
        ("traces", Some(id)) => trace(id),
        ("logs", None) => logs(params),
        ("logs", Some("volume")) => log_volume(params),
        ("metrics", None) => metrics(params),
        ("metrics", Some("query")) => metric_chart(params),
        ("attributes", key) => attributes(params, key),
        _ => return Ok(None),
    };
    page.map(Some)
}

fn services(params: &mut Params) -> Result<Page> {
    let mut subject = params.subject_without_attributes(LastHour)?;
    let paging = params.paging(&mut subject)?;
    page(move |queries| queries.services(&subject, &paging))
}

fn overview(params: &mut Params) -> Result<Page> {
    let subject = params.subject_without_attributes(LastHour)?;
    let step = params.step(subject.range)?;
    page(move |queries| queries.overview(&subject, step))
}

fn endpoints(params: &mut Params) -> Result<Page> {
    let mut subject = params.subject(LastHour)?;
    let (search, order) = (params.search()?, params.choice("order")?.unwrap_or_default());
    let paging = params.paging(&mut subject)?;
    page(move |queries| queries.endpoints(&subject, search.as_ref(), order, &paging))
}

fn endpoint_chart(params: &mut Params) -> Result<Page> {
    let subject = params.subject(LastHour)?;
    let metric = params.choice("metric")?.unwrap_or_default();
    let top = params.number("top", 1..=TOP_MAX)?.unwrap_or(TOP_DEFAULT);
    let step = params.step(subject.range)?;
    page(move |queries| queries.endpoint_chart(&subject, metric, top, step))
}

fn exceptions(params: &mut Params) -> Result<Page> {
    let mut subject = params.subject(LastHour)?;
    let (search, paging) = (params.search()?, params.paging(&mut subject)?);
    let step = params.step(subject.range)?;
    page(move |queries| queries.exceptions(&subject, search.as_ref(), step, &paging))
}

fn traces(params: &mut Params) -> Result<Page> {
    #[derive(Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Status {
        Error,
        Ok,
    }
    let status = params.choice("status")?.map(|status| match status {
        Status::Error => Filter::Error,
        Status::Ok => Filter::Not(Box::new(Filter::Error)),
    });
    let min = params.with("min_duration", syntax::duration)?;
    let max = params.with("max_duration", syntax::duration)?;
    let duration =
        min.or(max).map(|_| Filter::Duration(min.unwrap_or(0)..=max.unwrap_or(Nanos::MAX)));
    let name = params.parsed("name")?.map(Filter::SpanName);
    let mut subject = params.subject(LastHour)?.and(name).and(status).and(duration);
    let paging = params.paging(&mut subject)?;
    page(move |queries| queries.traces(&subject, &paging))
}

fn trace(text: &str) -> Result<Page> {
    let id: TraceId =
        text.parse().map_err(|cause| ApiError::bad("id", format!("is malformed: {cause}")))?;
    let unknown = ApiError::NotFound(format!("no span of the trace {text} is stored"));
    Ok(Box::new(move |queries| {
        let spans = Some(queries.trace(id)?).filter(|spans| !spans.is_empty()).ok_or(unknown)?;
        otlp::encode_json(Signal::Traces, &spans).map_err(|_| ApiError::Bug)
    }))
}

/// The filters that `logs` and `logs/volume` share.
fn log_subject(params: &mut Params) -> Result<Subject> {
    let trace = params.parsed("trace_id")?.map(|id| Filter::trace_ids(&[id]));
    let severity = params.with("min_severity", syntax::severity)?.map(Filter::MinSeverity);
    let search = params.search()?.map(Filter::BodyContains);
    let subject = params.subject(if trace.is_some() { AllTime } else { LastHour })?;
    Ok(subject.and(trace).and(severity).and(search))
}

fn logs(params: &mut Params) -> Result<Page> {
    let mut subject = log_subject(params)?;
    let direction: Direction = params.choice("direction")?.unwrap_or_default();
    let paging = params.paging(&mut subject)?;
    page(move |queries| queries.logs(&subject, direction, &paging))
}

fn log_volume(params: &mut Params) -> Result<Page> {
    let subject = log_subject(params)?;
    // One trace's logs fill few buckets, however many there are.
    let of_trace = |filter: &&Filter| matches!(filter, Filter::TraceIds(_));
    let sparse = subject.range == TimeRange::ALL && subject.filter.conjuncts().iter().any(of_trace);
    let step = params.step(if sparse { TimeRange::at(0) } else { subject.range })?;
    page(move |queries| queries.log_volume(&subject, step))
}

fn metrics(params: &mut Params) -> Result<Page> {
    let mut subject = params.subject(LastHour)?;
    let (search, paging) = (params.search()?, params.paging(&mut subject)?);
    page(move |queries| queries.metrics(&subject, search.as_ref(), &paging))
}

fn metric_chart(params: &mut Params) -> Result<Page> {
    let subject = params.subject(LastHour)?;
    let (names, by) = (params.all("name"), params.all("by"));
    if names.is_empty() {
        return Err(ApiError::bad("name", "is required; the route `metrics` lists the names"));
    }
    let (agg, step) = (params.choice("agg")?.unwrap_or_default(), params.step(subject.range)?);
    page(move |queries| queries.metric_chart(&subject, &names, agg, &by, step))
}

fn attributes(params: &mut Params, key: Option<&str>) -> Result<Page> {
    let key =
        key.map(|key| percent_encoding::percent_decode_str(key).decode_utf8_lossy().into_owned());
    let signal = params.parsed("signal")?.unwrap_or(Signal::Traces);
    let mut subject = params.subject(LastHour)?;
    let paging = params.paging(&mut subject)?;
    page(move |queries| {
        let mut counts =
            queries.engine.attributes(&subject.of(signal), key.as_deref(), queries.deadline)?;
        let mut answer = json!(paging.cut(&mut counts));
        let (list, item) = if key.is_some() { ("values", "value") } else { ("attributes", "key") };
        answer[list] =
            counts.iter().map(|(text, count)| json!({item: text, "count": count})).collect();
        Ok::<_, ApiError>(answer)
    })
}
