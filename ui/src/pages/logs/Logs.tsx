import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Schema } from "../../api/types";
import { useQuery } from "../../api/useQuery";
import { GREY } from "../../format/colors";
import { amount, counted } from "../../format/quantity";
import { likelyTraceId } from "../../format/traceId";
import { Chart } from "../../parts/chart/Chart";
import { Empty } from "../../parts/Empty";
import { AttributeFilter, Chips, added } from "../../parts/filters/attributes";
import { Search, Select, ServiceSelect } from "../../parts/filters/fields";
import { Loaded } from "../../parts/Loaded";
import { More } from "../../parts/More";
import { SECOND, range } from "../../state/range";
import { go, here, param, params, to } from "../../state/route";
import { LiveLines } from "./LiveLines";
import { LogList, isOpen } from "./LogList";
import { matchesOf } from "./search/matches";
import { SEVERITIES } from "./severity";
import { Surroundings } from "./Surroundings";

const LEVELS = {
  "": "Any severity",
  debug: "Debug and up",
  info: "Info and up",
  warn: "Warn and up",
  error: "Error and up",
  fatal: "Fatal",
};

const lines = ({ series }: Schema<"LogVolume">) =>
  series.map(({ severity, points }) => ({
    label: severity ?? "",
    color: SEVERITIES.get(severity ?? "") ?? GREY,
    points,
  }));

const sum = ({ series }: Schema<"LogVolume">) =>
  series.flatMap(({ points }) => points).reduce((total, [, logs]) => total + (logs ?? 0), 0);

const filter = (condition: string) => here({ ...added("attr", condition), open: "" });

export function Logs(): VNode {
  const filters = {
    service: param("service"),
    search: param("search"),
    // No control sets `q`, but a shared address may have it.
    q: param("q"),
    min_severity: param("min_severity"),
    attr: params("attr"),
  };
  const endsNow = range().to === "now";
  const isLive = !!param("live") && endsNow;
  const [isReading, setReading] = useState(false);
  const list = useQuery(
    "logs",
    { ...range(), ...filters, limit: 100 },
    { hold: isLive || isReading },
  );
  const logs = list.pages.flatMap((page) => page.logs);
  if (logs.some(isOpen) !== isReading) setReading(!isReading);
  const last = list.pages.at(-1);
  const matches = useMemo(() => matchesOf(filters.search, filters.q), [filters.search, filters.q]);
  const traceId = likelyTraceId(filters.search ?? filters.q ?? "");

  const hasVolume = logs.length > 0 || list.loading || (isLive && !list.error);
  const volume = useQuery("logs/volume", hasVolume ? { ...range(), ...filters } : undefined, {
    poll: isLive ? 10 * SECOND : undefined,
  });
  // The list stops counting early in a large range, but the volume never does.
  const charted = volume.data && !volume.stale && !list.stale ? sum(volume.data) : undefined;
  const total = ({ total, total_exact }: Schema<"Logs">) =>
    total_exact || charted === undefined
      ? (total_exact ? "" : "At least ") + counted(total, "log")
      : counted(Math.max(total, charted), "log");

  const switchLive = () => {
    go({ live: isLive ? "" : "1", open: "", ...(!endsNow && { from: "now-15m", to: "" }) });
    if (endsNow) list.reload();
  };
  return (
    <div class="page">
      <h1 class="unseen">Logs</h1>
      <div class="filters">
        <Search name="search" label="Search logs" literal />
        <ServiceSelect />
        <Select name="min_severity" label="Severity" options={Object.entries(LEVELS)} />
        <AttributeFilter signal="logs" />
        <button aria-pressed={isLive} onClick={switchLive}>
          Live tail
        </button>
      </div>
      <p class="hint">
        A log must match every term: <code>word</code> <code>"a phrase"</code>{" "}
        <code>/pattern/</code> <code>key=value</code> <code>status&gt;=500</code>{" "}
        <code>-excluded</code>
      </p>
      <Chips of={{ q: "body has: ", attr: "" }} />
      {traceId && (
        <a href={to(`traces/${traceId}`, { tab: "logs" })}>
          Open the trace with this id, and its logs
        </a>
      )}
      {hasVolume && (
        <Chart
          title="Log volume"
          answer={volume}
          lines={lines}
          kind="counts"
          format={amount}
          height="low"
        />
      )}
      <section class="card">
        <Loaded answer={list}>
          {({ tail_cursor }) => (
            <>
              {isLive ? (
                !list.stale && (
                  <LiveLines
                    key={tail_cursor}
                    cursor={tail_cursor}
                    {...{ filters, filter, matches, isReading }}
                  />
                )
              ) : logs.length && last ? (
                <p class="live muted">
                  {total(last)}, newest first
                  {isReading && param("refresh") && ". Not refreshed while one is open"}
                </p>
              ) : (
                !list.more && (
                  <Empty what="logs" filters={["search", "q", "min_severity", "attr"]} />
                )
              )}
              <LogList label="Logs" logs={logs} matches={matches} filter={filter} />
            </>
          )}
        </Loaded>
        <More answer={list} endless />
      </section>
      <Surroundings />
    </div>
  );
}
