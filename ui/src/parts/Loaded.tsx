// What stands in for an answer that is on its way, or that failed.

import type { ComponentChildren, VNode } from "preact";
import type { Failure } from "../api/client";
import type { Answer } from "../api/useQuery";

const HEADINGS = new Map([
  ["bad_parameter", "A filter or the range needs mending."],
  ["bad_query", "The query needs mending."],
  ["busy", "The server is busy."],
  ["not_found", "Not found."],
  ["query_timeout", "This took too long."],
  ["query_too_large", "The answer is too large."],
  ["unreachable", "Cannot reach the server."],
]);

export function sentence(text: string): string {
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
}

/** The server's messages name the remedy. */
export function Problem({ error, retry }: { error: Failure; retry: () => void }): VNode {
  return (
    <div class="notice bad" role="alert">
      <p>
        <b>{HEADINGS.get(error.code) ?? "This could not be loaded."}</b> {sentence(error.message)}
      </p>
      <button onClick={retry}>Try again</button>
    </div>
  );
}

interface Props<T> {
  answer: Answer<T>;
  children: (data: T) => ComponentChildren;
}

export function Loaded<T>({ answer, children }: Props<T>): VNode {
  const { data, error, stale, retry } = answer;
  return (
    <>
      {error && <Problem error={error} retry={retry} />}
      {data !== undefined ? (
        <div class={stale ? "stale" : ""} aria-busy={stale}>
          {children(data)}
        </div>
      ) : (
        !error && (
          <p class="blank loading" role="status" aria-busy="true">
            Loading…
          </p>
        )
      )}
    </>
  );
}
