// One rule of one's own: its editor, and when it would have fired.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { isAdmin } from "../../api/session";
import type { Schema } from "../../api/types";
import { pathOf, useChange } from "../../api/useChange";
import { useQuery } from "../../api/useQuery";
import { Choice, Complaint, Confirm, ForAdmins, Form, Pairs, TextField } from "../../parts/forms";
import { Loaded } from "../../parts/Loaded";
import { param, to } from "../../state/route";
import { Preview } from "./Preview";
import { NEW_THRESHOLD, ThresholdFields } from "./ThresholdFields";

type Rule = Schema<"Rule">;

const KINDS = [
  ["aggregate", "A threshold on spans or logs"],
  ["expr", "A query in PromQL or LogQL"],
] as const;

function newRule(): Rule {
  const expr = param("expr");
  const condition = expr ? { expr } : { aggregate: NEW_THRESHOLD };
  return {
    ...condition,
    for: "1m",
    interval: "1m",
    enabled: true,
    labels: { severity: "warning" },
  };
}

export function RulePage(): VNode {
  const id = param("id");
  const answer = useQuery("alerts/rules", id ? {} : undefined, { hold: true });
  if (!id) return <Editor />;
  return (
    <Loaded answer={answer}>
      {({ rules }) => {
        const listed = rules.find((rule) => rule.id === id);
        return listed ? (
          <Editor key={listed.version} listed={listed} />
        ) : (
          <p class="blank">There is no longer a rule {id}</p>
        );
      }}
    </Loaded>
  );
}

function Editor({ listed }: { listed?: Schema<"ListedRule"> }): VNode {
  const [name, setName] = useState(listed?.name ?? "");
  const [rule, setRule] = useState(() => listed?.rule ?? newRule());
  const change = useChange();
  const edit = (part: Rule) => setRule({ ...rule, ...part });
  const leave = () => location.assign(to("alerts/rules"));
  const save = () =>
    change.send("PUT", pathOf("rules", name.trim(), listed?.version ?? 0), rule, leave);
  const choose = (kind: string) =>
    edit(
      kind === "expr" ? { expr: "", aggregate: null } : { expr: null, aggregate: NEW_THRESHOLD },
    );
  const form = (
    <section class="card padded">
      <h2>{listed?.name ?? "New rule"}</h2>
      <Form label="Rule" submit={save}>
        {!listed && <TextField label="Name" required value={name} set={setName} />}
        <Choice
          label="Condition"
          options={KINDS}
          value={rule.aggregate ? "aggregate" : "expr"}
          set={choose}
        />
        {rule.aggregate ? (
          <ThresholdFields value={rule.aggregate} set={(aggregate) => edit({ aggregate })} />
        ) : (
          <TextField
            label="Query"
            rows={3}
            required
            hint={
              'sum by (service_name) (count_over_time({service_name=~".+"} |= "timeout" [5m])) > 10'
            }
            value={rule.expr}
            set={(expr) => edit({ expr })}
          />
        )}
        <TextField
          label="Fires after"
          required
          value={rule.for}
          set={(text) => edit({ for: text })}
        />
        <TextField
          label="Evaluated every"
          required
          value={rule.interval}
          set={(interval) => edit({ interval })}
        />
        <label class="check">
          <input
            type="checkbox"
            checked={rule.enabled}
            onChange={() => edit({ enabled: !rule.enabled })}
          />
          On
        </label>
        <Pairs noun="Label" pairs={rule.labels} set={(labels) => edit({ labels })} />
        <Pairs
          noun="Annotation"
          pairs={rule.annotations}
          set={(annotations) => edit({ annotations })}
        />
        <p class="hint wide">
          Messages show the annotations <code>summary</code> and <code>description</code>. Both may
          use <code>{"{{ $value }}"}</code> and <code>{"{{ $labels.service }}"}</code>.
        </p>
        {listed?.file ? (
          <p class="muted wide">This rule is in {listed.file}. Changes here are only previewed.</p>
        ) : (
          isAdmin.value && (
            <div class="buttons wide">
              <button class="primary" disabled={change.busy}>
                Save
              </button>
              {listed && (
                <Confirm
                  label="Delete"
                  act={() => change.send("DELETE", pathOf("rules", name), undefined, leave)}
                />
              )}
            </div>
          )
        )}
        <Complaint of={change} />
      </Form>
      {!listed?.file && <ForAdmins to="save rules" />}
    </section>
  );
  const preview = <Preview name={listed?.name} rule={rule} />;
  // A notification's link leads here, and its reader wants the chart first.
  return (
    <div class="page">
      {listed && preview}
      {form}
      {!listed && preview}
    </div>
  );
}
