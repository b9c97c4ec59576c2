// Where a log meets a search: in its body, or else in which of its fields.

import type { Schema } from "../../../api/types";
import { type Condition, SCOPE_KEY } from "../../../format/condition";
import { type Field, leavesOf } from "../../../format/fields";
import { type Finder, PLACES_MAX, type Place, escaped, literal } from "../../../format/marks";
import { readable, withoutColors } from "../../../format/text";
import { membersOf } from "../members";
import { pattern } from "./pattern";
import { type Term, termsOf, unquoted } from "./terms";

type Log = Schema<"Log">;

export interface Matches {
  inBody: Finder;
  inField: (key: string) => Finder;
  /** The fields that meet the terms for which the log's line, `text`, has nothing to show. */
  beyond: (log: Log, text: string) => Field[];
}

interface Matcher extends Omit<Matches, "beyond"> {
  /** The key of a condition, which also reads the resource and the logger's name. */
  key?: string;
}

function holds({ operator, value }: Condition, text: string): boolean {
  const difference = text.trim() && value ? Number(text) - Number(value) : NaN;
  if (text === value || difference === 0) return operator.endsWith("=");
  return operator.startsWith(">") ? difference > 0 : operator.startsWith("<") && difference < 0;
}

/** The last part of a key, which its older or newer name mostly shares. */
const stem = (key: string) => key.slice(key.lastIndexOf(".") + 1);

function conditionMatcher(condition: Condition): Matcher {
  const { key } = condition;
  const pair = new RegExp(String.raw`(?<![\w.@-])${escaped(key)}=("[^"]*"|\S*)`, "g");
  const whole: Finder = (text) => (holds(condition, text) ? [[0, text.length]] : []);
  return {
    key,
    inBody: (text) =>
      [...text.matchAll(pair)]
        .filter(([, value = ""]) => holds(condition, unquoted(value)))
        .slice(0, PLACES_MAX)
        .map(({ index, 0: found }): Place => [index, index + found.length]),
    inField: (own) => (stem(own) === stem(key) ? whole : () => []),
  };
}

function matcherOf(term: Term): Matcher {
  if ("condition" in term) return conditionMatcher(term.condition);
  const finder = "text" in term ? literal(withoutColors(term.text)) : pattern(term.pattern);
  return { inBody: finder, inField: () => finder };
}

function beyond(matchers: Matcher[], log: Log, text: string): Field[] {
  const unseen = matchers.filter(({ inBody }) => !inBody(text).length);
  if (!unseen.length) return [];
  const leaves = (fields: Field[]) => fields.flatMap((field) => leavesOf(field));
  const own = leaves([...Object.entries(log.attributes), ...membersOf(log.body)]);
  const all = [...own, ...leaves([...Object.entries(log.resource), [SCOPE_KEY, log.scope]])];
  const found = unseen.flatMap(({ key, inField }) => {
    const meets = ([name, value]: Field) => inField(name)(readable(value)).length > 0;
    const field = key
      ? (all.find((one) => one[0] === key && meets(one)) ?? all.find(meets))
      : own.find(meets);
    return field ? [field] : [];
  });
  return [...new Set(found)];
}

/** The matches of a `search`, and of `q`, which is plain text in the body alone. */
export function matchesOf(search = "", q = ""): Matches {
  const matchers = termsOf(search).map(matcherOf);
  const inBody = [literal(withoutColors(q)), ...matchers.map((one) => one.inBody)];
  return {
    inBody: (text) => inBody.flatMap((finder) => finder(text)),
    inField: (key) => (text) => matchers.flatMap(({ inField }) => inField(key)(text)),
    beyond: (log, text) => beyond(matchers, log, text),
  };
}
