import { parse } from "../../api/client";
import { type Field, isMap } from "../../format/fields";

/** The depth beyond which a body is shown only as text, as writing a member out could overflow. */
const DEPTH_MAX = 100;

function fits(value: unknown, depth: number): boolean {
  if (!(value instanceof Object)) return true;
  return depth > 0 && Object.values(value).every((inner) => fits(inner, depth - 1));
}

/** The members of a log's body, if that is a map or a JSON object. */
export function membersOf(body: unknown): Field[] {
  try {
    const value = typeof body === "string" && /^\s*\{/.test(body) ? parse(body) : body;
    return isMap(value) && fits(value, DEPTH_MAX) ? Object.entries(value) : [];
  } catch {
    return [];
  }
}
