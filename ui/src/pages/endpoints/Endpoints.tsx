import type { VNode } from "preact";
import type { Schema } from "../../api/types";
import { useQuery } from "../../api/useQuery";
import { GREY, colorAt } from "../../format/colors";
import { amount, counted, duration } from "../../format/quantity";
import { Chart } from "../../parts/chart/Chart";
import { Empty } from "../../parts/Empty";
import { Estimate, EstimateNote } from "../../parts/Estimate";
import { ErrorRate } from "../../parts/figures";
import { AttributeFilter, Chips } from "../../parts/filters/attributes";
import { Search, Select, ServiceSelect } from "../../parts/filters/fields";
import { Incomplete } from "../../parts/Incomplete";
import { Loaded } from "../../parts/Loaded";
import { Marked } from "../../parts/Marked";
import { More } from "../../parts/More";
import { type Column, Table } from "../../parts/Table";
import { subject } from "../../state/range";
import { choice, param, params, to } from "../../state/route";
import { UNMATCHED, UNMATCHED_NOTE } from "./unmatched";

type Row = Schema<"Endpoint">;

const ORDERS = ["count", "errors", "mean", "p50", "p95", "p99", "total", "name"] as const;
const TITLES = {
  p95: "p95 latency",
  p50: "p50 latency",
  p99: "p99 latency",
  count: "Requests",
  errors: "Errors",
};

const time = (title: string, order: "mean" | "p50" | "p95" | "p99" | "total"): Column<Row> => ({
  title,
  order,
  class: order === "p95" ? "number" : "minor number",
  cell: (row) => (
    <Estimate when={row.estimated && order === "total"}>{duration(row[`${order}_ms`])}</Estimate>
  ),
});

const COLUMNS: Column<Row>[] = [
  {
    title: "Endpoint",
    order: "name",
    class: "main",
    cell: ({ service, name }) => (
      <>
        <a class="row" href={to("endpoints/one", { service, name, attr: params("attr") })}>
          <Marked text={name || "(no name)"} match={param("q")} />
        </a>{" "}
        <small>{service}</small>
        {name === UNMATCHED && <p class="hint">{UNMATCHED_NOTE}</p>}
      </>
    ),
  },
  {
    title: "Requests",
    order: "count",
    class: "number",
    cell: (row) => <Estimate when={row.estimated}>{amount(row.count)}</Estimate>,
  },
  {
    title: "Errors",
    order: "errors",
    class: "number",
    cell: (row) => (
      <span class={row.errors ? "bad" : "muted"}>
        <Estimate when={row.estimated}>{amount(row.errors)}</Estimate>
      </span>
    ),
  },
  {
    title: "Error rate",
    class: "minor number",
    cell: (row) => <ErrorRate errors={row.errors} of={row.count} estimated={row.estimated} />,
  },
  time("Mean", "mean"),
  time("p50", "p50"),
  time("p95", "p95"),
  time("p99", "p99"),
  time("Total time", "total"),
];

const lines = ({ series }: Schema<"EndpointChart">) =>
  series.map(({ service, name, points }, index) => ({
    label:
      series.some((other) => other.service && other.service !== service) && service
        ? `${name} · ${service}`
        : name,
    color: service ? colorAt(index) : GREY,
    points,
  }));

export function Endpoints(): VNode {
  const filters = { ...subject(), attr: params("attr"), q: param("q") };
  const order = choice("order", ORDERS) ?? "total";
  const metric = choice("metric", Object.keys(TITLES) as (keyof typeof TITLES)[]) ?? "p95";
  const isLatency = metric.startsWith("p");
  const list = useQuery("endpoints", { ...filters, order, limit: 100 });
  const chart = useQuery("endpoints/chart", { ...filters, metric });
  const rows = list.pages.flatMap((page) => page.endpoints);
  return (
    <div class="page">
      <h1 class="unseen">Endpoints</h1>
      <div class="filters">
        <ServiceSelect />
        <Search label="Search endpoints" />
        <AttributeFilter signal="traces" />
      </div>
      <Chips of={{ attr: "" }} />
      {list.data?.total !== 0 && !list.error && (
        <Chart
          title={`${TITLES[metric]} of the top endpoints`}
          controls={<Select name="metric" label="Chart" options={Object.entries(TITLES)} />}
          answer={chart}
          lines={lines}
          kind={isLatency ? "levels" : "counts"}
          format={isLatency ? duration : amount}
        />
      )}
      {chart.data?.cut && (
        <Incomplete>The chart leaves out endpoints whose names are too long.</Incomplete>
      )}
      <EstimateNote when={rows.some((row) => row.estimated)} />
      <section class="card">
        {list.data?.rest && (
          <Incomplete>
            <b>There are too many endpoints to list them all.</b> Those beyond the top{" "}
            {amount(list.data.total)} have {counted(list.data.rest.count, "request")} and{" "}
            {counted(list.data.rest.errors, "error")}. A search finds any of them.
          </Incomplete>
        )}
        <Loaded answer={list}>
          {() =>
            rows.length ? (
              <Table label="Endpoints" columns={COLUMNS} rows={rows} order={order} />
            ) : (
              <Empty what="endpoints" filters={["q", "attr"]}>
                Endpoints are made of the requests that a service serves, not of the calls that it
                makes; <a href={to("traces")}>Traces</a> finds the rest.
              </Empty>
            )
          }
        </Loaded>
        <More answer={list} endless />
      </section>
    </div>
  );
}
