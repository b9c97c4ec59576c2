// Attributes and bodies as text.

/** A terminal's colours, moves and links, and colours as JSON escapes them. */
// eslint-disable-next-line no-control-regex
const CODES = /(?:\x1b|\\u001[bB])(?:\[[0-?]*[@-~]?|\(B)|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)/g;

export function withoutColors(text: string): string {
  return text.replace(CODES, "");
}

/** A value as `attr=KEY=VALUE` matches it. */
export function textOf(value: unknown): string {
  return typeof value === "string" ? value : value == null ? "" : JSON.stringify(value);
}

/** A value as the reader sees it, which is without colour codes. */
export function readable(value: unknown, indent?: number): string {
  const clean = (_: string, one: unknown) => (typeof one === "string" ? withoutColors(one) : one);
  if (typeof value === "string") return withoutColors(value);
  return value == null ? "" : JSON.stringify(value, clean, indent);
}

/** FNV-1a. */
export function hash(text: string): number {
  let state = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) state = Math.imul(state ^ text.charCodeAt(i), 0x01000193);
  return state >>> 0;
}
