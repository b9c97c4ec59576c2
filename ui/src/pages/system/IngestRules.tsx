import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { isAdmin } from "../../api/session";
import type { Schema } from "../../api/types";
import { pathOf, useChange } from "../../api/useChange";
import { useQuery } from "../../api/useQuery";
import { count } from "../../format/quantity";
import { Choice, Complaint, Confirm, Form, NumberField, TextField } from "../../parts/forms";
import { Loaded } from "../../parts/Loaded";
import { type Column, Table } from "../../parts/Table";
import { SECOND } from "../../state/range";

type Rule = Schema<"IngestRule">;

const ACTIONS = [
  ["drop", "Drop records"],
  ["limit", "Limit each service’s rate"],
  ["mask", "Mask text"],
] as const;
const SIGNALS = [
  ["logs", "Logs"],
  ["traces", "Spans"],
  ["metrics", "Metrics"],
  ["", "All"],
] as const;

function describe({ action, signal, filter, per_second, text, pattern }: Rule): string {
  const conditions = [...new URLSearchParams(filter)].map(([name, value]) => `${name}: ${value}`);
  const records = (signal ?? "records") + (filter ? ` with ${conditions.join(", ")}` : "");
  if (action === "limit") return `Limits ${records} to ${per_second} a second`;
  return action === "mask"
    ? `Masks ${text ? "a text" : pattern} in ${records}`
    : `Drops ${records}`;
}

/** The rules, for an admin. Anyone else is asked for an admin's token under the tokens. */
export function IngestRules(): VNode | null {
  return isAdmin.value ? <List /> : null;
}

function List(): VNode {
  const answer = useQuery("/admin/v1/ingest-rules", {}, { poll: 5 * SECOND });
  const change = useChange();
  const remove = (name: string) => change.send("DELETE", pathOf("ingest-rules", name));
  const columns: Column<Schema<"CountedRule">>[] = [
    { title: "Name", cell: ({ name }) => name },
    { title: "Rule", class: "main", cell: ({ rule }) => describe(rule) },
    { title: "Records", class: "number", cell: (rule) => count(rule.count) },
    {
      title: "Action",
      class: "number",
      cell: ({ name }) => <Confirm key={name} label="Delete" act={() => remove(name)} />,
    },
  ];
  return (
    <section class="card" aria-label="Rules at ingest">
      <header>
        <h2>Ingest rules</h2>
        <span class="muted">They act on records as they arrive, and not on stored ones</span>
      </header>
      <Loaded answer={answer}>
        {({ rules }) =>
          rules.length > 0 && <Table label="Ingest rules" columns={columns} rows={rules} />
        }
      </Loaded>
      <Complaint of={change} />
      <NewRule />
    </section>
  );
}

function NewRule(): VNode {
  const change = useChange();
  const [name, setName] = useState("");
  const [action, setAction] = useState<Rule["action"]>("drop");
  const [signal, setSignal] = useState<(typeof SIGNALS)[number][0]>("logs");
  const [service, setService] = useState("");
  const [condition, setCondition] = useState("");
  const [rate, setRate] = useState<number | null>(null);
  const [pattern, setPattern] = useState("");
  const isSearch = signal === "logs";
  const filters = { service: service.trim(), [isSearch ? "search" : "attr"]: condition.trim() };
  const filter = new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
  const rule: Rule = {
    action,
    signal: signal || null,
    filter: filter.toString(),
    per_second: action === "limit" ? rate : null,
    pattern: action === "mask" ? pattern : null,
  };
  const add = () =>
    change.send("PUT", pathOf("ingest-rules", name.trim()), rule, () => setName(""));
  return (
    <Form label="New ingest rule" submit={add}>
      <TextField label="Rule’s name" required value={name} set={setName} />
      <Choice label="Does" options={ACTIONS} value={action} set={setAction} />
      <Choice label="Signal" options={SIGNALS} value={signal} set={setSignal} />
      <TextField label="Service" hint="any" value={service} set={setService} />
      <TextField
        label={isSearch ? "Search" : "Attribute"}
        hint={isSearch ? "healthz" : "http.route=/healthz"}
        value={condition}
        set={setCondition}
      />
      {action === "limit" && <NumberField label="Records a second" value={rate} set={setRate} />}
      {action === "mask" && (
        <TextField label="Pattern" hint="sk_live_\w+" required value={pattern} set={setPattern} />
      )}
      <button disabled={change.busy}>Add a rule</button>
      {name && action === "drop" && filter.size === 0 && (
        <p class="bad wide">
          With no service and no condition, this drops everything of its signal.
        </p>
      )}
      <Complaint of={change} />
    </Form>
  );
}
