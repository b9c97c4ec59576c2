// The values inside maps and arrays, each under the dotted path that filters by it.

export type Field = [key: string, value: unknown];

/** The depth below which a value is shown whole. */
const DEPTH_MAX = 16;

/** Whether a value is a map. A long integer is an object too, but has no prototype. */
export function isMap(value: unknown): value is Record<string, unknown> {
  return value instanceof Object && !Array.isArray(value);
}

/** A field's innermost values. An array's elements share its key, and what is empty stays whole. */
export function leavesOf([key, value]: Field, depth = 0): Field[] {
  const inner: Field[] = Array.isArray(value)
    ? value.map((element) => [key, element])
    : isMap(value)
      ? Object.entries(value).map(([name, member]) => [`${key}.${name}`, member])
      : [];
  if (!inner.length || depth === DEPTH_MAX) return [[key, value]];
  return inner.flatMap((field) => leavesOf(field, depth + 1));
}
