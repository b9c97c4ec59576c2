import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Schema } from "../../api/types";
import { useQuery } from "../../api/useQuery";
import { AMBER, BLUE, GREY, RED, VIOLET } from "../../format/colors";
import { amount, duration, orDash, perSecond, percent } from "../../format/quantity";
import { Chart } from "../../parts/chart/Chart";
import { Estimate, EstimateNote } from "../../parts/Estimate";
import { ErrorRate, Tiles } from "../../parts/figures";
import { AttributeFilter, Chips } from "../../parts/filters/attributes";
import { Loaded } from "../../parts/Loaded";
import { MINUTE, SECOND, now, subject } from "../../state/range";
import { params, to } from "../../state/route";
import { Services } from "./Services";
import { Setup } from "./Setup";

export function Overview(): VNode {
  const [isWaiting, setWaiting] = useState(false);
  const status = useQuery("status", {}, { poll: isWaiting ? 2 * SECOND : undefined });
  const isEmpty = !!status.data && Object.values(status.data.rows).every((rows) => rows === 0);
  if (isEmpty !== isWaiting) setWaiting(isEmpty);
  return (
    <Loaded answer={status}>
      {({ refusals }) =>
        isEmpty ? <Setup refusals={refusals} /> : <Traffic refusals={refusals} />
      }
    </Loaded>
  );
}

const requests = ({ series }: Schema<"Overview">) => [
  { label: "", color: BLUE, points: series.request_rate },
];
const errors = ({ series }: Schema<"Overview">) => [
  { label: "", color: RED, points: series.error_rate },
];
const latency = ({ series }: Schema<"Overview">) => [
  { label: "p50", color: GREY, points: series.p50_ms },
  { label: "p95", color: VIOLET, points: series.p95_ms },
  { label: "p99", color: AMBER, points: series.p99_ms },
];

function Traffic({ refusals }: { refusals: Schema<"Refusal">[] }): VNode {
  const attr = params("attr");
  const answer = useQuery("overview", { ...subject(), attr });
  const { totals, estimated } = answer.data ?? {};
  const refused = refusals.find(({ time }) => now() - Date.parse(time) < 15 * MINUTE);
  return (
    <div class="page">
      <h1 class="unseen">Overview</h1>
      {refused && (
        <div class="notice warn">
          <p>
            <b>Some telemetry was refused lately.</b> <a href={to("system")}>See why</a>
          </p>
        </div>
      )}
      <div class="filters">
        <AttributeFilter signal="traces" />
        <p class="hint">
          To leave out health checks, for example: <code>http.route!=/healthz</code>
        </p>
      </div>
      <Chips of={{ service: "service: ", attr: "" }} />
      <Tiles
        of={{
          Requests: <Estimate when={estimated}>{orDash(totals?.requests, amount)}</Estimate>,
          "Mean rate": (
            <Estimate when={estimated}>{orDash(totals?.request_rate, perSecond)}</Estimate>
          ),
          Failed: (
            <ErrorRate
              errors={totals?.errors ?? 0}
              of={totals?.requests ?? 0}
              estimated={estimated}
            />
          ),
          "p95 latency": orDash(totals?.p95_ms, duration),
          Exceptions: <a href={to("exceptions", { attr })}>{orDash(totals?.exceptions, amount)}</a>,
          Logs: <a href={to("logs", { attr })}>{orDash(totals?.logs, amount)}</a>,
        }}
      />
      <EstimateNote when={estimated} />
      {totals?.requests !== 0 && (
        <div class="columns last-on-phone">
          <Chart
            title="Request rate"
            answer={answer}
            lines={requests}
            kind="rates"
            perBucket
            format={perSecond}
          />
          <Chart title="Error rate" answer={answer} lines={errors} kind="levels" format={percent} />
          <Chart title="Latency" answer={answer} lines={latency} kind="levels" format={duration} />
        </div>
      )}
      <Services />
    </div>
  );
}
