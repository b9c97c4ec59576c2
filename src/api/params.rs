//! The groups of parameters that several routes share.

use super::error::{ApiError, Result};
use super::extract::{Plain, Rule, optional, parameters, repeated};
use super::syntax::{self, Time};
use crate::model::text::Needle;
use crate::model::time::{self, HOUR, MILLISECOND};
use crate::model::{Filter, Nanos, TimeRange, TraceId};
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
        let now = time::now();
        let [from, to] = [self.from, self.to].map(|time| time.map(|time| time.resolve(now)));
        let (from, to) = match default {
            DefaultRange::AllTime => (from.unwrap_or(0), to.unwrap_or(Nanos::MAX)),
            DefaultRange::LastHour => {
                let to = to.unwrap_or(now);
                (from.unwrap_or((to - HOUR).max(0)), to)
            }
        };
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
