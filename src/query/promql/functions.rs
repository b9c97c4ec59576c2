//! Functions of instant vectors and scalars.

use chrono::DateTime;

use super::aggregation::ascending;
use super::evaluator::Evaluator;
use super::expression::Expr;
use super::function_names::Function;
use super::histograms::Estimate;

use super::series::{Grid, Sample, Series, distinct};
use crate::query::Result;
use crate::query::languages::{Labels, METRIC_NAME, malformed};

/// The longest label that a function may make. One made of others can double with each call.
const LABEL_BYTES_MAX: usize = 64 << 10;

impl Evaluator<'_> {
    pub fn call(&self, function: &Function, arguments: &[Expr], grid: Grid) -> Result<Vec<Series>> {
        let seconds = |time| time as f64 / 1e3;
        if let (Function::Timestamp, [Expr::Selector(selector)]) = (function, arguments) {
            let times = self.collect(|sink| self.latest(selector, grid, true, sink))?;
            return self.map(times, |_, time| time.float());
        }
        // The operand is the one vector. Without one it is the one scalar, or else the time.
        let place = arguments.iter().position(|it| !it.is_scalar()).unwrap_or(0);
        let mut vector = match arguments.get(place) {
            Some(operand) => self.vector(operand, grid)?,
            None => vec![Series::scalar(grid.times().map(seconds))],
        };
        let others = arguments.iter().enumerate().filter(|(at, _)| *at != place);
        let scalars: Vec<_> = others.map(|(_, it)| self.scalar(it, grid)).collect::<Result<_>>()?;
        let at =
            |step: usize| [0, 1].map(|index| scalars.get(index).map_or(f64::NAN, |it| it[step]));
        match function {
            Function::Time | Function::Vector => Ok(vector),
            Function::Scalar => Ok(vec![Series::scalar((0..grid.count).map(|step| {
                let mut values = vector.iter().filter_map(|series| series.float(step));
                values.next().filter(|_| values.next().is_none()).unwrap_or(f64::NAN)
            }))]),
            Function::Timestamp => self.map(vector, |step, _| Some(seconds(grid.time(step)))),
            Function::Absent(labels) => Ok(vec![self.series(labels.clone(), grid, |step| {
                vector.iter().all(|series| series.samples[step].is_none()).then(|| 1.0.into())
            })?]),
            Function::Numeric(apply) => {
                self.map(vector, |step, it| apply(it.float()?, &at(step)[..scalars.len().min(2)]))
            }
            Function::Calendar(part) => self.map(vector, |_, sample| {
                let time = DateTime::from_timestamp(sample.float()? as i64, 0);
                Some(time.map_or(f64::NAN, |time| part(time.naive_utc()) as f64))
            }),
            Function::OfHistogram(measure) => self.map(vector, |_, it| it.histogram().map(measure)),
            Function::HistogramQuantile => {
                scalars.iter().flatten().for_each(|quantile| self.check_quantile(*quantile));
                distinct(self.estimate(&vector, grid, |step| Estimate::Quantile(at(step)[0]))?)
            }
            Function::HistogramFraction => distinct(
                self.estimate(&vector, grid, |step| Estimate::Fraction(at(step)[0], at(step)[1]))?,
            ),
            Function::Sort(sign) => {
                if self.request.is_range {
                    self.warn("sorting has no effect on a graph, whose series go by their labels");
                }
                let samples = vector.iter_mut().flat_map(|series| &mut series.samples);
                samples.for_each(|sample| drop(sample.take_if(|it| it.float().is_none())));
                let key = |series: &Series| series.float(0).map_or(f64::NAN, |value| sign * value);
                vector.sort_by(|a, b| ascending(key(a), key(b)));
                Ok(vector)
            }
            Function::Replace { target, template, source, pattern } => {
                self.relabel(vector, target, |labels| {
                    let (found, mut value) = (pattern.captures(labels.get(source))?, String::new());
                    let longest = template.matches('$').count() * labels.get(source).len();
                    Some(
                        (longest <= LABEL_BYTES_MAX)
                            .then(|| found.expand(template, &mut value))
                            .map(|()| value),
                    )
                })
            }
            Function::Join { target, separator, sources } => {
                self.relabel(vector, target, |labels| {
                    let values = Vec::from_iter(sources.iter().map(|name| labels.get(name)));
                    let length: usize = values.iter().map(|it| it.len() + separator.len()).sum();
                    Some((length <= LABEL_BYTES_MAX).then(|| values.join(separator)))
                })
            }
        }
    }

    /// Changes each sample, given its step, and drops the metric's name.
    fn map(
        &self,
        mut vector: Vec<Series>,
        change: impl Fn(usize, &Sample) -> Option<f64>,
    ) -> Result<Vec<Series>> {
        for series in &mut vector {
            self.spend(0)?;
            series.labels.set(METRIC_NAME, "");
            for (step, sample) in series.samples.iter_mut().enumerate() {
                *sample =
                    sample.as_ref().and_then(|sample| change(step, sample)).map(Sample::Float);
            }
        }
        distinct(vector)
    }

    /// Sets a label. `value_for` gives `None` to skip a series, and `Some(None)` if it is too long.
    fn relabel(
        &self,
        mut vector: Vec<Series>,
        target: &str,
        value_for: impl Fn(&Labels) -> Option<Option<String>>,
    ) -> Result<Vec<Series>> {
        for series in &mut vector {
            if let Some(value) = value_for(&series.labels) {
                let too_long = || malformed(format!("the label {target:?} would be over 64 KiB"));
                let value = value.ok_or_else(too_long)?;
                self.spend(value.len())?;
                series.labels.set(target, &value);
            }
        }
        distinct(vector)
    }
}
