// Requests to the server that this page came from.

import { setClock } from "../state/range";
import { signOut, token } from "../state/stored";
import type { Params, Route, Schema } from "./types";

export class Failure extends Error {
  /** The API's, or `unreachable`. */
  readonly code: string;

  constructor(code: string, message: string) {
    super(message);
    this.code = code;
  }

  static of(cause: unknown): Failure {
    if (cause instanceof Failure) return cause;
    return new Failure("unreachable", "Check that the server is running, and your connection");
  }
}

type Value = string | number | string[] | undefined;

export function urlOf<R extends Route>(route: R, params: Params<R>): string {
  let path: string = route;
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(params as Record<string, Value>)) {
    for (const value of [values ?? []].flat().map(String)) {
      if (route.includes(`{${name}}`)) path = route.replace(`{${name}}`, encodeURIComponent(value));
      else query.append(name, value);
    }
  }
  return `${path.startsWith("/") ? path.slice(1) : `api/v1/${path}`}?${query}`;
}

interface Options {
  signal?: AbortSignal;
  secret?: string | undefined;
  method?: "PUT" | "POST" | "DELETE";
  body?: unknown;
}

export async function request(url: string, options: Options = {}): Promise<Response> {
  const { signal = null, secret = token.peek(), method = "GET" } = options;
  // Without the first, the browser would ask for the token in a dialog of its own.
  const headers = new Headers({ "X-Requested-With": "fetch" });
  if (secret) headers.set("Authorization", `Bearer ${secret}`);
  const json = options.body === undefined ? null : JSON.stringify(options.body);
  if (json) headers.set("Content-Type", "application/json");
  const response = await fetch(url, { method, headers, body: json, signal, cache: "no-store" });
  setClock(response.headers.get("Date"));
  if (response.ok) return response;
  if (response.status === 401) signOut();
  const body = (await response.json().catch(() => null)) as Partial<Schema<"Error">> | null;
  const ofProxy = `Something in between answered ${response.status}; check the proxy and the server`;
  throw new Failure(body?.error?.code ?? "unreachable", body?.error?.message ?? ofProxy);
}

/** Keeps the digits of integers that a number would round, such as ids, where the browser can. */
export function parse(text: string): unknown {
  const { rawJSON } = JSON as { rawJSON?: (text: string) => unknown };
  if (!rawJSON || !/[:,[\s]-?\d{16,}[,\]}\s]/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value: unknown, context?: { source?: string }) => {
    const source = context?.source ?? "";
    return /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? rawJSON(source) : value;
  });
}
