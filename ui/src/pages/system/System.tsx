import type { VNode } from "preact";
import type { Schema } from "../../api/types";
import { useQuery } from "../../api/useQuery";
import { colorAt } from "../../format/colors";
import { amount, bytes, count, duration, orDash, perSecond } from "../../format/quantity";
import { dateTime } from "../../format/time";
import { Chart } from "../../parts/chart/Chart";
import { Tiles } from "../../parts/figures";
import { Loaded, sentence } from "../../parts/Loaded";
import { type Column, Table } from "../../parts/Table";
import { DAY, SECOND, range } from "../../state/range";
import { Clocks } from "./Clocks";
import { IngestRules } from "./IngestRules";
import { Refusals } from "./Refusals";
import { Series } from "./Series";
import { Tokens } from "./Tokens";
import { Usage } from "./Usage";

type Status = Schema<"Status">;

const POLL = { poll: 5 * SECOND };
const SIGNALS = ["spans", "logs", "points"] as const;
const TITLES = { spans: "Spans", logs: "Logs", points: "Metric points" };

const rates = ({ series }: Schema<"IngestRates">) =>
  SIGNALS.map((signal, index) => ({
    label: TITLES[signal],
    color: colorAt(index),
    points: series[signal],
  }));

const lag = ({ lag_rows, lag_seconds }: Schema<"ReplicaStatus">) =>
  lag_rows ? `${duration(lag_seconds * SECOND)} behind` : "up to date";

export function System(): VNode {
  const status = useQuery("status", {}, POLL);
  const ingest = useQuery("status/ingest", range(), POLL);
  return (
    <Loaded answer={status}>
      {(status) => (
        <div class="page">
          <h1 class="unseen">System</h1>
          <Tiles
            of={{
              "On disk":
                bytes(status.disk_bytes) +
                (status.max_disk_bytes ? ` of ${bytes(status.max_disk_bytes)}` : ""),
              "Free disk": orDash(status.free_disk_bytes, bytes),
              "Disk is full in": orDash(status.disk_days_left, (days) => duration(days * DAY)),
              Engine: `${status.engine} ${status.engine_version}`,
              Durability: status.durability,
              Replica: status.replica ? lag(status.replica) : "none",
              Version: status.version,
            }}
          />
          <Damage status={status} />
          <Erasures status={status} />
          <Clocks senders={status.skewed_services} />
          <Chart
            title="Ingest rate"
            controls={
              <span class="muted">By arrival, for up to a day since the server started</span>
            }
            answer={ingest}
            lines={rates}
            kind="rates"
            perBucket
            format={perSecond}
          />
          <Stored status={status} />
          <Usage />
          <IngestRules />
          <Series series={status.series} />
          <Load status={status} />
          <Refusals refusals={status.refusals} />
          <Tokens />
        </div>
      )}
    </Loaded>
  );
}

function Stored({ status: { rows, history, ingest } }: { status: Status }): VNode {
  const days = (days: number) => duration(days * DAY);
  const columns: Column<(typeof SIGNALS)[number]>[] = [
    { title: "Signal", class: "main", cell: (signal) => TITLES[signal] },
    { title: "Rows", class: "number", cell: (signal) => amount(rows[signal]) },
    { title: "Disk", class: "number", cell: (signal) => bytes(history[signal].bytes) },
    {
      title: "Cap",
      class: "minor number",
      cell: (signal) => orDash(history[signal].max_bytes, bytes),
    },
    {
      title: "History",
      class: "number",
      cell: (signal) => (rows[signal] ? days(history[signal].days) : "–"),
    },
    {
      title: "Kept for",
      class: "number",
      cell: (signal) =>
        history[signal].retention_days ? days(history[signal].retention_days) : "ever",
    },
    {
      title: "Partitions",
      class: "minor number",
      cell: (signal) => count(history[signal].partitions),
    },
    {
      title: "Rejected rows",
      class: "minor number",
      cell: (signal) => count(ingest.rejected[signal]),
    },
  ];
  return (
    <section class="card">
      <Table label="Stored" columns={columns} rows={[...SIGNALS]} />
    </section>
  );
}

function Load({ status: { gate, queries, series } }: { status: Status }): VNode {
  const gauge = (title: string, value: number, max: number, format = count) => (
    <label class="gauge">
      <span>{title}</span>
      <meter value={value} max={max} high={0.8 * max} />
      <span class="number">
        {format(value)} of {format(max)}
      </span>
    </label>
  );
  const outcomes = Object.entries(queries.outcomes).map(
    ([code, times]) => `${count(times)} ${code}`,
  );
  return (
    <div class="columns">
      <section class="card padded" aria-label="Gate">
        <h2>The ingest gate</h2>
        {gauge("Requests", gate.running, gate.concurrency)}
        {gauge("Memory", gate.bytes, gate.max_bytes, bytes)}
        {gauge("Series", series.active, series.limit)}
        <p class="muted">
          {count(gate.waiting)} waiting. Since the start: {count(gate.admitted)} admitted,{" "}
          {count(gate.refused)} refused.
        </p>
      </section>
      <section class="card padded" aria-label="Queries">
        <h2>Queries</h2>
        {gauge("Running", queries.running, queries.concurrency)}
        <p class="muted">
          {count(queries.waiting)} waiting. Since the start: {outcomes.join(", ") || "none"}.
        </p>
      </section>
    </div>
  );
}

function Damage({ status: { damaged } }: { status: Status }): VNode {
  return (
    <>
      {damaged.map(({ signal, partition, from, to, cause }) => (
        <div key={signal + partition} class="notice bad">
          <p>
            <b>
              Some {signal} from {dateTime(from)} to {dateTime(to)} are quarantined.
            </b>{" "}
            {sentence(cause)} Stop the server and run <code>cliffless check --repair</code>.
          </p>
        </div>
      ))}
    </>
  );
}

function Erasures({ status: { erasures } }: { status: Status }): VNode {
  return (
    <>
      {erasures.map(({ kind, started_at, waits_for }) => (
        <div key={started_at} class="notice warn" role="status">
          <p>
            <b>
              The {kind === "delete" ? "deletion" : "redaction"} of {dateTime(started_at)} is under
              way.
            </b>{" "}
            Answers have changed, but the {waits_for} still holds some of the bytes.
          </p>
        </div>
      ))}
    </>
  );
}
