// The alerts that fire or are about to, the mutes, and the history.

import type { VNode } from "preact";
import { isAdmin } from "../../api/session";
import type { Schema } from "../../api/types";
import { pathOf, useChange } from "../../api/useChange";
import { useQuery } from "../../api/useQuery";
import { spell } from "../../format/alerts";
import { counted } from "../../format/quantity";
import { dateTime } from "../../format/time";
import { Complaint, ForAdmins } from "../../parts/forms";
import { Loaded } from "../../parts/Loaded";
import { SECOND } from "../../state/range";
import { param, to } from "../../state/route";
import { AlertEntry } from "./AlertEntry";
import { MuteButton } from "./MuteButton";

const POLL = { poll: 3 * SECOND };
const HISTORY_MAX = 200;

export function Active(): VNode {
  const answer = useQuery("alerts", {}, POLL);
  return (
    <Loaded answer={answer}>
      {(data) => (
        <div class="page">
          <Delivery data={data} />
          <section class="card" aria-label="Active alerts">
            <header>
              <h2>Now</h2>
              <MuteButton labels={{}} title="Mute all" />
            </header>
            {data.alerts.length === 0 && <p class="blank">Nothing is firing</p>}
            <ul class="entries">
              {data.alerts.map((alert) => (
                <AlertEntry key={alert.rule + alert.id} alert={alert}>
                  {alert.muted_until ? (
                    <span class="muted">Muted until {dateTime(alert.muted_until)}</span>
                  ) : (
                    <MuteButton labels={alert.labels} />
                  )}
                </AlertEntry>
              ))}
            </ul>
          </section>
          {data.mutes.length > 0 && <Mutes mutes={data.mutes} />}
          <History />
          <ForAdmins to="mute alerts" />
        </div>
      )}
    </Loaded>
  );
}

/** Says what keeps notifications from reaching anyone. */
function Delivery({ data: { channels, paused } }: { data: Schema<"ActiveAlerts"> }): VNode {
  const change = useChange();
  const link = <a href={to("alerts/channels")}>Go to the channels</a>;
  return (
    <>
      {paused && (
        <div class="notice warn" role="status">
          <p>
            <b>Notifications are paused, as this store was restored.</b> Resume them once the
            original server is no longer running.
          </p>
          {isAdmin.value && (
            <button onClick={() => change.send("POST", "notifications/resume")}>Resume</button>
          )}
          <Complaint of={change} />
        </div>
      )}
      {channels.every(({ kind }) => kind === "heartbeat") && (
        <p class="muted">There is no channel, so alerts show only here. {link}</p>
      )}
      {channels.map(
        ({ name, failing_since, waiting }) =>
          failing_since && (
            <div key={name} class="notice warn" role="status">
              <p>
                <b>
                  The channel {name} has failed since {dateTime(failing_since)}.
                </b>{" "}
                {counted(waiting, "message")} will be tried again. {link}
              </p>
            </div>
          ),
      )}
    </>
  );
}

function Mutes({ mutes }: { mutes: Schema<"Mute">[] }): VNode {
  const change = useChange();
  return (
    <section class="card" aria-label="Mutes">
      <header>
        <h2>Muted</h2>
        <Complaint of={change} />
      </header>
      <ul class="entries">
        {mutes.map(({ id, labels, until, by }) => (
          <li key={id}>
            <div>
              <p>{spell(labels) || "All alerts"}</p>
              <small>
                until {dateTime(until)}
                {by && ` · by ${by}`}
              </small>
            </div>
            {isAdmin.value && (
              <button onClick={() => change.send("DELETE", pathOf("mutes", id))}>Unmute</button>
            )}
          </li>
        ))}
      </ul>
    </section>
  );
}

/** Lists all that is kept, unless a range has been chosen. */
function History(): VNode {
  const filters = { from: param("from"), to: param("to"), service: param("service") };
  const answer = useQuery("alerts/history", filters, { poll: 30 * SECOND });
  return (
    <section class="card" aria-label="History">
      <header>
        <h2>History</h2>
      </header>
      <Loaded answer={answer}>
        {({ alerts }) => (
          <>
            {alerts.length === 0 && (
              <p class="blank">No alert has ended{filters.from && " in this range"}</p>
            )}
            <ul class="entries">
              {alerts.slice(0, HISTORY_MAX).map((alert) => (
                <AlertEntry key={`${alert.id}${alert.fired_at}`} alert={alert} />
              ))}
            </ul>
            {alerts.length > HISTORY_MAX && (
              <p class="more muted">Choose a range to see earlier ones</p>
            )}
          </>
        )}
      </Loaded>
    </section>
  );
}
