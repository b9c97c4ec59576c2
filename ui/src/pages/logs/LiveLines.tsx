// The logs that arrive while one watches, above those that were there.

import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { Params } from "../../api/types";
import { useTail } from "../../api/useTail";
import { counted } from "../../format/quantity";
import { sentence } from "../../parts/Loaded";
import { amend } from "../../state/route";
import { LogLine, isOpen } from "./LogList";
import type { Shown } from "./Record";

interface Props extends Shown {
  filters: Params<"logs/tail">;
  cursor: string;
  /** One of the earlier logs is open. */
  isReading: boolean;
}

/** Nothing moves while the reader has scrolled down the list, tabbed into it or opened a record. */
export function LiveLines({ filters, cursor, isReading, ...how }: Props): VNode {
  const tail = useTail(filters, cursor);
  const top = useRef<HTMLParagraphElement>(null);
  const [isPast, setPast] = useState(false);
  const [isFocused, setFocused] = useState(false);
  useEffect(() => {
    const look = () => {
      setPast((top.current?.getBoundingClientRect().top ?? 0) < 0);
      setFocused(!!document.querySelector(".logs :focus-visible"));
    };
    const stop = new AbortController();
    for (const name of ["scroll", "focusin", "focusout"])
      addEventListener(name, look, { signal: stop.signal });
    return () => stop.abort();
  }, []);

  const shown = useRef(tail);
  const isPaused =
    isPast || isFocused || isReading || shown.current.lines.some(({ log }) => isOpen(log));
  if (!isPaused) shown.current = tail;
  const waiting = tail.received - shown.current.received;
  const resume = () => {
    amend({ open: "" });
    if (isPast) scrollTo(0, 0);
  };
  return (
    <>
      <p ref={top} class={`live ${tail.error ? "bad" : "muted"}`} role="status">
        {tail.error
          ? `Reconnecting. ${sentence(tail.error.message)}`
          : isPaused
            ? "Paused while you read"
            : "Waiting for new logs"}
      </p>
      {waiting > 0 && (
        <button class="primary waiting" onClick={resume}>
          Show {counted(waiting, "new log")}
        </button>
      )}
      <ol class="logs" aria-label="New logs">
        {shown.current.lines.map(({ number, log }) =>
          log ? (
            <LogLine key={number} log={log} {...how} />
          ) : (
            <li key={number} class="gap">
              Some logs are left out here. Narrow the search, or stop the live tail to page through
              all.
            </li>
          ),
        )}
      </ol>
    </>
  );
}
