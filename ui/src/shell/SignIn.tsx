import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { Failure, request, urlOf } from "../api/client";
import { session } from "../api/session";
import logo from "../logo.svg";
import { sentence } from "../parts/Loaded";
import { signIn } from "../state/stored";

const WRONG = "That is not this server’s read token.";

export function SignIn(): VNode {
  const [secret, setSecret] = useState("");
  const [remember, setRemember] = useState(true);
  const [complaint, setComplaint] = useState<string>();
  const submit = async () => {
    const given = secret.trim();
    // No token has any other character, and a header could not hold it.
    if (!/^[!-~]+$/.test(given)) return setComplaint(WRONG);
    try {
      await request(urlOf("status", {}), { secret: given });
      signIn(given, remember);
    } catch (cause) {
      const { code, message } = Failure.of(cause);
      setComplaint(code === "unauthorized" ? WRONG : sentence(message));
    }
  };
  return (
    <main class="sign-in">
      <form
        class="card"
        onSubmit={(event) => {
          event.preventDefault();
          void submit();
        }}
      >
        <h1 class="brand">
          <img src={logo} alt="" width={28} height={28} />
          Cliffless
        </h1>
        {session.value?.openid && (
          <a
            class="button primary"
            href={`api/auth/login?page=${encodeURIComponent(location.hash.slice(1))}`}
          >
            Sign in with your account
          </a>
        )}
        <label>
          Read token
          <input
            type="password"
            autocomplete="current-password"
            autofocus
            required
            value={secret}
            onInput={(event) => setSecret(event.currentTarget.value)}
          />
        </label>
        <p class="muted">
          It is the server’s <code>--read-token</code>, or any token that may read.
        </p>
        <label class="check">
          <input type="checkbox" checked={remember} onChange={() => setRemember(!remember)} />
          Stay signed in on this device
        </label>
        {complaint && (
          <p class="bad" role="alert">
            {complaint}
          </p>
        )}
        <button class={session.value?.openid ? "" : "primary"}>Sign in</button>
      </form>
    </main>
  );
}
