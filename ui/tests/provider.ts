// A real OpenID provider on loopback, whose sign-in page asks only for a name.

import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

export const SECRET = "a secret + that needs/encoding";

const ACCOUNTS = {
  owner: { email: "owner@example.com", email_verified: true },
  member: { email: "member@example.org", email_verified: true, groups: ["sales", "ops"] },
  impostor: { email: "owner@example.com", email_verified: false },
};

/** It listens at once, and serves from when it is told where to send people back to. */
export async function startProvider() {
  const listener = createServer();
  await once(listener.listen(0, "127.0.0.1").unref(), "listening");
  const issuer = `http://127.0.0.1:${listener.address().port}`;
  const serve = (redirect: string) => {
    const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
    const provider = new Provider(issuer, {
      clients: [{ client_id: "cliffless", client_secret: SECRET, redirect_uris: [redirect] }],
      jwks: { keys: [privateKey.export({ format: "jwk" })] },
      cookies: { keys: [SECRET] },
      claims: { email: ["email", "email_verified"], groups: ["groups"], profile: ["name"] },
      // Its own pages load fonts from the web.
      features: { devInteractions: { enabled: false } },
      renderError: (context, out) => void (context.body = JSON.stringify(out)),
      ttl: { AccessToken: 60, Grant: 60, IdToken: 60, Interaction: 600, Session: 60 },
      findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, ...ACCOUNTS[id] }) }),
    });
    const answer = provider.callback();
    listener.on("request", async (request, response) => {
      const { pathname, searchParams } = new URL(request.url, issuer);
      if (!pathname.startsWith("/interaction/")) return answer(request, response);
      const accountId = searchParams.get("name");
      if (!accountId) {
        response.setHeader("Content-Type", "text/html");
        return response.end('<form><input name="name" aria-label="Account"></form>');
      }
      const { params } = await provider.interactionDetails(request, response);
      const grant = new provider.Grant({ accountId, clientId: params.client_id });
      grant.addOIDCScope(params.scope);
      const result = { login: { accountId }, consent: { grantId: await grant.save() } };
      await provider.interactionFinished(request, response, result);
    });
  };
  return { issuer, serve, close: () => listener.close() };
}
