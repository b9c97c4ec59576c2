// How requests are counted and shown, from the overview to a trace.

import { addFilter, paramsOf, rowsOf, tileOf } from "./reading";
import { expect, test } from "./server";
import { logs, spans, times, traceId } from "./telemetry";

const [SERVER, CLIENT] = [2, 3];

const served = (trace: number, route: string, rest = {}) => ({
  ...{ trace, kind: SERVER, name: "GET" },
  attrs: { "http.request.method": "GET", "http.route": route },
  ...rest,
});

const queries = (trace: number, count: number) =>
  times(count, (n) => ({ trace, id: n + 2, parent: 1, kind: CLIENT, name: "SELECT", ms: 1 }));

test("services are judged by their requests, as the tiles are", async ({ page, server, open }) => {
  await server.send(
    spans("ledger", [
      served(1, "/sum", { error: "down", ms: 2000 }),
      served(2, "/sum", { ms: 2000 }),
      ...queries(1, 80),
    ]),
    spans(
      "front",
      times(10, (n) => served(10 + n, "/", { error: n ? undefined : "down" })),
    ),
    spans(
      "cron",
      times(4, (n) => ({ trace: 30 + n, kind: CLIENT, error: n ? undefined : "down" })),
    ),
  );
  await open();
  await expect(rowsOf(page, "Services")).toHaveText([
    /^ledger2.*50%(2|1\.99|2\.0\d) s/,
    /^cronNo requests, so the figures are of its 4 spans.*25%/,
    /^front10.*10%/,
  ]);
  await expect(tileOf(page, "Requests")).toHaveText("12");
  await expect(page.getByText("≈")).toHaveCount(0);
  await page.getByRole("link", { name: "cron" }).click();
  await expect(rowsOf(page, "Traces")).toHaveCount(1);
  await open("?service=ledger");
  await expect(tileOf(page, "Failed")).toHaveText("50%");
});

test("figures from sampled traces are shown as estimates", async ({ page, server, open }) => {
  await server.send(
    spans("shop", [
      ...times(3, (n) => served(n + 1, "/items", { traceState: "ot=th:e" })),
      served(4, "/items", { error: "down" }),
      served(5, "/exact"),
    ]),
  );
  const note = page.getByText("≈ marks an estimate");
  await open();
  await expect(tileOf(page, "Requests")).toHaveText("≈ 26");
  await expect(tileOf(page, "Failed")).toHaveText("≈ 3.85%");
  await expect(rowsOf(page, "Services")).toHaveText([/^shop≈\s26.*≈\s3\.85%/]);
  await expect(note).toBeVisible();
  await page.getByRole("link", { name: "shop" }).click();
  await expect(rowsOf(page, "Endpoints")).toHaveText([/≈\s25≈\s1≈\s4%/, /^GET \/exact[^≈]*$/]);
  await expect(note).toBeVisible();
  await page.getByRole("link", { name: "GET /items" }).click();
  await expect(tileOf(page, "Requests")).toHaveText("≈ 25");
  await expect(note).toBeVisible();
});

test("a filter leaves health checks out of the overview, and goes along", async ({
  page,
  server,
  open,
}) => {
  await server.send(
    spans("shop", [
      ...times(19, (n) => served(n + 1, "/ping")),
      served(20, "/pay", { error: "down" }),
    ]),
    logs("shop", [{ body: "pong", attrs: { "http.route": "/ping" } }, { body: "declined" }]),
  );
  await open();
  await expect(tileOf(page, "Failed")).toHaveText("5%");
  await addFilter(page, "http.route!=/ping");
  await expect(tileOf(page, "Failed")).toHaveText("100%");
  await expect(rowsOf(page, "Services")).toContainText(["100%"]);
  await expect(tileOf(page, "Logs")).toHaveText("1");
  await tileOf(page, "Logs").getByRole("link").click();
  await expect(page.getByText("1 log, newest first")).toBeVisible();
  await page.goBack();
  await page.getByRole("link", { name: "shop" }).click();
  await expect(rowsOf(page, "Endpoints")).toHaveText([/^GET \/pay/]);
  await rowsOf(page, "Endpoints").click();
  await expect(rowsOf(page, "Failed traces")).toHaveCount(1);
  expect(paramsOf(page).get("attr")).toBe("http.route!=/ping");
});

test("unmatched paths and masked ids lead to their spans", async ({ page, server, open }) => {
  const bare = (trace: number, path: string, status: number) => ({
    ...{ trace, kind: SERVER, name: "GET" },
    attrs: { "http.request.method": "GET", "url.path": path, "http.response.status_code": status },
  });
  await server.send(
    spans("shop", [bare(1, "/.env", 404), bare(2, "/admin.php", 404), bare(3, "/carts/81", 200)]),
  );
  await open("endpoints");
  await expect(rowsOf(page, "Endpoints").first()).toContainText("match no route");
  for (const [name, count, path] of [
    ["(unmatched)", 2, /\/\.env|\/admin\.php/],
    ["GET /carts/{id}", 1, /\/carts\/81/],
  ] as const) {
    await open("endpoints");
    await page.getByRole("link", { name }).click();
    await expect(rowsOf(page, "Slow traces")).toHaveCount(count);
    await page.getByRole("link", { name: "Refine the search" }).click();
    await expect(rowsOf(page, "Traces")).toHaveCount(count);
    await rowsOf(page, "Traces").first().click();
    await expect(page.getByRole("complementary")).toContainText(path);
  }
});

test("a trace's page and its row agree on which spans failed", async ({ page, server, open }) => {
  const child = (id: number, name: string, attrs, code = 0) => ({
    ...{ trace: 1, id, parent: 1, name, attrs, ago: 60 - id },
    status: { code },
  });
  await server.send(
    spans("shop", [
      { trace: 1 },
      child(2, "excused", { "http.response.status_code": 503 }, 1),
      child(3, "missing", { "rpc.grpc.status_code": 5 }),
      child(4, "numbered", { "rpc.grpc.status_code": 14 }),
      child(5, "named", { "rpc.response.status_code": "Data_Loss" }),
      child(6, "old", { "http.status_code": "502" }),
    ]),
  );
  await open("traces");
  await expect(rowsOf(page, "Traces").getByRole("cell").last()).toHaveText("3");
  await rowsOf(page, "Traces").click();
  const failed = page.getByRole("treeitem").filter({ has: page.getByLabel("Failed") });
  await expect(failed).toHaveText([/numbered/, /named/, /old/]);
});

test("≠ beside a span's value leaves out its whole trace, and says so", async ({
  page,
  server,
  open,
}) => {
  await server.send(
    spans("shop", [
      { trace: 1, name: "theirs", attrs: { tenant: "north" } },
      ...queries(1, 1),
      { trace: 2, name: "ours" },
    ]),
  );
  await open(`traces/${traceId(1)}?show=theirs`);
  await page.getByRole("link", { name: "Traces with no span of this value: tenant" }).click();
  await expect(rowsOf(page, "Traces")).toHaveText([/^ours/]);
  await expect(page.getByText("leaves out a whole trace")).toBeVisible();
});
