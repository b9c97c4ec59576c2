// Notices about senders whose times cannot be right.

import type { VNode } from "preact";
import type { Schema } from "../../api/types";
import { duration } from "../../format/quantity";
import { SECOND } from "../../state/range";

export function Clocks({ senders }: { senders: Schema<"Status">["skewed_services"] }): VNode {
  const misread = senders.filter((one) => one.wrong_unit).map((one) => one.service);
  const skews = senders
    .filter((one) => !one.wrong_unit)
    .map(
      ({ service, skew_seconds: skew }) =>
        `${service} (${duration(Math.abs(skew) * SECOND)} ${skew > 0 ? "ahead" : "behind"})`,
    );
  return (
    <>
      {misread.length > 0 && (
        <div class="notice warn">
          <p>
            <b>The logs of {misread.join(", ")} have times in the wrong unit.</b> They are filed at
            the time when they were observed, or else when they arrived. Have the sender put
            nanoseconds in <code>timeUnixNano</code>, not seconds, milliseconds or microseconds.
          </p>
        </div>
      )}
      {skews.length > 0 && (
        <div class="notice warn">
          <p>
            <b>Some records’ times are far from this server’s.</b> Unless they were imported, check
            the clocks of {skews.join(", ")}.
          </p>
        </div>
      )}
    </>
  );
}
