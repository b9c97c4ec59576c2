//! The groups of parameters that several routes share.

use serde::Deserialize;
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::extract::{Choice, Plain, Rule, optional, parameters, repeated};
use super::syntax::{self, Time};
use crate::model::text::Needle;
use crate::model::time::{self, HOUR, MILLISECOND};
use crate::model::{Field, Filter, Nanos, TimeRange, TraceId};
use crate::query::{self, Cursor, Paging, Subject};

pub const LIMIT_MAX: usize = 10_000;
pub const BUCKETS_MAX: Nanos = 11_000;

/// The range of a request that gives none.
#[derive(Clone, Copy)]
pub enum DefaultRange {
    LastHour,
    AllTime,
}

/// The rule for a text search. An empty one is no search.
pub fn search() -> Rule<Option<Needle>> {
    optional::<String>(Plain)
        .map(|text| text.filter(|it| !it.is_empty()).map(|it| Needle::new(&it)))
}

parameters! { pub struct NoParams {} }

parameters! {
    pub struct Times {
        /// The start of the range, included: RFC 3339, Unix seconds, `now` or the like of `now-15m`
        from: Option<Time> = optional(syntax::time),
        /// The end of the range, excluded. It is written like `from`
        to: Option<Time> = optional(syntax::time),
    }
}

impl Times {
    pub fn range(self, default: DefaultRange) -> Result<TimeRange> {
        match default {
            DefaultRange::AllTime => self.resolve(|_| Nanos::MAX, Nanos::MAX),
            DefaultRange::LastHour => self.ending_now_by_default(HOUR),
        }
    }

    pub fn ending_now_by_default(self, length: Nanos) -> Result<TimeRange> {
        self.resolve(|now| now, length)
    }

    fn resolve(self, default_end: fn(Nanos) -> Nanos, default_length: Nanos) -> Result<TimeRange> {
        let now = time::now();
        let [from, to] = [self.from, self.to].map(|time| time.map(|time| time.resolve(now)));
        let to = to.unwrap_or(default_end(now));
        let from = from.unwrap_or((to - default_length).max(0));
        if from > to {
            return Err(ApiError::bad("from", "is after `to`, which is now unless it is given"));
        }
        Ok(TimeRange { from, to })
    }
}

parameters! {
    pub struct Filters {
        times: Times,
        /// Only records with this `service.name`
        service: Option<String> = optional(Plain),
        /// A condition on an attribute: `KEY`, or `KEY=VALUE` with one of `=`, `!=`, `>`, `>=`, `<`
        /// and `<=`. All must hold
        attr: Vec<Filter> = repeated(query::conditions::parse),
    }
}

impl Filters {
    pub fn subject(self, default: DefaultRange) -> Result<Subject> {
        let everything = Subject { range: self.times.range(default)?, filter: Filter::ANYTHING };
        Ok(self
            .service
            .map(Filter::service)
            .into_iter()
            .chain(self.attr)
            .fold(everything, Subject::and))
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SpanStatus {
    Error,
    Ok,
}

parameters! {
    pub struct SpanFilters {
        /// `error`: the span failed. `ok`: it did not, and in `traces` no span of its trace did
        status: Option<SpanStatus> = optional(Choice),
        /// The span's least duration, such as `250ms`
        min_duration: Option<Nanos> = optional(syntax::duration),
        /// The span's greatest duration, such as `2s`
        max_duration: Option<Nanos> = optional(syntax::duration),
        /// A span's or endpoint's whole name
        name: Option<String> = optional(Plain),
        /// An endpoint's whole name
        endpoint: Option<String> = optional(Plain),
    }
}

impl SpanFilters {
    /// The name of one of these parameters that is given, if any is.
    pub fn any_given(&self) -> Option<&'static str> {
        let Self { status, min_duration, max_duration, name, endpoint } = self;
        first_given([
            ("status", status.is_some()),
            ("min_duration", min_duration.is_some()),
            ("max_duration", max_duration.is_some()),
            ("name", name.is_some()),
            ("endpoint", endpoint.is_some()),
        ])
    }

    pub fn narrow(self, subject: Subject) -> Subject {
        let status = self.status.map(|status| match status {
            SpanStatus::Error => Filter::is(Field::IsError),
            SpanStatus::Ok => Filter::is(Field::IsError).negated(),
        });
        let (min, max) = (self.min_duration, self.max_duration);
        let duration = min.or(max).map(|_| {
            Filter::at_least(Field::Duration, min.unwrap_or(0))
                .and(max.map(|max| Filter::at_most(Field::Duration, max)))
        });
        let (name, endpoint) =
            (self.name.map(Filter::span_name), self.endpoint.map(Filter::endpoint));
        subject.and(name).and(endpoint).and(status).and(duration)
    }
}

fn first_given<const N: usize>(all: [(&'static str, bool); N]) -> Option<&'static str> {
    all.into_iter().find(|(_, is_given)| *is_given).map(|(name, _)| name)
}

parameters! {
    pub struct LogFilters {
        /// Only this trace's logs. With it, the default range is all time
        trace_id: Option<TraceId> = optional(str::parse),
        /// The lowest severity: 0 to 24, or a name such as `warn`
        min_severity: Option<u8> = optional(syntax::severity),
        /// Words, `"phrases"`, `/patterns/` and `key=value` conditions, each negated by a `-`. They
        /// are looked for in the body and the attributes' values, in any case
        search: Option<Filter> = optional(query::search::parse),
        /// Plain text, anywhere in the body and in any case
        q: Option<Needle> = search(),
        filters: Filters,
    }
}

impl LogFilters {
    /// The name of one of the parameters that only logs have, if any is given.
    pub fn any_given(&self) -> Option<&'static str> {
        let Self { min_severity, search, q, .. } = self;
        first_given([
            ("min_severity", min_severity.is_some()),
            ("search", search.is_some()),
            ("q", q.is_some()),
        ])
    }

    pub fn subject(self, default: DefaultRange) -> Result<Subject> {
        let default = if self.trace_id.is_some() { DefaultRange::AllTime } else { default };
        Ok((self.filters.subject(default)?)
            .and(self.trace_id.map(|id| Filter::trace_ids(&[id])))
            .and(self.min_severity.map(Filter::min_severity))
            .and(self.q.map(Filter::body_contains))
            .and(self.search))
    }
}

parameters! {
    pub struct Page {
        /// The most items on a page. Default: 50
        limit: usize = optional(1..=LIMIT_MAX).or(50),
        /// The last page's `next_cursor`
        cursor: Option<Cursor> = optional(str::parse),
    }
}

impl Page {
    /// Selects a page of `subject`. A cursor carries a range, which replaces the subject's.
    pub fn of(self, subject: Subject) -> (Subject, Paging) {
        let paging = match self.cursor {
            Some(cursor) => Paging { limit: self.limit, cursor },
            None => Paging::first(subject.range, self.limit),
        };
        (Subject { range: paging.cursor.range, ..subject }, paging)
    }
}

parameters! {
    pub struct Step {
        /// The width of a bucket, such as `30s`. The default suits the range
        step: Option<Nanos> = optional(syntax::duration),
    }
}

impl Step {
    pub fn over(self, range: TimeRange) -> Result<Nanos> {
        let Some(step) = self.step else { return Ok(query::default_step(range)) };
        if step == 0 || step % MILLISECOND != 0 {
            Err(ApiError::bad("step", "must be a whole number of milliseconds, and at least 1ms"))
        } else if range.length() / step > BUCKETS_MAX {
            let problem =
                format!("gives over {BUCKETS_MAX} buckets; lengthen it, or narrow the range");
            Err(ApiError::bad("step", problem))
        } else {
            Ok(step)
        }
    }
}
