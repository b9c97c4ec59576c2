// Small ways to show a number.

import type { ComponentChildren, VNode } from "preact";
import { percent } from "../format/quantity";
import { Estimate } from "./Estimate";

export function Tiles({ of }: { of: Record<string, ComponentChildren> }): VNode {
  return (
    <dl class="tiles">
      {Object.entries(of).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

interface Share {
  errors: number;
  of: number;
  estimated?: boolean | undefined;
}

/** The share that failed, which is red from one in a hundred. */
export function ErrorRate({ errors, of, estimated }: Share): VNode {
  const level = errors === 0 ? "muted" : errors >= of / 100 ? "bad" : "";
  return (
    <span class={level}>
      {of ? <Estimate when={estimated}>{percent(errors / of)}</Estimate> : "–"}
    </span>
  );
}
