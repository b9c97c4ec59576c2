import type { ComponentChildren, VNode } from "preact";
import type { Schema } from "../../api/types";
import { figuresOf, headingOf, otherLabels } from "../../format/alerts";
import { dateTime } from "../../format/time";
import { MINUTE, iso } from "../../state/range";
import { to } from "../../state/route";

/** How much of the time before the trouble a link shows. */
const LEAD = 15 * MINUTE;

function stateOf({ fired_at, ended_at, withdrawn }: Schema<"Alert">): string {
  if (ended_at) return withdrawn ? "withdrawn" : "ended";
  return fired_at ? "firing" : "pending";
}

function linkOf({ page, since, ended_at }: Schema<"Alert">): string {
  const [path = "", query] = page.split("?");
  const range = {
    from: iso(Date.parse(since) - LEAD),
    to: ended_at ? iso(Date.parse(ended_at)) : "",
  };
  return to(path, { ...Object.fromEntries(new URLSearchParams(query)), ...range });
}

interface Props {
  alert: Schema<"Alert">;
  /** Leaves out the link, for an alert that never was. */
  isPreview?: boolean;
  children?: ComponentChildren;
}

export function AlertEntry({ alert, isPreview, children }: Props): VNode {
  const { annotations, since, fired_at, ended_at } = alert;
  const facts = [
    `since ${dateTime(since)}`,
    isPreview && fired_at && `fired ${dateTime(fired_at)}`,
    ended_at && `until ${dateTime(ended_at)}`,
    figuresOf(alert),
    otherLabels(alert),
  ];
  return (
    <li>
      <div>
        <p>
          <span class={`state ${stateOf(alert)}`}>{stateOf(alert)}</span>
          <b>{isPreview ? headingOf(alert) : <a href={linkOf(alert)}>{headingOf(alert)}</a>}</b>
        </p>
        <p>{[annotations.summary, annotations.description].filter(Boolean).join(" — ")}</p>
        <small>{facts.filter(Boolean).join(" · ")}</small>
      </div>
      {children}
    </li>
  );
}
