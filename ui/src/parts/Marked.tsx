import type { ComponentChildren, VNode } from "preact";
import { type Finder, literal, merged } from "../format/marks";
import { withoutColors } from "../format/text";

const LEAD = 40;

interface Props {
  text: string;
  /** Plain text to mark in any case, or a finder. */
  match: string | Finder | undefined;
  /** Shows at most so many characters, from shortly before a match that would be out of sight. */
  within?: number;
  /** The characters to keep before such a match. */
  lead?: number;
}

/** Text without its colour codes, and with each match of a search marked. */
export function Marked({ text: sent, match, within, lead = LEAD }: Props): VNode {
  const text = withoutColors(sent);
  const places = merged((typeof match === "function" ? match : literal(match))(text));
  const first = places[0]?.[0] ?? 0;
  const isFar = !!within && first > 2 * lead;
  const last = within ? (isFar ? first : 0) + within : text.length;
  const parts: ComponentChildren[] = isFar ? ["…"] : [];
  let done = isFar ? first - lead : 0;
  for (const [start, end] of places.filter(([start]) => start < last)) {
    parts.push(text.slice(done, start), <mark>{text.slice(start, Math.min(end, last))}</mark>);
    done = end;
  }
  return <>{[...parts, text.slice(done, last)]}</>;
}
