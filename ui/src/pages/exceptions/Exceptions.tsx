import type { VNode } from "preact";
import type { Schema } from "../../api/types";
import { useQuery } from "../../api/useQuery";
import { literal } from "../../format/marks";
import { amount, counted } from "../../format/quantity";
import { withoutColors } from "../../format/text";
import { ago } from "../../format/time";
import { Sparkline } from "../../parts/chart/Sparkline";
import { Empty } from "../../parts/Empty";
import { AttributeFilter, Chips } from "../../parts/filters/attributes";
import { Search, ServiceSelect } from "../../parts/filters/fields";
import { Incomplete } from "../../parts/Incomplete";
import { Loaded } from "../../parts/Loaded";
import { Marked } from "../../parts/Marked";
import { More } from "../../parts/More";
import { subject } from "../../state/range";
import { amend, param, params, toggled } from "../../state/route";
import { Details, type GroupProps } from "./Details";
import "./exceptions.css";

export function Exceptions(): VNode {
  const answer = useQuery("exceptions", { ...subject(), attr: params("attr"), q: param("q") });
  const groups = answer.pages.flatMap((page) => page.exceptions);
  return (
    <div class="page">
      <h1 class="unseen">Exceptions</h1>
      <div class="filters">
        <ServiceSelect />
        <Search label="Search types and messages" />
        <AttributeFilter signal="traces" />
      </div>
      <Chips of={{ attr: "" }} />
      <section class="card">
        {answer.data?.rest && (
          <Incomplete>
            <b>There are too many groups to list them all.</b> Those beyond the top{" "}
            {amount(answer.data.total)} have {counted(answer.data.rest.count, "exception")}. A
            search finds any of them.
          </Incomplete>
        )}
        <Loaded answer={answer}>
          {() =>
            groups.length ? (
              <ol class="exceptions" aria-label="Exceptions">
                {groups.map((group) => (
                  <Group key={group.service + group.fingerprint} {...{ group, answer }} />
                ))}
              </ol>
            ) : (
              <Empty what="exceptions" filters={["q", "attr"]}>
                They come from span events and logs with <code>exception.type</code> or{" "}
                <code>exception.message</code>.
              </Empty>
            )
          }
        </Loaded>
        <More answer={answer} endless />
      </section>
    </div>
  );
}

/** The message for a group's row: the newest, unless only another one matches the search. */
function messageOf({ message, messages }: Schema<"ExceptionGroup">, q: string | undefined): string {
  const all = [message, ...(messages ?? []).map((one) => one.message)];
  const find = literal(q);
  return all.find((one) => find(withoutColors(one)).length) ?? message;
}

function Group({ group, answer }: GroupProps): VNode {
  const { fingerprint, service, type, count, last_seen, points } = group;
  const isOpen = params("open").includes(fingerprint);
  return (
    <li>
      <button
        class="group"
        aria-expanded={isOpen}
        onClick={() => amend(toggled("open", fingerprint))}
      >
        <span class="what">
          <b>
            <Marked text={type || "Exception"} match={param("q")} within={200} />
          </b>{" "}
          <small>{service}</small>
          <span>
            <Marked text={messageOf(group, param("q"))} match={param("q")} within={400} />
          </span>
        </span>
        <Sparkline points={points} period={answer.period} step={answer.data?.step_ms ?? 1} />
        <span class="number">
          <b>{amount(count)}</b>
          <small>{ago(last_seen)}</small>
        </span>
      </button>
      {isOpen && <Details {...{ group, answer }} />}
    </li>
  );
}
