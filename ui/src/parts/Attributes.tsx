// Keys and their values. A map's members and an array's elements each get a row.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { spell } from "../format/condition";
import { type Field, leavesOf } from "../format/fields";
import type { Finder } from "../format/marks";
import { count } from "../format/quantity";
import { readable, textOf, withoutColors } from "../format/text";
import { Marked } from "./Marked";

/** The rows that one map or array gets until the reader asks for all. */
const ROWS_MAX = 30;

interface Shown {
  /** The link that applies a condition, if these can be filtered by. */
  filter?: (condition: string) => string;
  /** The label of `≠`, where it does more than leave out the records with the value. */
  excluding?: string;
  /** What to mark in the values under a key. */
  match?: ((key: string) => Finder) | undefined;
}

interface Props extends Shown {
  title?: string;
  pairs: Field[];
}

export function Attributes({ title, pairs, ...shown }: Props): VNode | null {
  if (!pairs.length) return null;
  return (
    <>
      {title && <h4>{title}</h4>}
      <dl class="attributes">
        {pairs.map((field, index) => (
          <Rows key={index} field={field} {...shown} />
        ))}
      </dl>
    </>
  );
}

function Rows({ field, ...shown }: Shown & { field: Field }): VNode {
  const [isWhole, setWhole] = useState(false);
  const leaves = leavesOf(field);
  const rows = isWhole ? leaves : leaves.slice(0, ROWS_MAX);
  return (
    <>
      {rows.map((leaf, index) => (
        <Row key={index} field={leaf} {...shown} />
      ))}
      {rows.length < leaves.length && (
        <div>
          <dt>{withoutColors(field[0])}</dt>
          <dd>
            <button onClick={() => setWhole(true)}>
              Show {count(leaves.length - rows.length)} more
            </button>
          </dd>
        </div>
      )}
    </>
  );
}

function Row({ field, filter, excluding, match }: Shown & { field: Field }): VNode {
  const [key, value] = field;
  const [name, text] = [withoutColors(key), textOf(value)];
  // A whole list or map may be spelt otherwise here than where it is stored.
  const canFilter = text.length <= 1000 && (typeof value === "string" || /^[^[{]/.test(text));
  const link = (operator: string, sign: string, label: string) =>
    filter &&
    canFilter && (
      <a
        href={filter(spell({ key, operator, value: text }))}
        title={label}
        aria-label={`${label}: ${name}`}
      >
        {sign}
      </a>
    );
  return (
    <div>
      <dt>{name.split(/(?<=[._])/).flatMap((part) => [part, <wbr />])}</dt>
      <dd>
        <Marked text={readable(value)} match={match?.(key)} />
      </dd>
      <dd class="actions">
        {link("=", "=", "Only this value")}
        {link("!=", "≠", excluding ?? "All but this value")}
      </dd>
    </div>
  );
}
