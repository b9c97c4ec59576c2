import type { VNode } from "preact";
import type { Schema } from "../../api/types";
import type { Answer } from "../../api/useQuery";
import { duration } from "../../format/quantity";
import { readable } from "../../format/text";
import { Attributes } from "../../parts/Attributes";
import { type Changes, amend, here, to } from "../../state/route";
import { LogList } from "../logs/LogList";
import { type Span, millisecondsSince, pairs } from "./spans";
import type { Row } from "./tree";

const KINDS = ["", "internal", "server", "client", "producer", "consumer"];

interface Props {
  row: Row;
  origin: bigint;
  logs: Answer<Schema<"Logs">>;
  range: Changes;
}

export function SpanDetails(props: Props): VNode {
  const { span, key } = props.row;
  return (
    <aside class="card details" aria-label="Span">
      <header>
        <h2>{span?.name ?? "Missing span"}</h2>
        <button onClick={() => amend({ span: "" })}>Close</button>
      </header>
      {span ? (
        <Stored {...props} span={span} />
      ) : (
        <p>
          The spans under it name <code>{key}</code> as their parent, but it is not stored. It may
          still be running, or its service does not send here. Refresh to look again.
        </p>
      )}
    </aside>
  );
}

function Stored({ span, origin, logs, range }: Props & { span: Span }): VNode {
  const { kind = 0, status, attributes, events = [], links = [], traceState } = span.sent;
  const { droppedAttributesCount, droppedEventsCount, droppedLinksCount } = span.sent;
  const facts = Object.entries({
    Service: span.service,
    Duration: duration(span.duration),
    Start: `+${duration(span.start)}`,
    Kind: KINDS[kind],
    "Span id": span.id,
    Scope: [span.scope?.name, span.scope?.version].join(" ").trim(),
    "Trace state": traceState,
    "Dropped attributes": droppedAttributesCount,
    "Dropped events": droppedEventsCount,
    "Dropped links": droppedLinksCount,
  });
  const filter = (page: string) => (attr: string) => to(page, { ...range, service: "", attr });
  const ofTraces = { filter: filter("traces"), excluding: "Traces with no span of this value" };
  const own = logs.pages.flatMap((page) => page.logs).filter((log) => log.span_id === span.id);
  return (
    <>
      {span.failed && (
        <div class="notice bad">
          <p>
            <b>Failed.</b> {readable(status?.message)}
          </p>
        </div>
      )}
      <Attributes pairs={facts.filter(([, value]) => value)} />
      <Attributes title="Attributes" pairs={pairs(attributes)} {...ofTraces} />
      {events.length > 0 && <h4>Events</h4>}
      {events.map(({ name, timeUnixNano, attributes }, index) => (
        <details key={index} open={name === "exception" || events.length < 4}>
          <summary>
            {name} <small>at {duration(millisecondsSince(origin, timeUnixNano))}</small>
          </summary>
          <Attributes pairs={pairs(attributes)} />
        </details>
      ))}
      {links.length > 0 && <h4>Links</h4>}
      {links.map(({ traceId = "", spanId, attributes }, index) => (
        <div key={index}>
          <a href={to(`traces/${traceId}`, { span: spanId })}>
            <code>{traceId}</code>
          </a>
          <Attributes pairs={pairs(attributes)} />
        </div>
      ))}
      {own.length > 0 && <h4>Logs</h4>}
      <LogList label="Logs of the span" logs={own} filter={filter("logs")} />
      {logs.more && (
        <a href={here({ tab: "logs" })}>The trace has more logs than were looked through</a>
      )}
      <Attributes title="Resource" pairs={pairs(span.resource?.attributes)} {...ofTraces} />
    </>
  );
}
