// The parts of the forms that change settings.

import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import { Failure } from "../api/client";
import { isAdmin, session, sessionOf } from "../api/session";
import type { Change } from "../api/useChange";
import { signIn } from "../state/stored";
import { sentence } from "./Loaded";

interface FormProps {
  label: string;
  submit: () => void;
  class?: string;
  children: ComponentChildren;
}

export function Form({ label, submit, class: style = "form", children }: FormProps): VNode {
  return (
    <form
      class={style}
      aria-label={label}
      onSubmit={(event) => {
        event.preventDefault();
        submit();
      }}
    >
      {children}
    </form>
  );
}

interface TextProps {
  label: string;
  value: string | null | undefined;
  set: (value: string) => void;
  hint?: string | undefined;
  required?: boolean;
  /** Makes it a box of that many lines, for code. */
  rows?: number;
  wide?: boolean;
}

export function TextField({ label, value, set, hint, required, rows, wide }: TextProps): VNode {
  const shared = {
    value: value ?? "",
    placeholder: hint ?? "",
    required: required ?? false,
    spellcheck: false,
    autocapitalize: "off" as const,
    onInput: (event: { currentTarget: { value: string } }) => set(event.currentTarget.value),
  };
  return (
    <label class={rows || wide ? "wide" : ""}>
      {label}
      {rows ? <textarea rows={rows} {...shared} /> : <input {...shared} />}
    </label>
  );
}

interface NumberProps {
  label: string;
  value: number | null | undefined;
  set: (value: number | null) => void;
  hint?: number | null | undefined;
}

/** It keeps what is being typed, such as `0.`, which is no number yet. */
export function NumberField({ label, value, set, hint }: NumberProps): VNode {
  const [first] = useState(value ?? "");
  return (
    <label>
      {label}
      <input
        type="number"
        step="any"
        defaultValue={first}
        placeholder={String(hint ?? "")}
        onInput={({ currentTarget: { value } }) => set(value ? Number(value) : null)}
      />
    </label>
  );
}

interface ChoiceProps<T> {
  label: string;
  value: T;
  set: (value: T) => void;
  options: readonly (readonly [T, string])[];
}

export function Choice<T extends string>({ label, value, set, options }: ChoiceProps<T>): VNode {
  return (
    <label>
      {label}
      <select value={value} onChange={(event) => set(event.currentTarget.value as T)}>
        {options.map(([value, title]) => (
          <option key={value} value={value}>
            {title}
          </option>
        ))}
      </select>
    </label>
  );
}

interface PairsProps {
  /** What one pair is, such as "Label". */
  noun: string;
  pairs: Record<string, string> | undefined;
  set: (pairs: Record<string, string>) => void;
}

/** Names and values, always with an empty row for one more. */
export function Pairs({ noun, pairs = {}, set }: PairsProps): VNode {
  const [rows, setRows] = useState(() => Object.entries(pairs));
  const shown: [string, string][] = [...rows, ["", ""]];
  const change = (index: number, row: [string, string]) => {
    const all = index < rows.length ? rows.with(index, row) : [...rows, row];
    setRows(all);
    set(Object.fromEntries(all.filter(([name, value]) => name && value)));
  };
  return (
    <div class="pairs wide" role="group" aria-label={`${noun}s`}>
      <span>{noun}s</span>
      {shown.map(([name, value], index) => (
        <p key={index}>
          <input
            aria-label={`${noun} ${index + 1}: name`}
            placeholder="Name"
            value={name}
            onInput={(event) => change(index, [event.currentTarget.value.trim(), value])}
          />
          <textarea
            aria-label={`${noun} ${index + 1}: value`}
            placeholder="Value"
            rows={1}
            value={value}
            onInput={(event) => change(index, [name, event.currentTarget.value])}
          />
        </p>
      ))}
    </div>
  );
}

export function Complaint({ of: { error } }: { of: Change }): VNode | null {
  return error ? (
    <p class="bad wide" role="alert">
      {sentence(error.message)}
    </p>
  ) : null;
}

/** A button for what cannot be undone. It must be pressed twice. */
export function Confirm({ label, act }: { label: string; act: () => void }): VNode {
  const [isAsking, setAsking] = useState(false);
  return (
    <button
      type="button"
      class={isAsking ? "bad" : ""}
      onClick={() => (isAsking ? act() : setAsking(true))}
      onBlur={() => setAsking(false)}
    >
      {isAsking ? `Really ${label.toLowerCase()}?` : label}
    </button>
  );
}

/** Shows its children to an admin, and asks anyone else for an admin's token. */
export function ForAdmins(props: { to: string; children?: ComponentChildren }): VNode | null {
  const [secret, setSecret] = useState("");
  const [complaint, setComplaint] = useState<string>();
  if (isAdmin.value) return <>{props.children}</>;
  if (!session.value) return null;
  const submit = () =>
    sessionOf(secret.trim()).then(
      ({ role }) =>
        role === "admin"
          ? signIn(secret.trim(), false)
          : setComplaint("That is not an admin’s token."),
      (cause: unknown) => setComplaint(sentence(Failure.of(cause).message)),
    );
  return (
    <Form label="Sign in as an admin" submit={() => void submit()}>
      <p class="muted wide">
        Only admins may {props.to}. If the server has no admin yet, give it an{" "}
        <code>--admin-token</code>.
      </p>
      <label>
        Admin token
        <input
          type="password"
          required
          value={secret}
          onInput={(event) => setSecret(event.currentTarget.value)}
        />
      </label>
      <button>Sign in</button>
      {complaint && (
        <p class="bad wide" role="alert">
          {complaint}
        </p>
      )}
    </Form>
  );
}
