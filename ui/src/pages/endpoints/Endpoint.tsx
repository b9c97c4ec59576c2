// One endpoint, with the traces in which it failed or was slow.

import type { VNode } from "preact";
import { useCallback } from "preact/hooks";
import type { Params, Schema } from "../../api/types";
import { useQuery } from "../../api/useQuery";
import { RED, VIOLET } from "../../format/colors";
import { excludes } from "../../format/condition";
import { amount, count, duration } from "../../format/quantity";
import { Chart } from "../../parts/chart/Chart";
import { Empty } from "../../parts/Empty";
import { Estimate, EstimateNote } from "../../parts/Estimate";
import { ErrorRate, Tiles } from "../../parts/figures";
import { Chips } from "../../parts/filters/attributes";
import { Loaded } from "../../parts/Loaded";
import { More } from "../../parts/More";
import { subject } from "../../state/range";
import { param, params, to } from "../../state/route";
import { TraceTable } from "../traces/TraceTable";
import { UNMATCHED, UNMATCHED_NOTE } from "./unmatched";

/** A percentile may be 1% over the span that it stands for, which must still count as slow. */
const PERCENTILE_ERROR = 0.011;

export function Endpoint(): VNode {
  const name = param("name") ?? "";
  const answer = useQuery("endpoints", {
    ...subject(),
    attr: params("attr"),
    q: name,
    limit: 10_000,
  });
  const endpoint = answer.data?.endpoints.find((one) => one.name === name);
  return (
    <div class="page">
      <header class="heading">
        <a href={to("endpoints", { attr: params("attr") })}>{param("service") ?? "Endpoints"}</a>
        <h1>{name || "(no name)"}</h1>
      </header>
      {name === UNMATCHED && <p class="hint">{UNMATCHED_NOTE}. Open a trace to see its path.</p>}
      <Chips of={{ attr: "" }} />
      <Loaded answer={answer}>
        {() =>
          endpoint ? <Found endpoint={endpoint} /> : <Empty what="requests" filters={["attr"]} />
        }
      </Loaded>
    </div>
  );
}

function Found({ endpoint }: { endpoint: Schema<"Endpoint"> }): VNode {
  const { service, name, errors, p95_ms, estimated } = endpoint;
  const slow = `${Math.floor(p95_ms * (1 - PERCENTILE_ERROR) * 1000)}us`;
  return (
    <div class="page">
      <Tiles
        of={{
          Requests: <Estimate when={estimated}>{count(endpoint.count)}</Estimate>,
          Failed: <ErrorRate errors={errors} of={endpoint.count} estimated={estimated} />,
          p50: duration(endpoint.p50_ms),
          p95: duration(p95_ms),
          p99: duration(endpoint.p99_ms),
        }}
      />
      <EstimateNote when={estimated} />
      <div class="columns">
        <Trend title="Errors" metric="errors" {...{ service, name }} />
        <Trend title="p95 latency" metric="p95" {...{ service, name }} />
      </div>
      {params("attr").some(excludes) && (
        <p class="hint">
          In these lists, <code>!=</code> leaves out a whole trace if any of its spans has that
          value.
        </p>
      )}
      <div class="columns">
        <Sample
          title="Failed traces"
          {...{ service, name }}
          condition={errors ? { status: "error" } : undefined}
        />
        <Sample
          title="Slow traces"
          note="the slowest 5%"
          {...{ service, name }}
          condition={{ min_duration: slow }}
        />
      </div>
    </div>
  );
}

interface Named {
  title: string;
  service: string;
  name: string;
}

function Trend({ title, service, name, metric }: Named & { metric: "errors" | "p95" }): VNode {
  const asked = { ...subject(), service, attr: params("attr"), q: name, metric, top: 100 };
  const lines = useCallback(
    ({ series }: Schema<"EndpointChart">) =>
      series
        .filter((one) => one.name === name)
        .map(({ points }) =>
          metric === "p95"
            ? { label: "", color: VIOLET, points }
            : { label: "", color: RED, points: points.filter(([, errors]) => errors) },
        ),
    [name, metric],
  );
  const style =
    metric === "p95"
      ? ({ kind: "levels", format: duration } as const)
      : ({ kind: "counts", format: amount } as const);
  return (
    <Chart
      title={title}
      answer={useQuery("endpoints/chart", asked)}
      lines={lines}
      height="low"
      {...style}
    />
  );
}

interface SampleProps extends Named {
  note?: string;
  /** Undefined where it is known that none would match. */
  condition: Pick<Params<"traces">, "status" | "min_duration"> | undefined;
}

function Sample({ title, note, service, name, condition }: SampleProps): VNode {
  const filters = { service, endpoint: name, attr: params("attr"), ...condition };
  const answer = useQuery("traces", condition && { ...subject(), ...filters, limit: 10 });
  const rows = answer.pages.flatMap((page) => page.traces);
  const none = <p class="blank">None in this range</p>;
  return (
    <section class="card">
      <header>
        <h2>
          {title} <small>{note}</small>
        </h2>
        {condition && <a href={to("traces", filters)}>Refine the search</a>}
      </header>
      {condition ? (
        <Loaded answer={answer}>
          {() =>
            rows.length ? (
              <TraceTable label={title} rows={rows} show={name} />
            ) : (
              !answer.more && none
            )
          }
        </Loaded>
      ) : (
        none
      )}
      <More answer={answer} />
    </section>
  );
}
