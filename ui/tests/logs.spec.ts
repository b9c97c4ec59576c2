import { linesOf } from "./reading";
import { expect, test } from "./server";
import { logs, times } from "./telemetry";

const numbered = (count: number, word = "line", newest = 60) =>
  times(count, (n) => ({ body: `${word} ${n}`, ago: newest + n / 10 }));

test("a word is plain text in any case, and its match is marked and in sight", async ({
  page,
  server,
  open,
}) => {
  const bodies = [`${"padding ".repeat(200)}Cost (A+B) rose`, "cost AAB rose"];
  await server.send(
    logs(
      "shop",
      bodies.map((body) => ({ body, severity: "WARN" })),
    ),
  );
  await open("logs");
  await page.getByRole("searchbox").fill("(a+b)");
  await expect(linesOf(page, "Logs")).toHaveCount(1);
  await expect(page.locator("mark")).toHaveText("(A+B)");
  await expect(page.locator("mark")).toBeInViewport();
  await expect(page.locator("figcaption button")).toHaveText(["WARN"]);
});

test("filters complete, and a record's values filter by a click", async ({
  page,
  server,
  open,
}) => {
  const id = 9_007_199_254_740_993n;
  await server.send(
    logs("shop", [
      { body: "one", ago: 3, attrs: { region: "eu", "a=b": id } },
      { body: "two", ago: 2, attrs: { region: "eu", "a=b": id - 1n } },
      { body: "three", ago: 1, attrs: { region: "us" } },
    ]),
  );
  await open("logs");
  await page.getByRole("combobox", { name: "Filter by attribute" }).fill("reg");
  await page.getByRole("option", { name: "region=" }).click();
  await expect(page.getByRole("listbox").getByRole("option")).toHaveText([
    "region=eu",
    "region=us",
  ]);
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await expect(linesOf(page, "Logs")).toHaveText(["two", "one"]);

  await linesOf(page, "Logs").last().click();
  await page.getByRole("link", { name: "Only this value: a=b" }).click();
  await expect(linesOf(page, "Logs")).toHaveText(["one"]);
  await page.goBack();
  await page.getByRole("link", { name: "All but this value: a=b" }).click();
  await page.getByRole("link", { name: "Remove region=eu" }).click();
  await expect(linesOf(page, "Logs")).toHaveText(["three", "two"]);
});

test("surrounding lines are the same process's, whatever the search", async ({
  page,
  server,
  open,
}) => {
  await server.send(
    logs("shop", numbered(60), { "host.name": "a" }),
    logs("shop", numbered(60, "other"), { "host.name": "b" }),
  );
  await open("logs?q=line+30");
  await linesOf(page, "Logs").click();
  await page.getByRole("button", { name: "Surrounding lines" }).click();
  await page.reload();
  const dialog = page.getByRole("dialog");
  await expect(dialog.locator("[aria-current=true] .body")).toHaveText("line 30");
  await expect(dialog.locator("[aria-current=true]")).toBeInViewport();
  await dialog.getByRole("button", { name: "Earlier" }).click();
  await expect(dialog.locator(".body")).toHaveText(times(54, (n) => `line ${59 - n}`));
  await page.keyboard.press("Escape");
  await expect(page).not.toHaveURL(/around/);
});

test("scrolling pages to the end, and repeats nothing", async ({ page, server, open }) => {
  await server.send(logs("shop", numbered(250)));
  await open("logs");
  await expect(page.getByText("250 logs")).toBeVisible();
  await expect(linesOf(page, "Logs")).toHaveCount(100);
  await server.send(logs("shop", numbered(5, "late", 70)));
  for (const count of [200, 250]) {
    await linesOf(page, "Logs").last().scrollIntoViewIfNeeded();
    await expect(linesOf(page, "Logs")).toHaveCount(count);
  }
  await expect(linesOf(page, "Logs")).toHaveText(times(250, (n) => `line ${n}`));
});

test("the live tail follows the search, and keeps the reader's place", async ({
  page,
  server,
  open,
}) => {
  await server.send(logs("shop", numbered(90)));
  await open("logs?q=line&live=1");
  await expect(page.getByText("Waiting for new logs")).toBeVisible();
  await server.send(logs("shop", [{ body: "new line" }, { body: "noise" }]));
  await expect(linesOf(page, "New logs")).toHaveText(["new line"]);

  const read = page.getByText("line 70", { exact: true });
  await read.scrollIntoViewIfNeeded();
  await expect(page.getByText("Paused while you read")).toBeAttached();
  const place = await read.boundingBox();
  await server.send(logs("shop", numbered(20, "newer line", 1)));
  await expect(page.getByRole("button", { name: "Show 20 new logs" })).toBeVisible();
  expect(await read.boundingBox()).toEqual(place);
  await page.getByRole("button", { name: "Show 20 new logs" }).click();
  await expect(linesOf(page, "New logs")).toHaveCount(21);
  await expect(linesOf(page, "New logs").first()).toBeInViewport();
});

test("the live tail outlasts a restart, and owns up to a flood", async ({ page, server, open }) => {
  await open("logs");
  await page.getByRole("button", { name: "Live tail" }).click();
  await expect(page.getByText("Waiting for new logs")).toBeVisible();
  await server.stop();
  await expect(page.getByText("Reconnecting")).toBeVisible();
  await server.start();
  await server.send(logs("shop", [{ body: "meanwhile" }]));
  await expect(linesOf(page, "New logs")).toHaveText(["meanwhile"]);
  await server.send(logs("shop", numbered(500)));
  await expect(page.getByText("Some logs are left out here")).toBeAttached();
});

test("the live tail waits for the focus, but not for a record that is not shown", async ({
  page,
  server,
  open,
}) => {
  await open("logs?live=1&open=gone");
  await expect(page.getByText("Waiting for new logs")).toBeVisible();
  await server.send(logs("shop", [{ body: "first" }]));
  await page.getByRole("button", { name: "first" }).press("Shift");
  await server.send(logs("shop", [{ body: "second" }]));
  await expect(page.getByRole("button", { name: "Show 1 new log" })).toBeVisible();
});

test("the live tail lets go while hidden, and after a silence", async ({ page, open }) => {
  const isTail = (request) => request.url().includes("/tail?");
  const dropped = (cause) => Promise.all([page.waitForEvent("requestfailed", isTail), cause()]);
  const connected = (cause) => Promise.all([page.waitForResponse(isTail), cause()]);
  const hide = (hidden) => () =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, hidden);
  await page.clock.install();
  await connected(() => open("logs?live=1"));
  await dropped(hide(true));
  await connected(hide(false));
  await connected(() =>
    expect(async () => {
      await page.clock.fastForward("00:45");
      await expect(page.getByText("Reconnecting")).toBeVisible({ timeout: 500 });
    }).toPass(),
  );
});

test("a log's link and its surroundings find it among many of one time", async ({
  page,
  server,
  open,
}) => {
  await server.send(
    logs(
      "shop",
      times(80, (n) => ({ body: `burst ${n}` })),
    ),
  );
  await open("logs?q=burst+70");
  await linesOf(page, "Logs").click();
  await page.getByRole("link", { name: "Link to this log" }).click();
  await expect(linesOf(page, "Logs")).toHaveCount(80);
  await page.getByRole("button", { name: "Surrounding lines" }).click();
  await expect(page.getByRole("dialog").locator("[aria-current=true]")).toBeInViewport();
});

test("a page that arrives between two frames is shown once", async ({ page, server, open }) => {
  const bodies = times(80, (n) => `burst ${n}`);
  await server.send(
    logs(
      "shop",
      bodies.map((body) => ({ body })),
    ),
  );
  await page.clock.install();
  await open("logs?q=burst+70");
  await linesOf(page, "Logs").click();
  await page.clock.pauseAt(Date.now() + 60_000);
  await page.getByRole("button", { name: "Surrounding lines" }).click();
  const dialog = page.getByRole("dialog");
  await expect(async () => {
    await page.clock.fastForward(50);
    expect(await dialog.locator("[aria-current=true]").count()).toBeGreaterThan(0);
  }).toPass({ intervals: [200] });
  await expect(dialog.locator(".body")).toHaveText(bodies.slice(0, 75));
});
