// Signing in, proxies, and senders who write markup.

import { once } from "node:events";
import { createServer, request } from "node:http";
import { linesOf, rowsOf } from "./reading";
import { expect, test } from "./server";
import { INCIDENT, exception, logs, metric, spanId, spans, traceId } from "./telemetry";

test.describe("with a read token", () => {
  test.use({ flags: "--read-token sesame" });

  test("a link asks for it, and then opens", async ({ page, server, open }) => {
    await server.send(...INCIDENT);
    await open("logs?q=cart&live=1");
    await page.getByLabel("Read token").fill("barley");
    await page.keyboard.press("Enter");
    await expect(page.getByRole("alert")).toContainText("not this server’s read token");
    await page.getByLabel("Read token").fill("sesame");
    await page.keyboard.press("Enter");
    await expect(linesOf(page, "Logs")).toHaveText(["cart emptied"]);
    expect(page.url()).not.toContain("sesame");

    await page.reload();
    await expect(page.getByText("Waiting for new logs")).toBeVisible();
    await server.send(logs("shop", [{ body: "cart filled" }]));
    await expect(linesOf(page, "New logs")).toHaveText(["cart filled"]);
    await page.getByRole("button", { name: "Sign out" }).click();
    await page.reload();
    await expect(page.getByLabel("Read token")).toBeVisible();
  });
});

test.describe("with a base path", () => {
  test.use({ flags: "--base-path /tools/otel" });

  for (const strips of [false, true]) {
    test(`it works behind a proxy that ${strips ? "strips" : "keeps"} it`, async ({
      page,
      server,
    }) => {
      await server.send(...INCIDENT);
      const proxy = createServer(({ url, headers }, response) => {
        if (!url.startsWith("/tools/otel")) return response.writeHead(404).end();
        const path = strips ? url.slice("/tools/otel".length) : url;
        request(new URL(path, server.url), { headers }, (answer) =>
          answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
        )
          .on("error", () => response.destroy())
          .end();
      });
      await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
      await page.goto(
        `http://127.0.0.1:${proxy.address().port}/tools/otel${strips ? "/" : ""}#/endpoints`,
      );
      await expect(rowsOf(page, "Endpoints")).toHaveCount(3);
      proxy.close();
    });
  }
});

test("markup from a sender is shown as text", async ({ page, server, open }) => {
  const markup = (what) =>
    `<img src=x onerror=alert(1) class=forged><script>alert(2)</script>${what}`;
  const [service, name, key, value, body] = ["service", "name", "key", "value", "body"].map(markup);
  const attrs = { [key]: value };
  await server.send(
    spans(service, [
      { trace: 1, name, attrs, error: body, events: [exception(name, body, value)] },
    ]),
    logs(service, [{ body, attrs, trace: 1, span: 1 }]),
    metric(service, name, value, ["gauge", {}], () => ({ asInt: 1 })),
  );
  for (const [at, click, ...texts] of [
    ["", "", service],
    ["endpoints", "", name, service],
    ["traces", "", name],
    [`traces/${traceId(1)}?span=${spanId(1)}`, "", name, key, value, body],
    ['logs?search="<script>"', "button.line", body, key, value],
    ["exceptions", "button.group", name, body, value],
    [`metrics?by=service&name=${encodeURIComponent(name)}`, "figcaption button", name, service],
  ]) {
    await open(at);
    if (click) await page.locator(click).click();
    for (const text of texts) await expect(page.getByRole("main"), at).toContainText(text);
    await expect(page.locator(".forged, main script"), at).toHaveCount(0);
  }
});

test("the policy stops markup even from the page's own script", async ({ page, server }) => {
  await page.goto(server.url);
  await expect(page.evaluate(() => (document.body.innerHTML = "<b></b>"))).rejects.toThrow(
    /TrustedHTML/,
  );
});
