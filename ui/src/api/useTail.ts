// Follows `logs/tail`. It uses `fetch`, as an `EventSource` cannot send a token.

import { createParser } from "eventsource-parser";
import { useEffect, useRef, useState } from "preact/hooks";
import { isSeen } from "../state/refresh";
import { Failure, parse, request, urlOf } from "./client";
import type { Params, Schema } from "./types";

/** More than anyone can read between two rounds. */
const ROUND_MAX = 100;
const KEPT_MAX = 500;
const RECONNECT_MS = 2000;
/** The server says something every 15 s. */
const SILENCE_MAX_MS = 40_000;

/** Without a log, it stands for some that were left out. */
export interface Line {
  number: number;
  log: Schema<"Log"> | undefined;
}

export interface Tail {
  /** Newest first. */
  lines: Line[];
  /** All the logs so far, kept or not. */
  received: number;
  /** Why it is reconnecting. */
  error?: Failure | undefined;
}

const NOTHING: Tail = { lines: [], received: 0 };

function extended({ lines, received }: Tail, logs: Line["log"][]): Tail {
  const last = lines[0]?.number ?? 0;
  const fresh = logs.map((log, index) => ({ number: last + 1 + index, log })).reverse();
  const all = [...fresh, ...lines];
  const gap = { number: 0, log: undefined };
  return {
    lines: all.length > KEPT_MAX ? [...all.slice(0, KEPT_MAX), gap] : all,
    received: received + logs.filter(Boolean).length,
  };
}

/** Reads one connection to its end, and hands over each round with the id that follows it. */
async function follow(
  url: string,
  stop: AbortSignal,
  onRound: (logs: Line["log"][], id?: string) => void,
): Promise<void> {
  const silent = new AbortController();
  const watch = () => setTimeout(() => silent.abort(), SILENCE_MAX_MS);
  let watchdog = watch();
  // A round counts once its id has come, so that resuming repeats nothing.
  const round: Line["log"][] = [];
  const parser = createParser({
    onEvent({ event, data, id }) {
      if (event === "error") {
        const { code, message } = (parse(data) as Schema<"Error">).error;
        throw new Failure(code, message);
      }
      round.push(event === "skipped" ? undefined : (parse(data) as Schema<"Log">));
      if (id !== undefined) onRound(round.splice(0), id);
    },
  });
  const response = await request(url, { signal: AbortSignal.any([stop, silent.signal]) });
  onRound([]);
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let part; (part = await reader?.read()) && !part.done;) {
    clearTimeout(watchdog);
    watchdog = watch();
    parser.feed(part.value);
  }
}

/** Follows from `cursor` on. A new cursor or filter takes a new component. */
export function useTail(params: Params<"logs/tail">, cursor: string): Tail {
  const url = urlOf("logs/tail", { ...params, limit: ROUND_MAX });
  const [tail, setTail] = useState(NOTHING);
  const resume = useRef(cursor);
  const seen = isSeen.value;

  useEffect(() => {
    // A browser has six connections to a server for all its tabs, which hidden tails would use up.
    if (!seen) return;
    const stop = new AbortController();
    const update = (change: (old: Tail) => Tail) => {
      if (!stop.signal.aborted) setTail(change);
    };
    const onRound = (logs: Line["log"][], id = resume.current) => {
      resume.current = id;
      update((old) => extended(old, logs));
    };
    void (async () => {
      while (!stop.signal.aborted) {
        const following = follow(`${url}&cursor=${resume.current}`, stop.signal, onRound);
        const error = Failure.of(await following.catch((cause: unknown) => cause));
        update((old) => ({ ...old, error }));
        await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
      }
    })();
    return () => stop.abort();
  }, [url, seen]);

  return tail;
}
