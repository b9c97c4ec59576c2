import type { VNode } from "preact";
import { useQuery } from "../api/useQuery";
import { headingOf } from "../format/alerts";
import { counted } from "../format/quantity";
import { SECOND } from "../state/range";
import { to } from "../state/route";

const NAMED_MAX = 3;

/** Tells on every page of alerts that fire, and of notifications that do not go out. */
export function Firing({ isListed }: { isListed: boolean }): VNode | null {
  const { data } = useQuery("alerts", {}, { poll: 15 * SECOND });
  if (!data || isListed) return null;
  const firing = data.alerts.filter((alert) => alert.fired_at && !alert.muted_until);
  const link = <a href={to("alerts", { service: "" })}>See the alerts</a>;
  return (
    <>
      {firing.length > 0 && (
        <div class="notice bad" role="status">
          <p>
            <b>{counted(firing.length, "alert")} firing.</b>{" "}
            {firing.slice(0, NAMED_MAX).map(headingOf).join(", ")}
            {firing.length > NAMED_MAX ? ", …" : "."} {link}
          </p>
        </div>
      )}
      {data.paused && data.channels.length > 0 && (
        <div class="notice warn" role="status">
          <p>
            <b>Notifications are paused, as this store was restored.</b> {link}
          </p>
        </div>
      )}
    </>
  );
}
