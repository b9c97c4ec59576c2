import type { VNode } from "preact";
import { useCallback, useEffect, useMemo } from "preact/hooks";
import type { Schema } from "../../api/types";
import { useQuery } from "../../api/useQuery";
import { colorAt } from "../../format/colors";
import { count } from "../../format/quantity";
import { withoutColors } from "../../format/text";
import { Chart } from "../../parts/chart/Chart";
import type { Points } from "../../parts/chart/data";
import { Empty } from "../../parts/Empty";
import { AttributeFilter, Chips, GroupBy } from "../../parts/filters/attributes";
import { Select } from "../../parts/filters/fields";
import { Loaded, sentence } from "../../parts/Loaded";
import { HOUR, period, subject } from "../../state/range";
import { amend, choice, param, params, to } from "../../state/route";
import { type Agg, aggregationsOf, formatFor } from "./aggregations";

type Metric = Schema<"Metric">;

const LINES_MAX = 30;
const STEPS = ["10s", "1m", "5m", "1h", "1d"].map((step) => [step, `Step: ${step}`] as const);

export function kindOf({ type, counter, unit }: Metric): string {
  const kind = type === "sum" ? (counter ? "counter" : "up-down counter") : type.replace("_", " ");
  return unit && unit !== "1" ? `${kind}, ${unit}` : kind;
}

const peak = (points: Points) =>
  points.reduce((most, [, value]) => Math.max(most, Math.abs(value ?? 0)), 0);

/** One name in another unit is another metric. */
const inUnit = (chart: Schema<"MetricChart"> | undefined, unit: string) =>
  chart?.series.filter((one) => one.unit === unit) ?? [];

function linesOf(series: Schema<"MetricSeries">[]) {
  const highest =
    series.length > LINES_MAX ? series.toSorted((a, b) => peak(b.points) - peak(a.points)) : series;
  return highest.slice(0, LINES_MAX).map(({ name, labels, points }, index) => ({
    label:
      Object.values(labels)
        .map((value) => withoutColors(value) || "(none)")
        .join(" · ") || name,
    color: colorAt(index),
    points,
  }));
}

export function MetricChart({ name }: { name: string }): VNode {
  const answer = useQuery("metrics", { ...subject(), q: name, limit: 10_000 });
  const named = answer.data?.metrics.filter((one) => one.name === name) ?? [];
  const metric = named.find((one) => kindOf(one) === param("kind")) ?? named[0];
  const mixed = named.filter((one) => one.unit === metric?.unit);
  return (
    <div class="page">
      <header class="heading">
        <a href={to("metrics", { q: param("q") })}>Metrics</a>
        <h1>{name}</h1>
      </header>
      {mixed.length > 1 && (
        <div class="notice warn">
          <p>
            <b>Senders disagree on this metric:</b> {mixed.map(kindOf).join("; ")}. The chart mixes
            them, unless a service or a filter picks one.
          </p>
        </div>
      )}
      <Loaded answer={answer}>
        {() => (metric ? <Found metric={metric} /> : <Empty what="points of this metric" />)}
      </Loaded>
    </div>
  );
}

function Found({ metric }: { metric: Metric }): VNode {
  const titles = aggregationsOf(metric);
  const aggs = Object.keys(titles) as Agg[];
  const agg = choice("agg", aggs) ?? aggs[0] ?? "avg";
  // The chart opens grouped, and the reader may then remove the grouping.
  useEffect(() => {
    if (metric.default_by && !param("by") && !param("agg")) amend({ by: metric.default_by });
  }, [metric.default_by]);
  // SDKs report once a minute, so in a shorter step most buckets would have nothing to add up.
  const needsEveryReport = ["increase", "sum"].includes(agg);
  const isShort = period().to - period().from < HOUR;
  const step = param("step") ?? (needsEveryReport && isShort ? "1m" : undefined);
  const asked = {
    ...subject(),
    name: [metric.name],
    agg,
    by: params("by"),
    attr: params("attr"),
    step,
  };
  const answer = useQuery("metrics/query", asked);
  const format = useMemo(() => formatFor(metric, agg), [metric, agg]);
  const { unit } = metric;
  const lines = useCallback((chart: Schema<"MetricChart">) => linesOf(inUnit(chart, unit)), [unit]);
  const found = inUnit(answer.data, unit).length;
  return (
    <div class="page">
      <p class="facts">
        {metric.description && <span>{metric.description}</span>}
        <b>{kindOf(metric)}</b>
        <span>{count(metric.series)} series</span>
      </p>
      <div class="filters">
        <Select name="agg" label="Aggregation" value={agg} options={Object.entries(titles)} />
        <Select name="step" label="Step" options={[["", "Step: auto"], ...STEPS]} />
        <GroupBy metric={metric.name} />
        <AttributeFilter metric={metric.name} />
      </div>
      <Chips of={{ by: "by ", attr: "" }} />
      {answer.data?.warnings.map((warning) => (
        <div key={warning} class="notice warn" role="status">
          <p>{sentence(warning)}</p>
        </div>
      ))}
      <Chart
        title={titles[agg] ?? agg}
        answer={answer}
        lines={lines}
        kind="samples"
        perBucket={needsEveryReport}
        format={format}
        height="tall"
      />
      {found > LINES_MAX && (
        <p class="muted">
          These are the {LINES_MAX} highest of {count(found)} lines. Add a filter to see others.
        </p>
      )}
    </div>
  );
}
