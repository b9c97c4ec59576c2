// Finding the places in a text that a search matches.

export type Place = readonly [start: number, end: number];

/** A finder gives the places that it matches in a text, in any order. */
export type Finder = (text: string) => Place[];

/** The most places that one term marks in one text. */
export const PLACES_MAX = 500;

/** The longest text that is looked for whole, as a browser refuses a very long expression. */
const LITERAL_MAX = 1000;

export const escaped = (text: string): string =>
  text.slice(0, LITERAL_MAX).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** A finder of plain text, in any case. */
export function literal(wanted: string | undefined): Finder {
  if (!wanted) return () => [];
  const pattern = new RegExp(escaped(wanted), "giu");
  return (text) => {
    const places: Place[] = [];
    for (const { index, 0: found } of text.matchAll(pattern)) {
      if (places.push([index, index + found.length]) === PLACES_MAX) break;
    }
    return places;
  };
}

/** The places in order, with those that overlap joined. */
export function merged(places: Place[]): Place[] {
  const all: [number, number][] = [];
  for (const [start, end] of places.toSorted((a, b) => a[0] - b[0])) {
    const last = all.at(-1);
    if (last && start <= last[1]) last[1] = Math.max(last[1], end);
    else if (start < end) all.push([start, end]);
  }
  return all;
}
