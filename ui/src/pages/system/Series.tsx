// The active series: how near their limit is, what has the most, and which are shared.

import type { VNode } from "preact";
import type { Schema } from "../../api/types";
import { count } from "../../format/quantity";
import { sentence } from "../../parts/Loaded";
import { type Column, Table } from "../../parts/Table";
import { to } from "../../state/route";

const link = (name: string) => <a href={to("metrics", { name })}>{name}</a>;

const METRICS: Column<Schema<"ActiveMetric">>[] = [
  { title: "Metric", class: "main", cell: ({ name }) => link(name) },
  { title: "Active series", class: "number", cell: ({ series }) => count(series) },
];

const LABELS: Column<Schema<"ActiveLabel">>[] = [
  { title: "Attribute", class: "main", cell: ({ key }) => key },
  { title: "Of the metric", cell: ({ metric }) => link(metric) },
  { title: "Values", class: "number", cell: ({ values }) => count(values) },
];

export function Series({ series }: { series: Schema<"SeriesStatus"> }): VNode {
  const { metrics, labels, shared } = series;
  return (
    <>
      {shared[0] && (
        <div class="notice warn">
          <p>
            <b>Several processes seem to write the same series, so their rates are wrong:</b>{" "}
            {shared.map(({ service, metric }) => `${metric} of ${service}`).join(", ")}.{" "}
            {sentence(shared[0].remedy)}
          </p>
        </div>
      )}
      {metrics.length > 0 && (
        <div class="columns">
          <section class="card">
            <Table label="Metrics with the most series" columns={METRICS} rows={metrics} />
          </section>
          {labels.length > 0 && (
            <section class="card">
              <Table label="Attributes with the most values" columns={LABELS} rows={labels} />
            </section>
          )}
        </div>
      )}
    </>
  );
}
