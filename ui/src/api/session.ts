// Who the reader is to the server, and so whether they may change settings.

import { computed, effect, signal } from "@preact/signals";
import { mustSignIn, signOut, token } from "../state/stored";
import { request } from "./client";
import type { Schema } from "./types";

const URL = "api/auth/session";

export const session = signal<Schema<"Session">>();
export const isAdmin = computed(() => session.value?.role === "admin");

export async function sessionOf(secret: string | undefined): Promise<Schema<"Session">> {
  // No token has any other character, and a header could not hold it.
  const response = await request(URL, { secret: /^[!-~]+$/.test(secret ?? "") ? secret : "" });
  return (await response.json()) as Schema<"Session">;
}

effect(() => {
  const [secret, wasRefused] = [token.value, mustSignIn.value];
  sessionOf(secret).then(
    (own) => {
      if (secret === token.peek() && wasRefused === mustSignIn.peek()) session.value = own;
    },
    // The page's own requests report a server that cannot be reached.
    () => undefined,
  );
});

export async function leave(): Promise<void> {
  if (session.value?.signed_in) await request(URL, { method: "DELETE" });
  signOut();
}
