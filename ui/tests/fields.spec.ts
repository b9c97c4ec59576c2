// What a log shows beside its body, and the filters that come of it.

import { addFilter, linesOf } from "./reading";
import { expect, test } from "./server";
import { exception, logs, spanId, spans, times, traceId } from "./telemetry";

test("a logger's name is shown, completed and filtered by", async ({ page, server, open }) => {
  await server.send(
    logs("shop", [{ body: "paid", ago: 1 }], {}, "shop.billing"),
    logs("shop", [{ body: "pooled", ago: 2 }], {}, "db.pool"),
  );
  await open("logs");
  await expect(page.locator(".line .scope")).toHaveText(["shop.billing", "db.pool"]);
  await linesOf(page, "Logs").first().click();
  await page.getByRole("link", { name: "All but this value: otel.scope.name" }).click();
  await expect(linesOf(page, "Logs")).toHaveText(["pooled"]);
  await open("logs");
  await page.getByRole("combobox", { name: "Filter by attribute" }).fill("scope");
  await page.getByRole("option", { name: "otel.scope.name=" }).click();
  await page.getByRole("option", { name: "otel.scope.name=shop.billing" }).click();
  await expect(linesOf(page, "Logs")).toHaveText(["paid"]);
});

test("a level that the server detected is shown", async ({ page, server, open }) => {
  await server.send(logs("shop", [{ body: '{"level":50,"msg":"lost"}', severity: "" }]));
  await open("logs?min_severity=error");
  await expect(page.locator(".severity")).toHaveText("ERROR");
  await linesOf(page, "Logs").click();
  await expect(page.locator(".record")).toContainText("SeverityERROR (17)");
});

test("members and elements filter by their dotted paths", async ({ page, server, open }) => {
  const attrs = { cart: { owner: { id: 5 } }, tags: ["gift"], sum: "=A1", lines: [{ sku: "k" }] };
  await server.send(
    logs("shop", [
      { body: "attributes", attrs },
      { body: '{"job": {"id": 9007199254740993}}' },
      { body: '{"job": {"id": 9007199254740992}}' },
      { body: { van: { stops: ["Oslo"] } } },
    ]),
  );
  for (const [line, chip] of [
    ["attributes", "cart.owner.id=5"],
    ["attributes", "tags=gift"],
    ["attributes", 'sum="=A1"'],
    ["attributes", "lines.sku=k"],
    ["9007199254740993", "job.id=9007199254740993"],
    ["Oslo", "van.stops=Oslo"],
  ]) {
    const key = chip.split("=")[0];
    await open("logs");
    await linesOf(page, "Logs").filter({ hasText: line }).click();
    await page.getByRole("link", { name: `Only this value: ${key}` }).click();
    await expect(page.locator(".chips span")).toHaveText(chip);
    await expect(linesOf(page, "Logs"), chip).toHaveText([new RegExp(line)]);
    await page.goBack();
    await page.getByRole("link", { name: `All but this value: ${key}` }).click();
    await expect(linesOf(page, "Logs"), chip).toHaveCount(3);
  }
});

test("a long array is folded, and a very deep body still opens", async ({ page, server, open }) => {
  const body = `${'{"a":'.repeat(20_000)}1${"}".repeat(20_000)}`;
  await server.send(logs("shop", [{ body, attrs: { ids: times(100, (n) => n) } }]));
  await open("logs");
  await linesOf(page, "Logs").click();
  await page.getByRole("button", { name: "Show 70 more" }).click();
  await expect(page.getByRole("link", { name: "Only this value: ids" })).toHaveCount(100);
});

test("a filter may be typed with spaces, quotes or ==", async ({ page, server, open }) => {
  await server.send(
    logs(
      "shop",
      ["north", "south"].map((zone) => ({ body: zone, attrs: { zone } })),
    ),
  );
  await open("logs");
  for (const typed of ["zone = north", 'zone="north"', "zone==north"]) {
    await addFilter(page, typed);
    await expect(page.locator(".chips span")).toHaveText("zone=north");
    await expect(linesOf(page, "Logs")).toHaveText(["north"]);
    await page.getByRole("link", { name: "Remove zone=north" }).click();
    await expect(linesOf(page, "Logs")).toHaveCount(2);
  }
  await page.getByRole("combobox", { name: "Filter by attribute" }).fill('zone == "so');
  await expect(page.getByRole("listbox").getByRole("option")).toHaveText(["zone=south"]);
});

test("colour codes never show, and split no mark", async ({ page, server, open }) => {
  const text = "disk \x1b[1;31mis\x1b[0m full";
  const attrs = { note: text, nested: { note: [text] } };
  await server.send(
    logs("shop", [
      { body: text, attrs, trace: 1, span: 1, ago: 1 },
      { body: JSON.stringify({ msg: text }), ago: 2 },
      { body: { msg: text }, ago: 3 },
    ]),
    spans("shop", [{ trace: 1, attrs, error: text, events: [exception("Full", text, text)] }]),
  );
  const expectPlain = async () => {
    await expect(page.getByRole("main")).toContainText("disk is full");
    await expect(page.getByRole("main")).not.toContainText(/\[(1;31|0)m/);
  };
  await open('logs?search="disk is full"');
  await expect(page.locator(".body mark")).toHaveText(times(3, () => "disk is full"));
  for (const line of await linesOf(page, "Logs").all()) await line.click();
  await expectPlain();
  await page.getByRole("link", { name: "Only this value: note" }).click();
  await expect(linesOf(page, "Logs")).toHaveCount(1);
  await page.getByRole("combobox", { name: "Filter by attribute" }).fill("note=");
  await expect(page.getByRole("option", { name: "note=disk is full" })).toBeVisible();
  await expectPlain();

  await open(`traces/${traceId(1)}?span=${spanId(1)}`);
  await expectPlain();
  await open("exceptions?q=disk");
  await page.locator("button.group").click();
  await expect(page.locator("mark")).toHaveText(["disk", "disk"]);
  await expectPlain();
});

test("a sender whose times are in the wrong unit is named", async ({ page, server, open }) => {
  const request = logs("kiosk", [{ body: "early" }]);
  request.resourceLogs[0].scopeLogs[0].logRecords[0].timeUnixNano = String(Date.now());
  await server.send(request);
  await open("system");
  await expect(page.locator(".notice")).toHaveText([
    /kiosk have times in the wrong unit.*nanoseconds/,
  ]);
});
