// Named tokens, and signing in through OpenID Connect.

import { SECRET, startProvider } from "./provider";
import { chartOf, rowsOf } from "./reading";
import { Server, expect, test } from "./server";

test("a token is made, used and revoked", async ({ page, server, open }) => {
  const add = async (name: string, role: string) => {
    await page.getByLabel("Name", { exact: true }).fill(name);
    await page.getByLabel("Role").selectOption(role);
    await page.getByRole("button", { name: "Add a token" }).click();
    await expect(rowsOf(page, "Tokens").filter({ hasText: name })).toBeVisible();
    return chartOf(page, "Access").getByRole("status").locator("code").innerText();
  };
  await open("system");
  await add("owner", "admin");
  const headers = { Authorization: `Bearer ${await add("grafana", "read")}` };
  const status = async () => (await fetch(`${server.url}api/v1/status`, { headers })).status;
  const row = rowsOf(page, "Tokens").filter({ hasText: "grafana" });
  await expect(row).toContainText("never");
  expect(await status()).toBe(200);
  await page.reload();
  await expect(row).toContainText(/read.*(ago|now).*(ago|now)/);

  await row.getByRole("button", { name: "Revoke" }).click();
  await row.getByRole("button", { name: "Really revoke?" }).click();
  await expect(row).toHaveCount(0);
  expect(await status()).toBe(401);
});

test.describe("with an admin token", () => {
  test.use({ flags: "--admin-token sesame" });

  test("a reader sees no channel until they give it", async ({ page, open }) => {
    await open("alerts/channels");
    for (const token of ["barley", "sesame"]) {
      await expect(page.getByRole("button", { name: "New channel" })).toHaveCount(0);
      await page.getByLabel("Admin token").fill(token);
      await page.keyboard.press("Enter");
    }
    await expect(page.getByRole("button", { name: "New channel" })).toBeVisible();
  });
});

test("the provider's users enter as they are listed", async ({ page, context }) => {
  const provider = await startProvider();
  const server = new Server([
    ...["--base-path", "/otel", "--oidc-issuer", provider.issuer],
    ...["--oidc-client-id", "cliffless", "--oidc-client-secret", SECRET],
    ...["--admin-user", "Owner@example.com", "--allowed-user", "group:ops"],
  ]);
  const signIn = async (account: string) => {
    await context.clearCookies();
    await page.goto("about:blank");
    await page.goto(`${server.url}#/alerts/channels?tz=utc`);
    await page.getByRole("link", { name: "Sign in with your account" }).click();
    await page.getByLabel("Account").fill(account);
    await page.keyboard.press("Enter");
  };
  await server.start();
  try {
    provider.serve(`${server.url}api/auth/callback`);
    for (const account of ["impostor", "stranger"]) {
      await signIn(account);
      await expect(page.locator("body")).toContainText(
        `"${account}" is not listed in --allowed-user`,
      );
    }
    await signIn("member");
    await expect(page.getByText("Only admins may see and change channels")).toBeVisible();
    expect((await page.request.get(`${server.url}admin/v1/channels`)).status()).toBe(403);

    await signIn("owner");
    await expect(page).toHaveURL(`${server.url}#/alerts/channels?tz=utc`);
    await server.stop();
    await server.start();
    await page.reload();
    await expect(page.getByRole("button", { name: "New channel" })).toBeVisible();
    expect(await page.evaluate(() => document.cookie)).not.toContain("cliffless");
    await page.getByRole("button", { name: "Sign out" }).click();
    await expect(page.getByLabel("Read token")).toBeVisible();
    expect((await page.request.get(`${server.url}api/v1/status`)).status()).toBe(401);
  } finally {
    await server.remove();
    provider.close();
  }
});
