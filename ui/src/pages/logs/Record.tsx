// An opened log.

import type { VNode } from "preact";
import type { Schema } from "../../api/types";
import { SCOPE_KEY, spell } from "../../format/condition";
import { readable, textOf } from "../../format/text";
import { exactTime } from "../../format/time";
import { Attributes } from "../../parts/Attributes";
import { Copy } from "../../parts/Copy";
import { Marked } from "../../parts/Marked";
import { fixed } from "../../state/range";
import { go, to } from "../../state/route";
import { membersOf } from "./members";
import type { Matches } from "./search/matches";
import { severityOf } from "./severity";

/** The resource attributes that tell one process's logs from its siblings', the best first. */
const INSTANCE_KEYS = ["service.instance.id", "k8s.pod.name", "container.id", "host.name"];

export interface Shown {
  matches?: Matches | undefined;
  /** The link that applies a condition on an attribute. */
  filter: (condition: string) => string;
}

interface Props extends Shown {
  log: Schema<"Log">;
  /** The name by which a URL knows the log. */
  id: string;
}

export function Record({ log, id, matches, filter }: Props): VNode {
  const { time, service, scope, body, trace_id, span_id, attributes, resource } = log;
  const key = INSTANCE_KEYS.find((key) => key in resource);
  const around = {
    around: id,
    around_service: service,
    around_attr: key && spell({ key, operator: "=", value: textOf(resource[key]) }),
  };
  const instant = fixed({ from: Date.parse(time), to: Date.parse(time) + 1 });
  const facts = Object.entries({
    Time: exactTime(time) + time.slice(23, 29),
    Service: service,
    Severity: `${log.severity_text || severityOf(log)} (${log.severity_number})`,
    "Trace id": trace_id,
    "Span id": span_id,
  });
  const own = { filter, match: matches?.inField };
  return (
    <div class="record">
      <pre>
        <Marked text={readable(body, 2)} match={matches?.inBody} />
      </pre>
      <p class="filters">
        {trace_id && (
          <a class="button" href={to(`traces/${trace_id}`, { span: span_id ?? "" })}>
            Open the trace
          </a>
        )}
        <button onClick={() => go(around)}>Surrounding lines</button>
        <a class="button" href={to("logs", { ...instant, service, open: id })}>
          Link to this log
        </a>
        <Copy text={JSON.stringify(log, null, 2)} label="Copy as JSON" />
      </p>
      <Attributes pairs={facts.filter(([, value]) => value)} />
      <Attributes title="Logger" pairs={scope ? [[SCOPE_KEY, scope]] : []} filter={filter} />
      <Attributes title="Fields of the body" pairs={membersOf(body)} {...own} />
      <Attributes title="Attributes" pairs={Object.entries(attributes)} {...own} />
      <Attributes title="Resource" pairs={Object.entries(resource)} filter={filter} />
    </div>
  );
}
