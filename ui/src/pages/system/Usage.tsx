import type { VNode } from "preact";
import type { Schema } from "../../api/types";
import { useQuery } from "../../api/useQuery";
import { amount, bytes, duration, percent } from "../../format/quantity";
import { Loaded } from "../../parts/Loaded";
import { type Column, Table } from "../../parts/Table";
import { DAY, MINUTE } from "../../state/range";

const SHOWN = 20;

function summary({ bytes_per_day, capacity_bytes, days_that_fit }: Schema<"Usage">): string {
  const rate = `About ${bytes(bytes_per_day)} a day, by the last day’s arrivals.`;
  if (days_that_fit === null || capacity_bytes === null) return rate;
  const days = days_that_fit > 3650 ? "over ten years" : duration(days_that_fit * DAY);
  return `${rate} At that rate, ${bytes(capacity_bytes)} holds ${days}.`;
}

export function Usage(): VNode {
  const answer = useQuery("usage", {}, { poll: MINUTE });
  const total = answer.data?.bytes_per_day ?? 0;
  const columns: Column<Schema<"ServiceUsage">>[] = [
    { title: "Service", class: "main", cell: ({ name }) => name || <i>smaller services</i> },
    { title: "Signal", cell: ({ signal }) => signal },
    { title: "Rows a day", class: "minor number", cell: (own) => amount(own.rows_per_day) },
    { title: "Bytes a day", class: "number", cell: (own) => bytes(own.bytes_per_day) },
    { title: "Share", class: "number", cell: (own) => percent(own.bytes_per_day / (total || 1)) },
  ];
  return (
    <section class="card" aria-label="Usage by service">
      <header>
        <h2>Usage</h2>
        {answer.data && <span class="muted">{summary(answer.data)}</span>}
      </header>
      <Loaded answer={answer}>
        {({ services }) =>
          services.length > 0 && (
            <Table label="Usage" columns={columns} rows={services.slice(0, SHOWN)} />
          )
        }
      </Loaded>
    </section>
  );
}
