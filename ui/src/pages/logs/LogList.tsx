// Logs as lines that open.

import type { VNode } from "preact";
import type { Schema } from "../../api/types";
import { hash, readable, withoutColors } from "../../format/text";
import { shortTime } from "../../format/time";
import { Marked } from "../../parts/Marked";
import { amend, param, params, toggled } from "../../state/route";
import { Record, type Shown } from "./Record";
import { SEVERITIES, severityOf } from "./severity";
import "./logs.css";

type Log = Schema<"Log">;

const keys = new WeakMap<Log, string>();

/** A log has no id, so a URL names it by its time and a hash of the rest. */
export function keyOf(log: Log): string {
  const key = keys.get(log) ?? `${log.time}_${hash(JSON.stringify(log)).toString(36)}`;
  keys.set(log, key);
  return key;
}

export function isOpen(log: Log | undefined): boolean {
  return !!log && !!param("open") && params("open").includes(keyOf(log));
}

export function LogList({ label, logs, ...shown }: Shown & { label: string; logs: Log[] }): VNode {
  return (
    <ol class="logs" aria-label={label}>
      {logs.map((log, index) => (
        <LogLine key={index} log={log} {...shown} />
      ))}
    </ol>
  );
}

export function LogLine({ log, matches, filter }: Shown & { log: Log }): VNode {
  const onClick = () => {
    // Selecting a line's text is no request to open it.
    if (getSelection()?.type !== "Range") amend(toggled("open", keyOf(log)));
  };
  return (
    <li>
      <button class="line" aria-expanded={isOpen(log)} onClick={onClick}>
        <Summary log={log} matches={matches} />
      </button>
      {isOpen(log) && <Record id={keyOf(log)} {...{ log, matches, filter }} />}
    </li>
  );
}

export function Summary({ log, matches }: Pick<Shown, "matches"> & { log: Log }): VNode {
  const severity = severityOf(log);
  // A log of an event may have nothing but attributes.
  const text = readable(log.body) || readable(log.attributes);
  const fields = matches?.beyond(log, text) ?? [];
  return (
    <>
      <time dateTime={log.time}>{shortTime(log.time)}</time>
      <span class="severity" style={{ "--color": SEVERITIES.get(severity) }}>
        {log.severity_number ? severity : withoutColors(log.severity_text) || "–"}
      </span>
      <span class="service">{log.service}</span>
      <span class="body">
        <Marked text={text} match={matches?.inBody} within={400} />
      </span>
      {fields.length > 0 && (
        <span class="matched">
          {fields.map(([key, value], index) => (
            <span key={index}>
              <span class="muted">{withoutColors(key)}=</span>
              <Marked
                text={readable(value)}
                match={matches?.inField(key)}
                within={100}
                lead={12}
              />{" "}
            </span>
          ))}
        </span>
      )}
      {log.scope && (
        <span class="scope" title={`Logger: ${log.scope}`}>
          <bdi>{log.scope}</bdi>
        </span>
      )}
    </>
  );
}
