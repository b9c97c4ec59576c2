// Choosing attributes: conditions on them, and keys to group by.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Params } from "../../api/types";
import { useQuery } from "../../api/useQuery";
import { SCOPE_KEY, quoted, readCondition, spell, tidied } from "../../format/condition";
import { subject } from "../../state/range";
import { go, here, params, toggled } from "../../state/route";
import { Combo, matching } from "./Combo";

/** Whose attributes to offer. */
type Scope = Pick<Params<"attributes">, "signal" | "metric">;

const OPTIONS_MAX = 1000;

export function added(name: string, value: string): Record<string, string[]> {
  return { [name]: [...new Set([...params(name), value])] };
}

function useKeys(scope: Scope, active: boolean): { keys: string[]; cut: boolean } {
  const asked = active ? { ...subject(), ...scope, limit: OPTIONS_MAX } : undefined;
  const { data } = useQuery("attributes", asked, { hold: true });
  const keys = data?.attributes.map(({ key }) => key) ?? [];
  if (data && scope.signal === "logs" && !keys.includes(SCOPE_KEY)) keys.push(SCOPE_KEY);
  return { keys, cut: !!data?.cut };
}

/** Adds to `attr`. It completes a key, and then that key's values. */
export function AttributeFilter(scope: Scope): VNode {
  const [text, setText] = useState("");
  const [active, setActive] = useState(false);
  const typed = readCondition(text);
  const key = typed?.key;
  const { keys, cut } = useKeys(scope, active);
  const asked = active && key ? { ...subject(), ...scope, key, limit: OPTIONS_MAX } : undefined;
  const answer = useQuery("attributes/{key}", asked, { hold: true });
  const values = answer.stale ? [] : (answer.data?.values.map(({ value }) => value) ?? []);
  const options = typed
    ? matching(values, typed.value.replace(/^"/, "")).map((value) => spell({ ...typed, value }))
    : matching(keys, text).map((key) => `${quoted(key)}=`);

  const onPick = (picked: string, isOption: boolean) => {
    const isKey = isOption && !typed;
    setText(isKey ? picked : "");
    if (!isKey && picked) go(added("attr", picked));
  };
  return (
    <Combo
      label="Filter by attribute"
      literal
      cut={typed ? answer.data?.cut : cut}
      {...{ text, options, onPick }}
      onText={setText}
      onActive={setActive}
    />
  );
}

/** Adds to `by`. */
export function GroupBy(scope: Scope): VNode {
  const [text, setText] = useState("");
  const [active, setActive] = useState(false);
  const { keys: found, cut } = useKeys(scope, active);
  const keys = ["service", ...found].filter((key) => !params("by").includes(key));
  const onPick = (key: string) => {
    setText("");
    if (key) go(added("by", key));
  };
  const options = matching([...new Set(keys)], text);
  return (
    <Combo
      label="Group by"
      {...{ text, options, onPick, cut }}
      onText={setText}
      onActive={setActive}
    />
  );
}

/** The values of parameters, each with the way to remove it. `of` gives what to put before them. */
export function Chips({ of }: { of: Record<string, string> }): VNode | null {
  const chips = Object.entries(of).flatMap(([name, prefix]) =>
    params(name).map((value) => {
      const text = prefix + (name === "attr" ? tidied(value) : value);
      return (
        <li key={name + value}>
          <span title={text}>{text}</span>
          <a href={here(toggled(name, value))} aria-label={`Remove ${text}`}>
            ×
          </a>
        </li>
      );
    }),
  );
  return chips.length ? <ul class="chips">{chips}</ul> : null;
}
