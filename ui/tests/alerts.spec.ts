// Making, tuning and muting rules, and adding a channel.

import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { chartOf } from "./reading";
import { expect, test } from "./server";
import { logs, times } from "./telemetry";

const SERVICE = "<img src=x onerror=alert(1)>shop";
const entriesOf = (page, region) => chartOf(page, region).getByRole("listitem");

test("a rule is previewed, saved, muted and deleted", async ({ page, server, open }) => {
  const lines = (ago) => times(3, () => ({ body: "disk timeout", ago }));
  await server.send(logs(SERVICE, [...lines(1800), ...lines(5), { body: "fine" }]));
  await open("alerts/rules");
  await page.getByRole("link", { name: "New rule" }).click();
  await page.getByLabel("Name", { exact: true }).fill("Disk timeouts");
  await page.getByLabel("Measure").selectOption("Count");
  await page.getByLabel("Search").fill("timeout");
  await page.getByLabel("Fires after").fill("0s");
  await page.getByLabel("Annotation 1: name").fill("summary");
  await page.getByLabel("Annotation 1: value").fill("{{ $value }} timeouts");
  await expect(chartOf(page, "Preview")).toContainText("would have fired 0 times");
  await page.getByRole("spinbutton", { name: "Threshold" }).fill("2");
  await expect(entriesOf(page, "Preview").first()).toContainText("3 timeouts");
  await page.getByRole("button", { name: "Save" }).click();
  await expect(entriesOf(page, "Your rules")).toContainText("search=timeout over 5m > 2");

  await page
    .getByRole("navigation", { name: "Alerting" })
    .getByRole("link", { name: "Alerts" })
    .click();
  const alert = entriesOf(page, "Active alerts");
  await expect(alert).toContainText(`firing${SERVICE}: Disk timeouts`);
  await page.getByRole("link", { name: "Overview" }).click();
  await page.getByRole("link", { name: "See the alerts" }).click();
  await alert.getByRole("button", { name: "Mute" }).click();
  await alert.getByRole("button", { name: "8 hours" }).click();
  await expect(alert).toContainText("Muted until");
  await page.getByRole("button", { name: "Unmute" }).click();
  await expect(alert.getByRole("button", { name: "Mute" })).toBeVisible();

  await alert.getByRole("link").click();
  await page.getByRole("button", { name: "Delete" }).click();
  await page.getByRole("button", { name: "Really delete?" }).click();
  await expect(chartOf(page, "Your rules")).toContainText("None yet");
  await open("alerts");
  await expect(entriesOf(page, "History")).toContainText("withdrawn");
});

test("a mistake in a query is named, and nothing is saved", async ({ page, open }) => {
  await open("alerts/rule");
  await page.getByLabel("Name", { exact: true }).fill("Broken");
  await page.getByLabel("Condition").selectOption("expr");
  await page.getByRole("textbox", { name: "Query" }).fill("sum(");
  await expect(chartOf(page, "Values").getByRole("alert")).toContainText("malformed");
  await page.getByRole("button", { name: "Save" }).click();
  await expect(page.getByRole("form", { name: "Rule" }).getByRole("alert")).toContainText(
    "malformed",
  );
});

test("a built-in rule is switched off for one service", async ({ page, server, open }) => {
  await server.send(logs("batch", [{ body: "done" }]));
  await open("alerts/rules");
  const rule = entriesOf(page, "Built-in rules").filter({ hasText: "ServiceSilent" });
  await rule.getByText("ServiceSilent").click();
  await rule.getByLabel("Tune for one service").selectOption("batch");
  await rule.getByRole("group", { name: "batch" }).getByLabel("On", { exact: true }).uncheck();
  await rule.getByRole("button", { name: "Save" }).click();
  await expect(rule).toContainText("off for batch");
});

test("a channel is tested before it is saved", async ({ page, open }) => {
  const bodies: string[] = [];
  const slack = createServer(async (request, response) => {
    bodies.push(await text(request));
    response.writeHead(request.url === "/right" ? 200 : 404).end("no_service");
  });
  await once(slack.listen(0, "127.0.0.1").unref(), "listening");
  await open("alerts/channels");
  await page.getByRole("button", { name: "New channel" }).click();
  await page.getByLabel("Name", { exact: true }).fill("Team");
  await page.getByLabel("Kind").selectOption("Slack");
  for (const [path, outcome] of [
    ["wrong", "404 Not Found. no_service"],
    ["right", "Sent"],
  ]) {
    await page.getByLabel("URL").fill(`http://127.0.0.1:${slack.address().port}/${path}`);
    await page.getByRole("button", { name: "Send a test" }).click();
    await expect(page.getByRole("form", { name: "Channel" })).toContainText(outcome);
  }
  expect(JSON.parse(bodies[1]).text).toContain("[FIRING] cliffless: Test");
  await page.getByRole("button", { name: "Save" }).click();
  await expect(entriesOf(page, "Channels")).toContainText("Team Slack");
  slack.close();
});
