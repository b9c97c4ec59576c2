//! The API's filters as flags.

/// Flags that select records. They have no variables, so that no setting narrows a command unseen.
#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// The earliest time to include: RFC 3339, Unix seconds or such as now-1h
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The first time to leave out, in the same forms
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Only this service's records
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// A condition on an attribute, such as `user.id=7`. All must hold
    #[arg(long, value_name = "CONDITION")]
    attr: Vec<String>,
    /// Only this trace's spans or logs
    #[arg(long, value_name = "ID")]
    trace_id: Option<String>,
    /// A span's, an endpoint's or a metric's whole name
    #[arg(long)]
    name: Option<String>,
    /// Logs with these words, "phrases", /patterns/ or key=value conditions
    #[arg(long, allow_hyphen_values = true)]
    search: Option<String>,
    /// Logs with this text in their body, in any case
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    q: Option<String>,
    /// Logs of at least this severity, such as warn
    #[arg(long, value_name = "LEVEL")]
    min_severity: Option<String>,
    /// Spans that failed (error), or did not (ok)
    #[arg(long)]
    status: Option<String>,
    /// Spans of this endpoint
    #[arg(long, value_name = "NAME")]
    endpoint: Option<String>,
    /// Spans that took at least this long, such as 250ms
    #[arg(long, value_name = "DURATION")]
    min_duration: Option<String>,
    /// Spans that took at most this long
    #[arg(long, value_name = "DURATION")]
    max_duration: Option<String>,
}

impl FilterArgs {
    pub fn query_string(&self) -> String {
        let single = [
            ("from", &self.from),
            ("to", &self.to),
            ("service", &self.service),
            ("trace_id", &self.trace_id),
            ("name", &self.name),
            ("search", &self.search),
            ("q", &self.q),
            ("min_severity", &self.min_severity),
            ("status", &self.status),
            ("endpoint", &self.endpoint),
            ("min_duration", &self.min_duration),
            ("max_duration", &self.max_duration),
        ];
        let given = single.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let pairs = given.chain(self.attr.iter().map(|condition| ("attr", condition)));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
    }
}
