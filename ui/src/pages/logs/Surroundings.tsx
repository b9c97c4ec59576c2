// What one process logged before and after a line, whatever the page's filters.

import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { useQuery } from "../../api/useQuery";
import { tidied } from "../../format/condition";
import { Loaded } from "../../parts/Loaded";
import { More } from "../../parts/More";
import { HOUR, iso } from "../../state/range";
import { go, param, params } from "../../state/route";
import { Summary, keyOf } from "./LogList";

export function Surroundings(): VNode | null {
  const key = param("around");
  return key ? <Dialog key={key} line={key} /> : null;
}

function Dialog({ line }: { line: string }): VNode {
  const [time = ""] = line.split("_");
  const source = { service: param("around_service"), attr: params("around_attr"), limit: 25 };
  const [from, to] = [-HOUR, HOUR].map((shift) => iso(Date.parse(time) + shift));
  const before = useQuery("logs", { ...source, from, to: time }, { hold: true });
  const after = useQuery(
    "logs",
    { ...source, from: time, to, direction: "forward" },
    { hold: true },
  );
  const logsOf = (answer: typeof before) => answer.pages.flatMap((page) => page.logs);
  const logs = [...logsOf(before).reverse(), ...logsOf(after)];

  const dialog = useRef<HTMLDialogElement>(null);
  const isFound = logs.some((log) => keyOf(log) === line);
  const isLoaded = !!before.data && isFound;
  // More than a page of logs may share its time.
  const further = !isFound && !after.error && logs.at(-1)?.time === time ? after.more : undefined;
  useEffect(() => further?.(), [further]);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  useLayoutEffect(() => {
    dialog.current?.querySelector("[aria-current=true]")?.scrollIntoView({ block: "center" });
  }, [isLoaded]);

  return (
    <dialog
      ref={dialog}
      class="card"
      aria-label="Surrounding lines"
      onClose={() => go({ around: "", around_service: "", around_attr: "" })}
    >
      <header>
        <h2>
          Surrounding lines{" "}
          <small>{[source.service, ...source.attr.map(tidied)].join(", ")}, within an hour</small>
        </h2>
        <button onClick={() => dialog.current?.close()}>Close</button>
      </header>
      <div class="scrolls">
        <More answer={before} label="Earlier" />
        <Loaded answer={before.data ? after : before}>
          {() => (
            <ol class="logs">
              {logs.map((log, index) => (
                <li
                  key={index - logsOf(before).length}
                  class="line"
                  aria-current={keyOf(log) === line}
                >
                  <Summary log={log} />
                </li>
              ))}
            </ol>
          )}
        </Loaded>
        <More answer={after} label="Later" />
      </div>
    </dialog>
  );
}
