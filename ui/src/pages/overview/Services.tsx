import type { VNode } from "preact";
import type { Schema } from "../../api/types";
import { useQuery } from "../../api/useQuery";
import { amount, counted, duration, orDash, perSecond } from "../../format/quantity";
import { ago } from "../../format/time";
import { Empty } from "../../parts/Empty";
import { Estimate } from "../../parts/Estimate";
import { ErrorRate } from "../../parts/figures";
import { Incomplete } from "../../parts/Incomplete";
import { Loaded } from "../../parts/Loaded";
import { More } from "../../parts/More";
import { type Column, Table } from "../../parts/Table";
import { SECOND, subject } from "../../state/range";
import { choice, params, to } from "../../state/route";

type Service = Schema<"Service">;

/** The figures by which a service is judged: its requests', or all its spans' if it has none. */
function health(service: Service): { count: number; failed: number; p95: number | null } {
  return service.requests
    ? { count: service.requests, failed: service.failed_requests, p95: service.request_p95_ms }
    : { count: service.spans, failed: service.errors, p95: service.p95_ms };
}

/** The orders, each greatest first. The server's order, by name, settles ties. */
const RANKS = {
  errors: (service: Service) => health(service).failed / (health(service).count || 1),
  p95: (service: Service) => health(service).p95 ?? -1,
  rate: (service: Service) => service.requests,
  logs: (service: Service) => service.logs,
  points: (service: Service) => service.points,
  name: () => 0,
};
type Order = keyof typeof RANKS;

/** The page that has most to say of it, with its worst on top. */
function link(service: Service): string {
  const filters = { service: service.name, attr: params("attr") };
  const { failed } = health(service);
  if (service.requests) return to("endpoints", { ...filters, order: failed ? "errors" : "p95" });
  if (service.spans) return to("traces", { ...filters, status: failed ? "error" : "" });
  return to(service.logs ? "logs" : "metrics", filters);
}

export function Services(): VNode {
  const answer = useQuery("services", { ...subject(), attr: params("attr"), limit: 1000 });
  const order = choice("order", Object.keys(RANKS) as Order[]) ?? "errors";
  const by = (order: Order) => (a: Service, b: Service) => RANKS[order](b) - RANKS[order](a);
  const rows = answer.pages.flatMap((page) => page.services);
  if (order === "errors") rows.sort(by("p95"));
  rows.sort(by(order));

  const seconds = (answer.period.to - answer.period.from) / SECOND;
  const columns: Column<Service>[] = [
    {
      title: "Service",
      order: "name",
      class: "main",
      cell: (row) => (
        <>
          <a class="row" href={link(row)}>
            {row.name}
          </a>
          {!row.requests && row.spans > 0 && (
            <p class="hint">No requests, so the figures are of its {counted(row.spans, "span")}</p>
          )}
        </>
      ),
    },
    {
      title: "Requests",
      order: "rate",
      class: "number",
      cell: (row) => (
        <Estimate when={row.estimated}>{orDash(row.requests || null, amount)}</Estimate>
      ),
    },
    {
      title: "Rate",
      class: "minor number",
      cell: (row) => (
        <Estimate when={row.estimated}>
          {orDash(row.requests / seconds || null, perSecond)}
        </Estimate>
      ),
    },
    {
      title: "Failed",
      order: "errors",
      class: "number",
      cell: (row) => (
        <ErrorRate errors={health(row).failed} of={health(row).count} estimated={row.estimated} />
      ),
    },
    {
      title: "p95",
      order: "p95",
      class: "number",
      cell: (row) => orDash(health(row).p95, duration),
    },
    { title: "Logs", order: "logs", class: "minor number", cell: (row) => amount(row.logs) },
    { title: "Points", order: "points", class: "minor number", cell: (row) => amount(row.points) },
    { title: "Last seen", class: "minor number", cell: (row) => ago(row.last_seen) },
  ];
  return (
    <section class="card">
      <header>
        <h2>Services</h2>
      </header>
      {answer.data?.rest && (
        <Incomplete>
          <b>There are too many services to list them all.</b> Those beyond the busiest{" "}
          {amount(answer.data.total)} have {counted(answer.data.rest.spans, "span")},{" "}
          {counted(answer.data.rest.logs, "log")} and {counted(answer.data.rest.points, "point")}.
        </Incomplete>
      )}
      <Loaded answer={answer}>
        {() =>
          rows.length ? (
            <Table label="Services" {...{ columns, rows, order }} />
          ) : (
            <Empty what="services" filters={["attr"]} />
          )
        }
      </Loaded>
      <More answer={answer} />
    </section>
  );
}
