// The terms of a log search, read only to mark what they match. The server decides what is valid.

import { type Condition, readCondition } from "../../../format/condition";

export type Term = { text: string } | { pattern: string } | { condition: Condition };

/** A word, or a phrase, which runs to the end if it is not closed. */
const VALUE = String.raw`"(?:\\.|[^"\\])*"?|\S+`;
/** A pattern ends at the first slash that ends a word, unless one has started a word before. */
const PATTERN = String.raw`/(?<pattern>(?! )(?:(?! /).)+?)(?<!\\)/(?=\s|$)`;
const OPERATOR = "(?:!=|[<>=]=?)";
const HEAD = String.raw`[\p{L}\p{N}._@\-]+(?:${OPERATOR}|\s+${OPERATOR}\s*)`;
const TERM = new RegExp(`(?<not>-(?!-))?(?:${PATTERN}|(?<head>${HEAD})?(?<value>${VALUE}))`, "gsu");

export const unquoted = (text: string): string =>
  text.startsWith('"') ? text.slice(1).replace(/"$/, "").replaceAll('\\"', '"') : text;

/** The terms that a log has something to show for, which exclusions are not. */
export function termsOf(search: string): Term[] {
  return [...search.replace(/[“”]/g, '"').matchAll(TERM)].flatMap(({ groups }): Term[] => {
    const { not, pattern, head = "", value = "" } = groups ?? {};
    const condition = readCondition(head);
    if (not || condition?.operator === "!=") return [];
    if (condition) return [{ condition: { ...condition, value: unquoted(value) } }];
    return [pattern ? { pattern } : { text: unquoted(value) }];
  });
}
