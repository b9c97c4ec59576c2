//! Many series that each grow at a steady pace, and panels that each want 1,000 of them.

use anyhow::ensure;

use crate::probe::{Probe, Question, list, near};
use crate::profile::{Generator, Request, Signal};
use crate::time::{DAY, MINUTE, Nanos, SECOND, now};
use crate::wire::Wire;

/// A pod's series, and those of them that belong to one metric.
pub const POD_SERIES: u64 = 500;
const METRIC_SERIES: u64 = 25;
const PANEL_SERIES: u64 = 1000;
/// The fewest series that make up every panel.
pub const SERIES_MIN: u64 = PANEL_SERIES / METRIC_SERIES * POD_SERIES;

/// Pods that report once a minute. Each has 20 counters of 25 series. The first two are `wide`,
/// which so has a tenth of all series, and on the first 40 pods the third is `narrow`.
pub struct Pods {
    pods: u64,
    reports: u64,
    start: Nanos,
    /// How many pods' reports have been made.
    made: u64,
}

impl Pods {
    pub fn new(series: u64, reports: u64) -> Self {
        Self { pods: series / POD_SERIES, reports, start: (now() - DAY) / MINUTE * MINUTE, made: 0 }
    }

    pub fn rows(&self) -> u64 {
        self.pods * POD_SERIES * self.reports
    }

    fn write_report(&self, pod: u64, elapsed: Nanos, wire: &mut Wire) {
        wire.message(1, |resource| {
            // The first service has 1,000 series of `wide`.
            resource.text_attribute(1, "service.name", format!("service-{}", pod / 20));
            resource.text_attribute(1, "service.instance.id", format!("{pod:016x}"));
            resource.text_attribute(1, "k8s.pod.name", format!("pod-{pod}"));
            resource.text_attribute(1, "host.name", format!("node-{}", pod % 50));
        });
        wire.message(2, |scope| {
            for metric in 0..POD_SERIES / METRIC_SERIES {
                let name = match metric {
                    0 | 1 => "wide".into(),
                    2 if pod * METRIC_SERIES < PANEL_SERIES => "narrow".into(),
                    _ => format!("other{metric}"),
                };
                scope.message(2, |header| {
                    header.bytes(1, name);
                    header.message(7, |sum| self.write_sum((pod, metric), elapsed, sum));
                });
            }
        });
    }

    fn write_sum(&self, (pod, metric): (u64, u64), elapsed: Nanos, sum: &mut Wire) {
        let wide = self.pods * 2 * METRIC_SERIES;
        for route in metric * METRIC_SERIES..(metric + 1) * METRIC_SERIES {
            // Exactly 1,000 of `wide`'s series are gold, spread evenly over the pods.
            let is_gold = (pod * 2 * METRIC_SERIES + route) * PANEL_SERIES % wide < PANEL_SERIES;
            sum.message(1, |point| {
                point.fixed64(2, self.start);
                point.fixed64(3, self.start + elapsed);
                point.fixed64(6, elapsed / SECOND);
                point.text_attribute(7, "http.route", format!("/route/{route}"));
                point.text_attribute(7, "tier", if is_gold { "gold" } else { "free" });
            });
        }
        sum.varint(2, 2);
        sum.varint(3, 1);
    }
}

impl Generator for Pods {
    fn request(&mut self, rows_max: u64) -> Request {
        let (reports, mut request) = (rows_max / POD_SERIES, Wire::default());
        for made in self.made..self.made + reports {
            let (round, pod) = (made / self.pods, made % self.pods);
            request.message(1, |wire| {
                self.write_report(pod, round * MINUTE + (pod + 1) * MINUTE / (self.pods + 1), wire)
            });
        }
        self.made += reports;
        Request { signal: Signal::Points, rows: reports * POD_SERIES, protobuf: request.0 }
    }

    /// Every series gains one a second, so at the end each panel shows 1,000.
    fn probes(&self, repeat: usize) -> Vec<Probe> {
        let (start, end) =
            (self.start / SECOND, (self.start + self.reports * MINUTE) / SECOND - repeat as u64);
        let graph = |selector: &str| {
            let query = format!("sum(rate({selector}[5m]))");
            let question = Question::new("/prometheus/api/v1/query_range").with("query", &query);
            let question = question
                .with("start", start + (end - start) % 15)
                .with("end", end)
                .with("step", 15);
            question.probe(format!("`{query}`"), |answer| {
                let last = list(&answer["data"]["result"][0], "values")?.last();
                let value = last.and_then(|it| it[1].as_str()?.parse::<f64>().ok());
                near("the last value", &value.into(), PANEL_SERIES as f64, 0.02)
            })
        };
        let chart =
            Question::new("metrics/query").during(self.start, end * SECOND).with("step", "1m");
        let chart = chart.with("name", "wide").with("service", "service-0").with("agg", "rate");
        let chart = chart.probe("`metrics/query?name=wide&service=service-0&agg=rate`", |answer| {
            let points = list(&answer["series"][0], "points")?;
            ensure!(!points.is_empty(), "the chart is empty");
            points.iter().try_for_each(|point| near("a rate", &point[1], PANEL_SERIES as f64, 0.02))
        });
        let selectors =
            ["narrow_total", "wide_total{service_name=\"service-0\"}", "wide_total{tier=\"gold\"}"];
        selectors.into_iter().map(graph).chain([chart]).collect()
    }
}
