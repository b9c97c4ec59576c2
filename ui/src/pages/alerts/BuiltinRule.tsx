// A built-in rule, with the form that tunes it for all services or for one.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { isAdmin } from "../../api/session";
import type { Schema } from "../../api/types";
import { pathOf, useChange } from "../../api/useChange";
import { useQuery } from "../../api/useQuery";
import { Choice, Complaint, Form, NumberField, TextField } from "../../parts/forms";
import { sentence } from "../../parts/Loaded";

type Listed = Schema<"ListedBuiltin">;
type Tuning = Schema<"Tuning">;

const isSet = (tuning: Tuning) => Object.values(tuning).some((value) => value !== null);

export function BuiltinRule({ rule }: { rule: Listed }): VNode {
  const { name, description, tunings, evaluation } = rule;
  const [isOpen, setOpen] = useState(false);
  const services = Object.entries(tunings.services ?? {});
  const notes = services.map(([service, { enabled }]) =>
    enabled === false ? `off for ${service}` : `tuned for ${service}`,
  );
  return (
    <li>
      <details onToggle={(event) => setOpen(event.currentTarget.open)}>
        <summary>
          {tunings.all?.enabled === false && <span class="state">off</span>}
          {evaluation?.error && <span class="state failing">failing</span>}
          <b>{name}</b> <span class="muted">{description}.</span> <small>{notes.join(", ")}</small>
        </summary>
        {evaluation?.error && <p class="bad">{sentence(evaluation.error)}</p>}
        {isOpen && <Tunings rule={rule} />}
      </details>
    </li>
  );
}

function Tunings({ rule }: { rule: Listed }): VNode {
  const [{ all = {}, services = {} }, setTunings] = useState(rule.tunings);
  const [version, setVersion] = useState(rule.version);
  const [isSaved, setSaved] = useState(false);
  const change = useChange();
  const edit = (tunings: Schema<"Tunings">) => {
    setTunings({ all, services, ...tunings });
    setSaved(false);
  };
  const save = () => {
    const kept = Object.fromEntries(Object.entries(services).filter(([, own]) => isSet(own)));
    const path = pathOf("builtin-rules", rule.name, version);
    change.send("PUT", path, { all, services: kept }, (answer) => {
      setVersion((answer as Schema<"Saved">).version);
      setSaved(true);
    });
  };
  const tune = (service: string, own: Tuning) =>
    edit({ services: { ...services, [service]: own } });
  return (
    <Form label={`Tune ${rule.name}`} submit={save}>
      <fieldset disabled={!isAdmin.value}>
        <Fields
          title={rule.of_services ? "All services" : "This server"}
          rule={rule}
          inherited={{}}
          tuning={all}
          set={(all) => edit({ all })}
        />
        {Object.entries(services).map(([service, own]) => (
          <Fields
            key={service}
            title={service}
            rule={rule}
            inherited={all}
            tuning={own}
            set={(own) => tune(service, own)}
          />
        ))}
        {rule.of_services && <AddService taken={services} add={(service) => tune(service, {})} />}
        <button class="primary" disabled={change.busy}>
          Save
        </button>
        {isSaved && <span role="status">Saved</span>}
        <Complaint of={change} />
      </fieldset>
    </Form>
  );
}

interface FieldsProps {
  title: string;
  rule: Listed;
  /** What an empty field stands for, before the rule's defaults. */
  inherited: Tuning;
  tuning: Tuning;
  set: (tuning: Tuning) => void;
}

function Fields({ title, rule, inherited, tuning, set }: FieldsProps): VNode {
  const isOn = inherited.enabled ?? true;
  return (
    <div class="form wide" role="group" aria-label={title}>
      <b class="wide">{title}</b>
      <label class="check">
        <input
          type="checkbox"
          checked={tuning.enabled ?? isOn}
          onChange={({ currentTarget: { checked } }) =>
            set({ ...tuning, enabled: checked === isOn ? null : checked })
          }
        />
        On
      </label>
      {rule.threshold_unit && (
        <NumberField
          label={`Threshold, in ${rule.threshold_unit}`}
          hint={inherited.threshold ?? rule.threshold}
          value={tuning.threshold}
          set={(threshold) => set({ ...tuning, threshold })}
        />
      )}
      {rule.min_count_unit && (
        <NumberField
          label={`Least ${rule.min_count_unit}`}
          hint={inherited.min_count ?? rule.min_count}
          value={tuning.min_count}
          set={(min_count) => set({ ...tuning, min_count })}
        />
      )}
      <TextField
        label="For"
        hint={inherited.for ?? rule.for}
        value={tuning.for}
        set={(text) => set({ ...tuning, for: text || null })}
      />
    </div>
  );
}

function AddService({ taken, add }: { taken: object; add: (service: string) => void }): VNode {
  // Of all time, as a service that has gone silent is one to switch off.
  const { data } = useQuery("services", { from: "0", limit: 10_000 });
  const names = data?.services.map(({ name }) => name).filter((it) => !Object.hasOwn(taken, it));
  const options = (names ?? []).map((name) => [name, name] as const);
  return (
    <Choice
      label="Tune for one service"
      value=""
      set={add}
      options={[["", "Choose…"], ...options]}
    />
  );
}
