// Figures that are scaled up from sampled traces.

import type { ComponentChildren, VNode } from "preact";

interface Props {
  when: boolean | undefined;
  children: ComponentChildren;
}

/** A figure, with a sign before it when it is an estimate. */
export function Estimate({ when, children }: Props): VNode {
  return when ? (
    <span title="Estimated from sampled traces">≈&nbsp;{children}</span>
  ) : (
    <>{children}</>
  );
}

/** The line that explains the sign, for a page that shows it. */
export function EstimateNote({ when }: Pick<Props, "when">): VNode | null {
  return when ? (
    <p class="hint">
      ≈ marks an estimate. Only a sample of the traces was sent, so a request that was kept at one
      in four counts as four.
    </p>
  ) : null;
}
