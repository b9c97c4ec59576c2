// Usage by service, and the rules at ingest.

import { rowsOf } from "./reading";
import { expect, test } from "./server";
import { logs, times } from "./telemetry";

test("the service that sends the most is found and stopped", async ({ page, server, open }) => {
  const flood = (round: number) =>
    logs(
      "noisy",
      times(200, (line) => ({ body: `again ${round} ${line}` })),
    );
  await server.send(flood(1), logs("shop", [{ body: "fine" }]));
  await open("system");
  await expect(rowsOf(page, "Usage")).toContainText([/^noisylogs4\.8k/, /^shoplogs24/]);
  await expect(page.getByText(/a day, by the last day’s arrivals\. At that rate/)).toBeVisible();

  const form = page.getByRole("form", { name: "New ingest rule" });
  await form.getByLabel("Rule’s name").fill("loop");
  await form.getByLabel("Service", { exact: true }).fill("noisy");
  await form.getByLabel("Search").fill("again");
  await form.getByRole("button").click();
  const rule = rowsOf(page, "Ingest rules");
  await expect(rule).toContainText(["Drops logs with service: noisy, search: again"]);
  await server.send(flood(2));
  await page.reload();
  await expect(rule.getByRole("cell", { name: "200", exact: true })).toBeVisible();
  await rule.getByRole("button").click();
  await rule.getByRole("button", { name: "Really delete?" }).click();
  await expect(rule).toHaveCount(0);
});
