// The fields of a threshold on `aggregate`. Those that it has no field for are kept.

import type { VNode } from "preact";
import type { Schema } from "../../api/types";
import { Choice, NumberField, TextField } from "../../parts/forms";

type Threshold = Schema<"Threshold">;

export const NEW_THRESHOLD: Threshold = {
  query: "signal=logs&measure=errors&by=service",
  window: "5m",
  operator: ">",
  threshold: 10,
};

const SIGNALS = [
  ["traces", "Spans"],
  ["logs", "Logs"],
] as const;
const MEASURES = [
  ["count", "Count"],
  ["errors", "Errors"],
  ["avg", "Average"],
  ["sum", "Sum"],
  ["p50", "Median"],
  ["p95", "p95"],
  ["p99", "p99"],
] as const;
const OPERATORS = [
  [">", "above"],
  [">=", "at least"],
  ["<", "below"],
  ["<=", "at most"],
] as const;
/** The parameters that only one signal has. */
const OF_ONE_SIGNAL = [
  "search",
  "q",
  "min_severity",
  "status",
  "name",
  "endpoint",
  "min_duration",
  "max_duration",
];

export function ThresholdFields({
  value,
  set,
}: {
  value: Threshold;
  set: (value: Threshold) => void;
}): VNode {
  const query = new URLSearchParams(value.query);
  const replace = (name: string, values: string[], alsoDropped: string[] = []) => {
    for (const old of [name, ...alsoDropped]) query.delete(old);
    for (const one of values.filter(Boolean)) query.append(name, one);
    set({ ...value, query: query.toString() });
  };
  const text = (name: string, label: string, hint: string) => (
    <TextField
      label={label}
      hint={hint}
      value={query.get(name)}
      set={(own) => replace(name, [own])}
    />
  );
  // It keeps what is typed, as the list has no place for a comma at its end.
  const list = (name: string, label: string, hint: string) => (
    <label>
      {label}
      <input
        placeholder={hint}
        defaultValue={query.getAll(name).join(", ")}
        onInput={(event) =>
          replace(
            name,
            event.currentTarget.value.split(",").map((one) => one.trim()),
          )
        }
      />
    </label>
  );
  const [signal, measure] = [query.get("signal") ?? "traces", query.get("measure") ?? "count"];
  const counts = (measure: string) => ["count", "errors"].includes(measure);
  const isOfDurations = signal === "traces" && !counts(measure) && !query.has("of");
  return (
    <>
      <div class="form wide">
        <Choice
          label="Of"
          options={SIGNALS}
          value={signal}
          set={(own) => replace("signal", [own], OF_ONE_SIGNAL)}
        />
        {text("service", "Service", "All")}
        {signal === "logs"
          ? text("search", "Search", "timeout")
          : text("endpoint", "Endpoint", "All")}
        {list("attr", "Attributes", "region=eu, tier=gold")}
        {list("by", "Grouped by", "service, host.name")}
      </div>
      <div class="form wide">
        <Choice
          label="Measure"
          options={MEASURES}
          value={measure}
          set={(own) => replace("measure", [own], counts(own) ? ["of"] : [])}
        />
        {!counts(measure) &&
          text("of", "Measured attribute", signal === "logs" ? "" : "The duration")}
        <TextField
          label="Over the last"
          required
          value={value.window}
          set={(window) => set({ ...value, window })}
        />
        <Choice
          label="Is"
          options={OPERATORS}
          value={value.operator}
          set={(operator) => set({ ...value, operator })}
        />
        <NumberField
          label={isOfDurations ? "Threshold, in ms" : "Threshold"}
          hint={0}
          value={value.threshold}
          set={(threshold) => set({ ...value, threshold: threshold ?? 0 })}
        />
      </div>
    </>
  );
}
