//! Reads a page in Prometheus's text format, as a scrape does.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use super::labels::{self, Label};
use super::series::{Metadata, STALE, Series, SeriesWriter};
use super::{FormatError, Reserve, Result, Transcoded};

const NAME: &[u8] = b"__name__";

/// One target, with the series of its last page.
pub struct Target {
    job: String,
    instance: String,
    /// Each series as the page spelt it, and whether it was known to be a counter.
    series: HashMap<Box<str>, Option<bool>>,
}

/// A line with a sample.
struct Sample<'a> {
    /// The name and the labels, as they are written.
    series: &'a str,
    value: f64,
    millis: Option<i64>,
}

/// What a page's comments say of the metric that follows them.
#[derive(Default)]
struct Family<'a> {
    name: &'a str,
    help: Cow<'a, [u8]>,
    is_counter: Option<bool>,
}

impl Target {
    pub fn new(job: String, instance: String) -> Self {
        Self { job, instance, series: HashMap::default() }
    }

    /// Transcodes a page that was asked for at `millis`, and took `seconds`. It adds `up` and the
    /// like, and marks the series that have gone as stale. With no page, the target is down.
    pub fn read(
        &mut self,
        page: Option<&str>,
        (millis, seconds): (i64, f64),
        reserve: Reserve,
    ) -> Result<Transcoded> {
        let (mut writer, mut family) = (SeriesWriter::new(reserve), Family::default());
        let (mut labels, mut seen, mut samples) = (Vec::new(), HashMap::default(), 0);
        let lines = page.unwrap_or_default().trim_start_matches('\u{feff}').lines();
        for (number, line) in (1..).zip(lines.map(str::trim_ascii)).filter(|it| !it.1.is_empty()) {
            if let Some(comment) = line.strip_prefix('#') {
                family.learn(comment);
                continue;
            }
            let Some(sample) = Sample::parse(line, &mut labels) else {
                let cause =
                    format!("line {number} is not in Prometheus's text format: {line:.60?}");
                return Err(FormatError::Malformed(cause));
            };
            let metadata = family.describe(&labels);
            // A series with times of its own is never marked as stale.
            if sample.millis.is_some() || seen.insert(sample.series, metadata.is_counter).is_none()
            {
                let point = (sample.millis.unwrap_or(millis), sample.value);
                self.write(&mut writer, (&mut labels, metadata), point)?;
            }
            samples += 1;
        }
        for (series, is_counter) in self.series.iter().filter(|it| !seen.contains_key(&**it.0)) {
            let (mut labels, metadata) =
                (Vec::new(), Metadata { is_counter: *is_counter, ..Metadata::default() });
            parse_series(series, &mut labels);
            self.write(&mut writer, (&mut labels, metadata), (millis, STALE))?;
        }
        let reports = [
            ("up", f64::from(page.is_some())),
            ("scrape_duration_seconds", seconds),
            ("scrape_samples_scraped", f64::from(samples)),
        ];
        for (name, value) in reports {
            let labels = &mut vec![(NAME.into(), name.as_bytes().into())];
            self.write(&mut writer, (labels, Metadata::default()), (millis, value))?;
        }
        self.series = seen.into_iter().map(|(series, kind)| (series.into(), kind)).collect();
        Ok(writer.finish())
    }

    /// Writes a sample. A page's own `job` or `instance` gives way to the target's, and is renamed.
    fn write(
        &self,
        writer: &mut SeriesWriter,
        (labels, metadata): (&mut Vec<Label>, Metadata),
        (millis, value): (i64, f64),
    ) -> Result<()> {
        let target = [("job", &self.job), ("instance", &self.instance)]
            .map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        for (name, _) in target {
            if let Some(clash) = labels.iter().position(|(own, _)| **own == *name) {
                let (taken, mut free) =
                    (HashSet::from_iter(labels.iter().map(|it| &*it.0)), name.to_vec());
                while taken.contains(&free[..]) {
                    free.splice(..0, *b"exported_");
                }
                drop(taken);
                labels[clash].0 = free.into();
            }
        }
        let all =
            Vec::from_iter(labels.iter().map(|(name, value)| (&**name, &**value)).chain(target));
        match Series::new(&all, metadata) {
            Ok(series) => writer.sample(&series, millis, value)?,
            Err(reason) => writer.reject(reason, 1),
        }
        Ok(())
    }
}

impl<'a> Sample<'a> {
    /// Parses a line, and puts its labels in `labels`.
    fn parse(line: &'a str, labels: &mut Vec<Label<'a>>) -> Option<Self> {
        let rest = parse_series(line, labels)?;
        let mut words = rest.split_ascii_whitespace();
        let value = words.next()?.parse().ok()?;
        let millis = words.next().map(str::parse).transpose().ok()?;
        words.next().is_none().then_some(Self {
            series: &line[..line.len() - rest.len()],
            value,
            millis,
        })
    }
}

/// Replaces `labels` with the name and the labels that `text` starts with. Gives the rest.
fn parse_series<'a>(text: &'a str, labels: &mut Vec<Label<'a>>) -> Option<&'a str> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_:".contains(letter);
    let (name, rest) = text.split_at(text.find(|it| !is_in_name(it)).unwrap_or(text.len()));
    labels.clear();
    labels.extend((!name.is_empty()).then(|| (NAME.into(), name.as_bytes().into())));
    match rest.trim_ascii_start() {
        set if set.starts_with('{') => labels::parse(set, labels),
        _ => {
            (!name.is_empty() && (rest.is_empty() || rest.starts_with([' ', '\t']))).then_some(rest)
        }
    }
}

impl<'a> Family<'a> {
    fn learn(&mut self, comment: &'a str) {
        let mut words = comment.trim_ascii_start().splitn(3, [' ', '\t']);
        let (Some(keyword @ ("HELP" | "TYPE")), Some(name)) = (words.next(), words.next()) else {
            return;
        };
        if name != self.name {
            *self = Self { name, ..Self::default() };
        }
        match (keyword, words.next().unwrap_or_default().trim_ascii()) {
            ("HELP", help) => self.help = labels::unescaped(help),
            (_, kind @ ("counter" | "gauge")) => self.is_counter = Some(kind == "counter"),
            _ => {}
        }
    }

    fn describe(&self, labels: &[Label]) -> Metadata<'_> {
        let name = labels.first().map_or(&[][..], |(_, name)| name);
        match name.strip_prefix(self.name.as_bytes()) {
            Some(b"") => Metadata { is_counter: self.is_counter, help: &self.help, unit: b"" },
            Some(b"_bucket" | b"_count" | b"_sum") => {
                Metadata { help: &self.help, ..<_>::default() }
            }
            _ => Metadata::default(),
        }
    }
}
