// An opened group of exceptions.

import type { VNode } from "preact";
import { useCallback } from "preact/hooks";
import type { Schema } from "../../api/types";
import { type Answer, useQuery } from "../../api/useQuery";
import { RED } from "../../format/colors";
import { amount, count } from "../../format/quantity";
import { withoutColors } from "../../format/text";
import { dateTime } from "../../format/time";
import { Chart } from "../../parts/chart/Chart";
import { Copy } from "../../parts/Copy";
import { Loaded } from "../../parts/Loaded";
import { Marked } from "../../parts/Marked";
import { range } from "../../state/range";
import { param, params, to } from "../../state/route";

export interface GroupProps {
  group: Schema<"ExceptionGroup">;
  answer: Answer<Schema<"Exceptions">>;
}

export function Details({ group, answer }: GroupProps): VNode {
  const { service, type, trace_id, first_seen, last_seen, points } = group;
  const [message, stack] = [withoutColors(group.message), withoutColors(group.stacktrace)];
  const lines = useCallback(() => [{ label: "", color: RED, points }], [points]);
  const show = withoutColors(type);
  return (
    <div class="page opened">
      <p class="facts">
        {trace_id ? (
          <a class="button primary" href={to(`traces/${trace_id}`, { service, show })}>
            Open an example trace
          </a>
        ) : (
          <span>None of these was in a trace</span>
        )}
        {stack && <Copy text={stack} label="Copy the stack" />}
        <span>
          From {dateTime(first_seen)} to {dateTime(last_seen)}
        </span>
      </p>
      <Messages group={group} />
      <section>
        <h4>The newest</h4>
        <pre tabIndex={0}>
          {stack.includes(message) ? stack : `${message}\n\n${stack || "No stack trace was sent."}`}
        </pre>
      </section>
      <Chart
        title="Trend"
        answer={answer}
        lines={lines}
        kind="counts"
        format={amount}
        height="low"
      />
    </div>
  );
}

function Messages({ group: { service, fingerprint } }: Pick<GroupProps, "group">): VNode {
  const filters = { service, fingerprint, attr: params("attr"), q: param("q") };
  const answer = useQuery("exceptions", { ...range(), ...filters });
  return (
    <section>
      <h4>Commonest messages among its latest records</h4>
      <Loaded answer={answer}>
        {({ exceptions }) => (
          <ol class="messages" aria-label="Commonest messages">
            {exceptions[0]?.messages?.map(({ message, count: times }) => (
              <li key={message}>
                <span class="number muted">{count(times)} ×</span>{" "}
                <span>
                  <Marked text={message || "(no message)"} match={filters.q} within={1000} />
                </span>
              </li>
            ))}
          </ol>
        )}
      </Loaded>
    </section>
  );
}
