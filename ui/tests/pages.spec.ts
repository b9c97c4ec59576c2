import { rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
// The pages that need no file of their own.

import { chartOf, expectValues, rowsOf } from "./reading";
import { expect, test } from "./server";
import { INCIDENT, metric, spans, traceId } from "./telemetry";

test("an empty server says how to send, why it refused, and when data has come", async ({
  page,
  server,
  open,
}) => {
  await open();
  await expect(page.locator("pre")).toContainText(
    `OTEL_EXPORTER_OTLP_ENDPOINT=${server.url.slice(0, -1)}\n`,
  );
  await fetch(server.url, { method: "POST", body: "x" });
  await expect(chartOf(page, "Refusals")).toContainText("check the sender's endpoint and protocol");
  await server.send(...INCIDENT);
  await expect(page.getByRole("table", { name: "Services" })).toContainText("checkout");
  await expect(page.getByText("Some telemetry was refused lately")).toBeVisible();
});

test("the overview puts the failing before the slow, and sorts", async ({ page, server, open }) => {
  await server.send(...INCIDENT, spans("ads", [{ trace: 9, ms: 1 }]));
  await open();
  await expect(rowsOf(page, "Services")).toHaveText([
    /^checkout.*2\.5%/,
    /^catalog.*0%(89|90)\d ms/,
    /^ads/,
  ]);
  await page.getByRole("button", { name: "p95" }).last().click();
  await expect(rowsOf(page, "Services").first()).toContainText("catalog");
});

test("endpoints sort, are searched and lead to their slow traces", async ({
  page,
  server,
  open,
}) => {
  await server.send(...INCIDENT);
  await open("endpoints");
  await page.getByRole("button", { name: "p99" }).click();
  await expect(rowsOf(page, "Endpoints")).toHaveText([
    /^POST \/pay/,
    /^GET \/items/,
    /^GET \/cart/,
  ]);
  await page.getByRole("searchbox").fill("PAY");
  await expect(rowsOf(page, "Endpoints")).toHaveCount(1);
  await expect(page.locator("figcaption button")).toHaveText(["POST /pay"]);
  await rowsOf(page, "Endpoints").click();
  await expect(rowsOf(page, "Failed traces")).toHaveText([/300 ms/]);
  await expect(rowsOf(page, "Slow traces")).toHaveText([/4 s/]);
});

test("traces are found by name, duration, status and attribute", async ({ page, server, open }) => {
  await server.send(...INCIDENT);
  await open("traces");
  await page.getByRole("combobox", { name: "Span or endpoint name" }).fill("pay");
  await page.getByRole("option", { name: "POST /pay" }).click();
  await expect(rowsOf(page, "Traces")).toHaveCount(10);
  await page.getByLabel("Min duration").fill("250");
  await page.keyboard.press("Enter");
  await expect(rowsOf(page, "Traces")).toHaveText([/300 ms/, /4 s/]);
  await page.getByLabel("Status").selectOption("No span failed");
  await expect(rowsOf(page, "Traces")).toHaveText([/4 s/]);
  await page.getByRole("combobox", { name: "Filter by attribute" }).fill("user.id=u-7");
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "Clear the filters" }).click();
  await expect(rowsOf(page, "Traces").nth(49)).toBeAttached();
});

test("an exception opens to its stack and trend, and leads to its span", async ({
  page,
  server,
  open,
}) => {
  await server.send(...INCIDENT);
  await open("exceptions");
  await page.getByRole("button", { name: "TimeoutError" }).click();
  await page.reload();
  await expect(page.locator("pre")).toContainText("at charge (pay.js:12)");
  await expect(chartOf(page, "Trend").locator("canvas")).toBeVisible();
  await page.getByRole("link", { name: "Open an example trace" }).click();
  await expect(page.getByText(traceId(1))).toBeVisible();
  await expect(page.getByRole("treeitem", { selected: true })).toContainText("charge card");
});

test("each type of metric gets its own aggregation and unit", async ({ page, server, open }) => {
  const cumulative = { aggregationTemporality: 2 };
  const buckets = () => ({ count: 100, explicitBounds: [0.1, 0.2], bucketCounts: [0, 100, 0] });
  await server.send(
    ...["eu", "us"].flatMap((region, n) => [
      metric(
        "shop",
        "sent",
        "By",
        ["sum", { ...cumulative, isMonotonic: true }],
        (minute) => ({ asInt: 60_000 * (n + 1) * minute }),
        { region },
      ),
      metric("shop", "sessions", "{session}", ["sum", cumulative], () => ({ asInt: 20 }), {
        region,
      }),
      metric("shop", "heat", "Cel", ["gauge", {}], () => ({ asDouble: 20 + n }), { room: region }),
    ]),
    metric("shop", "wait", "s", ["histogram", { aggregationTemporality: 1 }], buckets),
  );
  await open("metrics?from=now-12m&step=1m");
  for (const [name, title, value] of [
    ["heat", "Mean", "20.5 Cel"],
    ["sessions", "Total of all series", "40"],
    ["wait", "p95", "195 ms"],
    ["sent", "Rate per second", "3 kB/s"],
  ]) {
    await page.getByRole("searchbox").fill(name);
    await expect(page.getByRole("list", { name: "Metrics" }).getByRole("link")).toHaveCount(1);
    await page.getByRole("link", { name }).click();
    await page.getByLabel("Step").selectOption("1m");
    await expectValues(chartOf(page, title), name + value);
  }
  await page.getByRole("combobox", { name: "Group by" }).click();
  await expect(page.getByRole("listbox").getByRole("option")).toHaveText([
    "service",
    "region",
    "service.name",
  ]);
  await page.getByRole("option", { name: "region" }).click();
  await expectValues(chartOf(page, "Rate per second"), "us2 kB/s", "eu1 kB/s");
  await page.getByRole("combobox", { name: "Filter by attribute" }).fill("region!=us");
  await page.keyboard.press("Enter");
  await expectValues(chartOf(page, "Rate per second"), "eu1 kB/s");
});

test("a metric opens by its states and in one unit, and says if its senders clash", async ({
  page,
  server,
  open,
}) => {
  const gauge = (unit, state, asInt) =>
    metric("shop", "held", unit, ["gauge", {}], () => ({ asInt }), { state });
  const counter = { aggregationTemporality: 2, isMonotonic: true };
  const clashing = (minute) => ({ asInt: minute % 2 ? 1 : 100, startTimeUnixNano: "1" });
  await server.send(
    gauge("Cel", "used", 7),
    gauge("Cel", "free", 3),
    gauge("K", "used", 500),
    metric("shop", "hits", "", ["sum", counter], clashing),
  );
  await open("metrics?from=now-12m&name=held&step=1m");
  await expectValues(chartOf(page, "Mean"), "used7 Cel", "free3 Cel");
  await page.getByRole("link", { name: "Remove by state" }).click();
  await expectValues(chartOf(page, "Mean"), "held5 Cel");

  await open("system");
  await expect(page.getByText("hits of shop")).toBeVisible();
  await expect(rowsOf(page, "Metrics with the most series")).toHaveText(["held3", "hits1"]);
  await expect(rowsOf(page, "Attributes with the most values")).toHaveText(["stateheld2"]);
  await page.getByRole("link", { name: "hits" }).click();
  await expect(page.getByRole("status").filter({ hasText: "service.instance.id" })).toBeVisible();
});

test("the system page shows what came, what is kept and what was refused", async ({
  page,
  server,
  open,
}) => {
  await server.send(...INCIDENT);
  await fetch(`${server.url}v1/logs`, { method: "POST", body: "x" });
  await open("system");
  await expect(rowsOf(page, "Stored")).toHaveText([/^Spans81.*30 d/, /^Logs3/, /^Metric points10/]);
  await expect(chartOf(page, "Ingest rate").locator("canvas")).toBeVisible();
  await expect(chartOf(page, "Gate")).toContainText("4 admitted");
  await expect(chartOf(page, "Refusals")).toContainText("Remedy: send protobuf or JSON");
});

test.describe(() => {
  const replica = join(tmpdir(), `cliffless-replica-${process.pid}`);
  test.use({ flags: `--replicate-to ${replica} --replicate-interval 10ms` });

  test("a replica that fails is warned of", async ({ page, server, open }) => {
    await open("system");
    await expect(page.getByText("up to date")).toBeVisible();
    rmSync(replica, { recursive: true });
    await server.send(...INCIDENT);
    await expect(async () => {
      await page.reload();
      await expect(page.getByText("The replica is failing, and lacks 94 rows.")).toBeVisible();
    }).toPass();
    await expect(page.getByText(/s behind/)).toBeVisible();
  });
});

test("an endpoint's failed traces are not those of a call with the same name", async ({
  page,
  server,
  open,
}) => {
  const call = { trace: 2, id: 2, parent: 1, name: "GET", error: "retried", ms: 1 };
  await server.send(
    spans("shop", [
      { trace: 1, name: "GET", error: "down", ms: 70 },
      { trace: 2, name: "GET" },
      call,
    ]),
  );
  await open("endpoints/one?service=shop&name=GET");
  await expect(rowsOf(page, "Failed traces")).toHaveText([/70 ms/]);
});
