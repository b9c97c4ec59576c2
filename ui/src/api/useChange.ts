// Sends a change of settings, and keeps its progress and its failure for a component.

import { useState } from "preact/hooks";
import { refresh } from "../state/refresh";
import { Failure, request } from "./client";

type Method = "PUT" | "POST" | "DELETE";

export interface Change {
  busy: boolean;
  error: Failure | undefined;
  /** Calls `done` with the answer if the change is made, and then has every query ask again. */
  send: (method: Method, path: string, body?: unknown, done?: (answer: unknown) => void) => void;
}

/** The path of a setting, with the version that it must still have. */
export function pathOf(kind: string, name: string, version?: number): string {
  const path = `${kind}/${encodeURIComponent(name)}`;
  return version === undefined ? path : `${path}?version=${version}`;
}

export function useChange(): Change {
  const [state, setState] = useState<{ busy: boolean; error?: Failure }>({ busy: false });
  const send: Change["send"] = (method, path, body, done) => {
    setState({ busy: true });
    request(`admin/v1/${path}`, { method, body })
      .then((response) => (response.status === 204 ? undefined : response.json()))
      .then(
        (answer: unknown) => {
          setState({ busy: false });
          done?.(answer);
          refresh(true);
        },
        (cause: unknown) => setState({ busy: false, error: Failure.of(cause) }),
      );
  };
  return { busy: state.busy, error: state.error, send };
}
