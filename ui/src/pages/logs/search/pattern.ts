// Finders for a search's regular expressions.
//
// The browser's own engine has another syntax, and can take years over one line. RE2 takes linear
// time. What it cannot read, or cannot finish within the limits here, is left unmarked.

import { signal } from "@preact/signals";
import type { RE2JS } from "re2js";
import { type Finder, PLACES_MAX, type Place } from "../../../format/marks";

/** The longest expression that is compiled. */
const SOURCE_MAX = 300;
/** The most characters times instructions in one pass over a text. */
const STEPS_MAX = 1_000_000;
/** The time that all expressions get between two chances for the page to respond. */
const TURN_MS = 150;
const REMEMBERED_MAX = 5000;

const engine = signal<typeof RE2JS>();
let loading: Promise<unknown> | undefined;
let spent = 0;

/** The engine is as large as the rest of the dashboard, so only a search with a pattern loads it. */
function load(): void {
  loading ??= import("re2js").then(
    ({ RE2JS }) => (engine.value = RE2JS),
    () => (loading = undefined),
  );
}

function compile(compiler: typeof RE2JS, source: string): RE2JS | null {
  try {
    return compiler.compile(source, compiler.CASE_INSENSITIVE);
  } catch {
    return null;
  }
}

function find(program: RE2JS, text: string, deadline: number): Place[] {
  const head = text.slice(0, STEPS_MAX / program.programSize());
  const matcher = program.matcher(head);
  const places: Place[] = [];
  while (places.length < PLACES_MAX && matcher.find()) {
    const [start, end] = [matcher.start(), matcher.end()];
    // The end of a shortened text is not the end that `$` means.
    if (start < end && (end < head.length || head === text)) places.push([start, end]);
    if (performance.now() > deadline) break;
  }
  return places;
}

/** A finder for an expression. A component that uses it is drawn again once the engine has come. */
export function pattern(source: string): Finder {
  if (source.length > SOURCE_MAX) return () => [];
  load();
  const known = new Map<string, Place[]>();
  let program: RE2JS | null | undefined;
  return (text) => {
    const [compiler, remembered] = [engine.value, known.get(text)];
    if (remembered || !compiler || spent > TURN_MS) return remembered ?? [];
    if (spent === 0) setTimeout(() => (spent = 0));
    const began = performance.now();
    if (program === undefined) program = compile(compiler, source);
    const places = program ? find(program, text, began + TURN_MS - spent) : [];
    spent += performance.now() - began + Number.EPSILON;
    if (known.size === REMEMBERED_MAX) known.clear();
    known.set(text, places);
    return places;
  };
}
