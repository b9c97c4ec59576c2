// Keeps one route's answer, with its further pages, for as long as a component shows it.

import { useEffect, useRef, useState } from "preact/hooks";
import { type Period, period } from "../state/range";
import { every, onRefresh } from "../state/refresh";
import { lastVisit, onScreen } from "../state/visits";
import { Failure, parse, request, urlOf } from "./client";
import type { Body, Params, Route } from "./types";

export interface Answer<T> {
  /** The first page. */
  data: T | undefined;
  pages: T[];
  /** What the time picker's range came to when the first page was asked for. */
  period: Period;
  error: Failure | undefined;
  loading: boolean;
  /** The pages answer the previous parameters. They stay meanwhile, so that nothing jumps. */
  stale: boolean;
  /** Asks again for the page that failed. */
  retry: () => void;
  /** Starts again from the first page. */
  reload: () => void;
  /** Undefined on the last page. */
  more: (() => void) | undefined;
}

interface Options {
  /** Leaves out automatic refreshes, as being down a paged list does: the reader has a place to lose. */
  hold?: boolean;
  /** Asks again this often, in milliseconds, whatever the refresh setting. */
  poll?: number | undefined;
}

interface State<T> {
  url?: string;
  pages: T[];
  period: Period;
  error?: Failure;
  /** That of the page which failed. */
  cursor?: string | undefined;
  loading: boolean;
}

const cursorAfter = (page: unknown) =>
  (page as { next_cursor?: string | null } | undefined)?.next_cursor;

/** Asks for nothing without `params`. A request is cancelled once no one waits for it. */
export function useQuery<R extends Route>(
  route: R,
  params: Params<R> | undefined,
  { hold = false, poll }: Options = {},
): Answer<Body<R>> {
  const url = params === undefined ? undefined : urlOf(route, params);
  const recall = (url = "") => lastVisit()?.answers.get(url) as State<Body<R>> | undefined;
  const [state, setState] = useState<State<Body<R>>>(
    () => recall(url) ?? { pages: [], period: period(), loading: true },
  );
  const isRecalled = useRef(state.url !== undefined);
  // Effects run late, so one of an earlier render may ask for a page that has already come.
  const nextCursor = useRef(cursorAfter(state.pages.at(-1)));
  const load = useRef<(cursor?: string) => void>(() => undefined);
  const isHeld = useRef<() => boolean>(() => false);
  isHeld.current = () => hold || (state.pages.length > 1 && scrollY > 0);

  useEffect(() => {
    if (state.url === undefined || state.error) return;
    const key = state.url;
    onScreen.set(key, { ...state, loading: false });
    return () => void onScreen.delete(key);
  }, [state]);

  useEffect(() => {
    if (url === undefined) return;
    let running: AbortController | undefined;
    const ask = async (cursor?: string) => {
      running?.abort();
      const { signal } = (running = new AbortController());
      const asked = period();
      setState((old) => ({ ...old, loading: true }));
      let next: (old: State<Body<R>>) => State<Body<R>>;
      try {
        const response = await request(cursor ? `${url}&cursor=${cursor}` : url, { signal });
        const page = parse(await response.text()) as Body<R>;
        if (signal.aborted) return;
        nextCursor.current = cursorAfter(page);
        next = (old) =>
          cursor
            ? { url, pages: [...old.pages, page], period: old.period, loading: false }
            : { url, pages: [page], period: asked, loading: false };
      } catch (cause) {
        if (signal.aborted) return;
        const failed = { url, error: Failure.of(cause), cursor, loading: false };
        next = (old) => ({ ...old, ...failed, pages: old.url === url ? old.pages : [] });
      }
      running = undefined;
      setState(next);
    };
    // An answer that takes longer than the interval must still get to arrive.
    const again = (byHand: boolean) => {
      if (byHand || !(running ?? isHeld.current())) void ask();
    };
    load.current = (cursor) => {
      if (!running && (!cursor || cursor === nextCursor.current)) void ask(cursor);
    };
    if (!isRecalled.current) void ask();
    isRecalled.current = false;
    const stops = [onRefresh(again), poll ? every(poll, () => again(false)) : undefined];
    return () => {
      running?.abort();
      for (const stop of stops) stop?.();
    };
  }, [url, poll]);

  const stale = state.url !== url;
  const pages = url === undefined ? [] : state.pages;
  const cursor = cursorAfter(pages.at(-1));
  return {
    data: pages[0],
    pages,
    period: state.period,
    error: stale ? undefined : state.error,
    loading: url !== undefined && (stale || state.loading),
    stale,
    retry: () => load.current(state.cursor),
    reload: () => load.current(),
    more: cursor && !stale ? () => load.current(cursor) : undefined,
  };
}
