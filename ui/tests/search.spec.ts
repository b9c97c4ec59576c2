// The log search, and what it marks.

import { linesOf } from "./reading";
import { expect, test } from "./server";
import { logs, times } from "./telemetry";

const searching = (text: string) => `logs?search=${encodeURIComponent(text)}`;

test("each kind of term is marked, in the body or in the field that matched", async ({
  page,
  server,
  open,
}) => {
  await server.send(
    logs("shop", [
      { body: "Queue mail is FULL", ago: 7 },
      { body: "queue sms is full, retrying", ago: 6 },
      { body: "parcel sent", ago: 5, attrs: { parcel: { code: "ZB-902" }, weight: 3 } },
      { body: "answered", ago: 4, attrs: { "http.status_code": "503" } },
      { body: 'stage=pack why="no tape" took=12', ago: 3 },
      { body: '{"msg":"caf\\u00e9 shut","shift":{"id":4}}', ago: 2 },
      { body: "GET /api/carts", ago: 1 },
    ]),
  );
  await open("logs");
  await expect(page.getByText("A log must match every term")).toBeVisible();
  for (const [search, marks, fields] of [
    ["full queue -retrying", ["Queue", "FULL"], []],
    ['"mail is" is', ["mail is"], []],
    [String.raw`/(?P<kind>SMS)\s[[:alpha:]]+/`, ["sms is"], []],
    ["zb-9", ["ZB-9"], ["parcel.code=ZB-902"]],
    [
      String.raw`sent /^zb-\d+$/ weight<5`,
      ["sent", "ZB-902", "3"],
      ["parcel.code=ZB-902 weight=3"],
    ],
    ["http.response.status_code>=500", ["503"], ["http.status_code=503"]],
    ['why="no tape"', ['why="no tape"'], []],
    ["café shift.id=4", ["café", "4"], ["msg=café shut shift.id=4"]],
    ["stage = pack “no tap", ["stage=pack", "no tap"], []],
    ["/api/carts", ["/api/carts"], []],
  ] as const) {
    await page.getByRole("searchbox").fill(search);
    await expect(linesOf(page, "Logs"), search).toHaveCount(1);
    await expect(page.locator("mark"), search).toHaveText(marks);
    await expect(page.locator(".matched"), search).toHaveText(fields);
  }
});

test("an address with q is still plain text in the body", async ({ page, server, open }) => {
  await server.send(logs("shop", [{ body: 'ran -v "a' }, { body: "ran", attrs: { k: '-v "a' } }]));
  await open(`logs?q=${encodeURIComponent('-v "a')}`);
  await expect(linesOf(page, "Logs")).toHaveText(['ran -v "a']);
  await expect(page.locator("mark")).toHaveText('-v "a');
  await page.getByRole("link", { name: 'Remove body has: -v "a' }).click();
  await expect(linesOf(page, "Logs")).toHaveCount(2);
});

test("a malformed search shows the server's message, once", async ({ page, server, open }) => {
  await server.send(logs("shop", [{ body: "one" }]));
  const refusal = await fetch(`${server.url}api/v1/logs?search=/(one/`);
  const { message } = (await refusal.json()).error;
  for (const at of ["logs", "logs?live=1"]) {
    await open(at);
    await expect(linesOf(page, "Logs")).toHaveCount(1);
    await page.getByRole("searchbox").fill("/(one/");
    await expect(page.getByRole("alert")).toContainText([message], { ignoreCase: true });
    await expect(page.getByRole("alert")).toHaveCount(1);
  }
});

test("no pattern freezes the page or throws", async ({ page, server, open }) => {
  await server.send(
    logs(
      "shop",
      times(100, (n) => ({ body: `${"a".repeat(5000)}! end ${n}` })),
    ),
  );
  await open(searching("/(a+)+$|end/"));
  await expect(page.locator("mark").first()).toHaveText("end");
  // One is costly even in linear time, one matches nothing at every place, and one is Rust's alone.
  for (const pattern of ["/(?:a?){300}b|end/", "/x*/", "/(?x) e n d/"]) {
    await open("system");
    await open(searching(pattern));
    await linesOf(page, "Logs").nth(99).click();
    await expect(page.getByRole("button", { name: "Surrounding lines" })).toBeVisible();
  }
});

test("the live tail follows a search and marks it", async ({ page, server, open }) => {
  await open(`${searching(String.raw`/job \d+/ -done`)}&live=1`);
  await expect(page.getByText("Waiting for new logs")).toBeVisible();
  await server.send(logs("shop", [{ body: "job 12 began" }, { body: "job 11 done" }]));
  await expect(linesOf(page, "New logs")).toHaveText(["job 12 began"]);
  await expect(page.locator("mark")).toHaveText("job 12");
});

test("the volume gives the count where the list has only a bound", async ({
  page,
  server,
  open,
}) => {
  await server.send(
    logs(
      "shop",
      times(1234, (n) => ({ body: "hit", ago: 60 + n, severity: n % 2 ? "INFO" : "WARN" })),
    ),
  );
  // A real bound takes over 260,000 rows, so a real answer is given one.
  await page.route("**/api/v1/logs?*", async (route) => {
    const answer = await (await route.fetch()).json();
    await route.fulfill({ json: { ...answer, total: 100, total_exact: false } });
  });
  await open(searching("hit"));
  await expect(page.getByText("1,234 logs, newest first", { exact: true })).toBeVisible();
  await page.route("**/api/v1/logs/volume?*", (route) => route.abort());
  await page.reload();
  await expect(page.getByText("At least 100 logs")).toBeVisible();
});
