//! Translates a filter to SQL that passes every matching row, and tracks whether it passes others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::connection::Bindings;
use super::dictionary::IDS_MAX;
use super::periods::Erasures;
use super::rows::{key, term};
use super::schema::{END, FOLDED_BODY, SEARCHED};
use super::store::SqlReader;
use super::views::Expressions;
use crate::model::text::Needle;
use crate::model::time::{HOUR, SECOND};
use crate::model::{
    Comparison, ExceptionFilter, Field, Filter, IndexHint, Record, Relation, Selection, Signal,
    Stream, TextTest, TimeRange, Value,
};
use crate::storage::ReadError;

/// The longest text to bind. Escaped, it stays within ClickHouse's default limit for one value.
const TEXT_BYTES_MAX: usize = 30 << 10;

pub struct SqlPlan {
    pub selection: Selection,
    pub bindings: Bindings,
    /// The conditions on a row, other than the range of time.
    pub conditions: Vec<String>,
    pub is_exact: bool,
    /// Whether a condition lists stream ids, which the table of rollups does not have.
    pub names_streams: bool,
    /// Whether some rows may have been inferred by other rules.
    pub is_stale: bool,
    /// The erasures that a stale plan's rows may still wait for.
    pub erasures: Erasures,
}

/// The streams that have rows in or near a range.
type Candidates = Vec<Arc<Stream>>;

pub fn within(range: TimeRange) -> String {
    format!("(time >= {} AND time < {})", range.from, range.to)
}

impl SqlPlan {
    /// A plan that takes every row in the range, as it is stored.
    pub fn new(selection: Selection) -> Self {
        let (bindings, conditions) = Default::default();
        Self {
            selection,
            bindings,
            conditions,
            is_exact: true,
            names_streams: false,
            is_stale: false,
            erasures: Erasures::default(),
        }
    }

    /// The condition on a table of rows.
    pub fn sql(&self) -> String {
        self.sql_with(within(self.selection.range))
    }

    pub fn sql_with(&self, first: String) -> String {
        self.conditions.iter().fold(first, |all, next| format!("{all} AND {next}"))
    }

    fn texts<'a>(&mut self, texts: impl IntoIterator<Item = &'a str>) -> Option<String> {
        let texts = Vec::from_iter(texts);
        Self::fits(texts.iter().copied()).then(|| self.bindings.bind("Array(String)", texts))
    }

    /// Whether `texts` are short enough to bind as one value.
    pub fn fits<'a>(texts: impl Iterator<Item = &'a str>) -> bool {
        texts.map(|text| text.len() + 3).sum::<usize>() <= TEXT_BYTES_MAX
    }

    /// The exact condition that `filter` comes out as `wanted`, on the columns of a table of rows.
    ///
    /// A list of services is drawn from `candidates`, and says nothing of any other service. So it
    /// is never put under `NOT`: a negation is passed down, and lists the services that it wants.
    fn on_columns(
        &mut self,
        filter: &Filter,
        wanted: bool,
        candidates: Option<&Candidates>,
        reader: &SqlReader,
    ) -> Option<String> {
        let holds = match filter {
            Filter::And(all) => {
                let all = all.iter().map(|it| self.on_columns(it, wanted, candidates, reader));
                let all: Vec<_> = all.chain([Some(wanted.to_string())]).collect::<Option<_>>()?;
                return Some(format!("({})", all.join(if wanted { " AND " } else { " OR " })));
            }
            Filter::Not(filter) => return self.on_columns(filter, !wanted, candidates, reader),
            _ if needs_list_of_services(filter) => {
                let keys = candidates?.iter().map(|stream| &stream.key);
                let keys =
                    BTreeMap::from_iter(keys.map(|key| (&*key.service, Record::of_key(key))));
                let services =
                    keys.into_iter().filter(|(_, key)| filter.evaluate(*key) == Some(wanted));
                return Some(format!("service IN {}", self.texts(services.map(|(name, _)| name))?));
            }
            Filter::Compare(field, comparison) => self.comparison(field, comparison, reader)?,
            Filter::Or(_) | Filter::Opaque(_) => return None,
        };
        Some(if wanted { holds } else { format!("NOT ({holds})") })
    }

    /// One comparison as exact SQL, if its field has a column.
    fn comparison(
        &mut self,
        field: &Field,
        comparison: &Comparison,
        reader: &SqlReader,
    ) -> Option<String> {
        let signal = self.selection.signal;
        let Expressions { name, endpoint, severity, recorded, error, .. } = Expressions::of(signal);
        Some(match (field, comparison) {
            (Field::Service, _) => format!("service IN {}", self.texts(comparison.strings()?)?),
            (Field::Name, _) => format!("{name} IN {}", self.texts(comparison.strings()?)?),
            (_, Comparison::Typed(Relation::Equal, Value::Bool(true))) => match field {
                Field::IsEndpoint => endpoint.into(),
                Field::IsRecorded => recorded.into(),
                Field::IsError => error.into(),
                _ => return None,
            },
            (Field::Severity, Comparison::Typed(relation, Value::Int(number))) => {
                format!("{severity} {} {number}", sign(*relation))
            }
            (Field::Duration, Comparison::Typed(relation, Value::Int(nanos))) => {
                format!("greatest(duration, 0) {} {nanos}", sign(*relation))
            }
            (Field::Body, Comparison::Text(TextTest::ContainsInAnyCase(needle))) => {
                let like = self.like(needle)?;
                // Only the second is indexed.
                format!("{FOLDED_BODY} {like} AND {SEARCHED} {like}")
            }
            (Field::Searched, Comparison::Text(TextTest::ContainsInAnyCase(needle))) => {
                let like = self.like(needle).filter(|_| !needle.folded().contains(&0))?;
                // A body with colour codes counts only as it stands in `searched`.
                format!("{SEARCHED} {like} AND (position(body, '\\x1B') = 0 OR searched {like})")
            }
            (Field::End, Comparison::Typed(relation, Value::Int(time))) => {
                format!("{END} {} {time}", sign(*relation))
            }
            (Field::TraceId, Comparison::AmongTraceIds(ids)) if signal != Signal::Metrics => {
                let ids = Vec::from_iter(ids.iter().map(|id| hex::encode(id.0)));
                let ids = self.bindings.bind("Array(String)", ids);
                let id = format!("toFixedString(unhex(arrayJoin({ids})), 16)");
                let (traces, rows) = (reader.store.connection.table("traces"), signal.rows_name());
                let seconds = format!(
                    "SELECT second FROM {traces} WHERE signal = '{rows}' AND trace IN (SELECT cityHash64({id}))"
                );
                match reader.store.scan_only || self.is_stale {
                    // Inference may yet find a log's trace id in its fields.
                    true if self.is_stale && signal == Signal::Logs => {
                        format!("(trace_id IN (SELECT {id}) OR empty(trace_id))")
                    }
                    true => format!("trace_id IN (SELECT {id})"),
                    false => format!(
                        "intDiv(time, {SECOND}) GLOBAL IN ({seconds}) AND trace_id IN (SELECT {id})"
                    ),
                }
            }
            _ => return None,
        })
    }

    /// The `LIKE` and its pattern that find `needle` in a folded text.
    fn like(&mut self, needle: &Needle) -> Option<String> {
        let text = Some(needle.folded()).filter(|text| text.len() <= TEXT_BYTES_MAX)?;
        let text = String::from_utf8_lossy(text);
        let text = text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
        Some(format!("LIKE {}", self.bindings.bind("String", format!("%{text}%"))))
    }

    /// The condition that a row's stream is one of `wanted`, if it can be written briefly.
    fn among(
        &mut self,
        candidates: &Candidates,
        wanted: impl Fn(&Stream) -> bool,
    ) -> Option<String> {
        let ids = candidates
            .iter()
            .filter(|stream| wanted(stream))
            .map(|it| serde_json::Value::from(key(it.identity)));
        let ids = Some(Vec::from_iter(ids)).filter(|ids| ids.len() <= IDS_MAX)?;
        Some(format!("stream IN {}", self.bindings.bind("Array(UInt64)", ids)))
    }

    /// Adds the conditions for a filter that only streams and rows can decide.
    fn on_streams(&mut self, filter: &Filter, candidates: &Candidates) {
        let possible =
            Vec::from_iter(candidates.iter().filter(|it| filter.for_stream(it).is_some()).cloned());
        let among = self.among(&possible, |_| true);
        self.is_exact &= among.is_some();
        self.names_streams = true;
        self.conditions.extend(among);
        if self.selection.signal == Signal::Metrics {
            // Names come first in the table's sort order.
            let names = self.texts(BTreeSet::from_iter(possible.iter().map(|it| &*it.key.name)));
            self.conditions.extend(names.map(|names| format!("name IN {names}")));
        }
        let is_open = |filter: &Filter, stream: &Stream| {
            filter.for_stream(stream).is_some_and(|it| !it.is_trivial())
        };
        for conjunct in filter
            .conjuncts()
            .into_iter()
            .filter(|it| possible.iter().any(|stream| is_open(it, stream)))
        {
            self.is_exact = false;
            if let Some(on_row) = self.on_row(conjunct) {
                let settled = match possible.iter().all(|stream| is_open(conjunct, stream)) {
                    true => Some("false".into()),
                    false => self.among(&possible, |stream| !is_open(conjunct, stream)),
                };
                self.conditions.extend(settled.map(|settled| format!("({on_row} OR {settled})")));
            }
        }
    }

    /// A condition that a row meets if it passes `filter` by something that its stream lacks.
    fn on_row(&mut self, filter: &Filter) -> Option<String> {
        if let Filter::Or(all) = filter {
            let any = all.iter().map(|it| self.on_row(it)).collect::<Option<Vec<_>>>()?;
            return (!any.is_empty()).then(|| any.join(" OR "));
        }
        let is_leaf = matches!(filter, Filter::Compare(..) | Filter::Opaque(_));
        match filter.index_hints(self.selection.signal).pop().filter(|_| is_leaf)? {
            // A key alone is a term of the stream, not of the row.
            IndexHint::Attribute(terms) if !terms.iter().any(|it| it.ends_with(':')) => {
                let terms = Vec::from_iter(terms.iter().map(|it| term(it)));
                Some(format!("hasAny(terms, {})", self.bindings.bind("Array(UInt32)", terms)))
            }
            IndexHint::Contains(phrase) | IndexHint::Mentions(phrase) => {
                Some(format!("{SEARCHED} {}", self.like(&phrase.needle())?))
            }
            IndexHint::Exception(ExceptionFilter { groups: Some(groups), .. })
                if groups.len() <= IDS_MAX =>
            {
                let groups = Vec::from_iter(groups.iter().map(|it| it.0));
                Some(format!("hasAny(exceptions, {})", self.bindings.bind("Array(UInt64)", groups)))
            }
            _ => None,
        }
    }
}

impl SqlReader<'_> {
    /// Plans a selection. If its streams are too large to hold at once, ClickHouse gets only the
    /// conditions that need none of them, and the others are checked here.
    pub fn plan(&self, selection: &Selection) -> Result<SqlPlan, ReadError> {
        let selection = &Selection { range: self.row_times(selection)?, ..selection.clone() };
        if self.store.is_stale(selection.signal, selection.range) {
            return Ok(self.plan_without_derived_data(selection));
        }
        // The streams get a reservation of their own, which is free again once the plan is made.
        let planner = self.store.reader(&self.deadline);
        let candidates = || match planner.candidates(selection) {
            Err(ReadError::TooLarge { .. }) => Ok(None),
            streams => streams.map(Some),
        };
        let lists_services = selection.filter.leaves().into_iter().any(needs_list_of_services);
        let early = lists_services.then(candidates).transpose()?;

        let (mut plan, mut rest) = (SqlPlan::new(selection.clone()), Vec::new());
        for conjunct in selection.filter.conjuncts() {
            // What no column decides is left to the streams and rows, which always decide it.
            match plan.on_columns(conjunct, true, early.as_ref().and_then(Option::as_ref), self) {
                Some(condition) => plan.conditions.push(condition),
                None => rest.push(conjunct.clone()),
            }
        }
        if !rest.is_empty() {
            let rest = Filter::And(rest);
            match early.map_or_else(candidates, Ok)? {
                Some(candidates) => plan.on_streams(&rest, &candidates),
                None => {
                    plan.is_exact = false;
                    for hint in rest.index_hints(selection.signal) {
                        let condition = match hint {
                            IndexHint::Contains(text) | IndexHint::Mentions(text) => {
                                plan.like(&text.needle()).map(|it| format!("{SEARCHED} {it}"))
                            }
                            IndexHint::Exception(_) => Some("notEmpty(exceptions)".into()),
                            _ => None,
                        };
                        plan.conditions.extend(condition);
                    }
                }
            }
        }
        Ok(plan)
    }

    /// Plans for rows whose derived columns and rollups may follow other rules. ClickHouse tests
    /// only times and trace ids, which are stored as they came, and all else is checked here.
    fn plan_without_derived_data(&self, selection: &Selection) -> SqlPlan {
        let (erasures, plan) = (self.store.periods.erasures(), SqlPlan::new(selection.clone()));
        let mut plan = SqlPlan { is_exact: false, is_stale: true, erasures, ..plan };
        for conjunct in selection.filter.conjuncts() {
            if let Filter::Compare(field @ (Field::TraceId | Field::End), comparison) = conjunct {
                let condition = plan.comparison(field, comparison, self);
                plan.conditions.extend(condition);
            }
        }
        plan
    }

    /// The streams of the hours that a selection touches, less some that cannot match.
    fn candidates(
        &self,
        Selection { signal, range, filter }: &Selection,
    ) -> Result<Candidates, ReadError> {
        let hours = TimeRange { from: range.from / HOUR, to: (range.to - 1) / HOUR + 1 };
        let ids = self.present(*signal, hours, filter)?;
        let mut streams = self.streams(*signal, &ids)?;
        streams.retain(|stream| filter.evaluate(Record::of_key(&stream.key)) != Some(false));
        Ok(streams)
    }

    /// The ids of the streams with rows in these hours, and of the service and metrics that are
    /// named.
    pub fn present(
        &self,
        signal: Signal,
        hours: TimeRange,
        filter: &Filter,
    ) -> Result<Vec<u64>, ReadError> {
        let mut plan = SqlPlan::new(Selection { signal, range: hours, filter: Filter::ANYTHING });
        for hint in filter.index_hints(signal) {
            let condition = match hint {
                IndexHint::Service(name) => plan.texts([name]).map(|it| format!("service IN {it}")),
                IndexHint::Metrics(names) => plan.texts(names).map(|it| format!("name IN {it}")),
                _ => None,
            };
            plan.conditions.extend(condition);
        }
        let (table, TimeRange { from, to }) = (self.store.connection.table("presence"), hours);
        let condition = plan.sql_with(format!(
            "signal = '{}' AND hour >= {from} AND hour < {to}",
            signal.rows_name()
        ));
        self.ids(&format!("SELECT DISTINCT stream FROM {table} WHERE {condition}"), &plan.bindings)
    }
}

/// Whether `leaf` tests the service in a way that is only evaluated here, such as by a pattern.
fn needs_list_of_services(leaf: &Filter) -> bool {
    matches!(leaf, Filter::Compare(Field::Service, comparison) if comparison.sole_string().is_none())
}

fn sign(relation: Relation) -> &'static str {
    match relation {
        Relation::Equal => "=",
        Relation::NotEqual => "!=",
        Relation::Less => "<",
        Relation::LessOrEqual => "<=",
        Relation::Greater => ">",
        Relation::GreaterOrEqual => ">=",
    }
}
