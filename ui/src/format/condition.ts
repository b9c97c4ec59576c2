// Conditions on attributes, as the parameter `attr` spells them.

import { withoutColors } from "./text";

export interface Condition {
  key: string;
  operator: string;
  value: string;
}

/** The key under which the server filters by a logger's name. */
export const SCOPE_KEY = "otel.scope.name";

/** A key as a filter spells it. */
export function quoted(key: string): string {
  return /[=<>]|^\s|[\s!]$/.test(key) ? `"${key}"` : key;
}

/** The parts of a condition. A key alone has none, and a value may still lack its closing quote. */
export function readCondition(text: string): Condition | undefined {
  const [, inQuotes, bare = "", operator, value = ""] =
    /^\s*(?:"([^"]*)"\s*|(.+?))(!=|[<>=]=?)(.*)$/s.exec(text) ?? [];
  if (!operator) return undefined;
  return {
    key: inQuotes ?? bare.trim(),
    operator: operator === "==" ? "=" : operator,
    value: value.trim().replace(/^"(.*)"$/s, "$1"),
  };
}

/** A condition's text. The value has quotes only where it would be misread without them. */
export function spell({ key, operator, value }: Condition): string {
  return quoted(key) + operator + (/^[\s=]|\s$|^".*"$/s.test(value) ? `"${value}"` : value);
}

/** A condition as it is shown, however it was typed. */
export function tidied(text: string): string {
  const condition = readCondition(text);
  return withoutColors(condition ? spell(condition) : text);
}

export function excludes(text: string): boolean {
  return readCondition(text)?.operator === "!=";
}
