import { drag, linesOf } from "./reading";
import { expect, test } from "./server";
import { INCIDENT, logs, spanId, spans, times, traceId } from "./telemetry";

test("a span shows its attributes, events, links and logs", async ({ page, server, open }) => {
  await server.send(...INCIDENT);
  await open(`traces/${traceId(1)}`);
  await page.getByRole("treeitem", { name: "charge card" }).click();
  await page.reload();
  const details = page.getByRole("complementary");
  await expect(details).toContainText(/server\.addressbank\.example.*at charge \(pay\.js:12\)/s);
  await expect(linesOf(page, "Logs of the span")).toHaveText(["the bank did not answer"]);
  await details.getByRole("link", { name: traceId(2) }).click();
  await expect(page.getByRole("treeitem", { selected: true })).toContainText("4 s");
});

test("the keyboard walks and folds the tree, and a drag zooms in", async ({
  page,
  server,
  open,
}) => {
  await server.send(...INCIDENT);
  await open(`traces/${traceId(1)}`);
  const rows = page.getByRole("treeitem");
  for (const key of ["ArrowDown", "ArrowDown", "ArrowLeft", "ArrowLeft"])
    await page.getByRole("tree").press(key);
  await expect(rows).toHaveText([/POST \/pay \+1/]);
  await page.getByRole("button", { name: "Next error" }).click();
  await expect(page.getByRole("treeitem", { selected: true })).toContainText("charge card");
  await drag(page.getByTitle("Drag to zoom in"), 0.05, 0.25);
  await expect(rows.last()).not.toContainText("150 ms");
  await page.getByRole("link", { name: "Show the whole time" }).click();
  await expect(rows.last()).toContainText("150 ms");
});

test("every span is shown, whatever its parent", async ({ page, server, open }) => {
  const parents = {
    orphan: [1, 99],
    sibling: [2, 99],
    own: [3, 3],
    ping: [4, 5],
    pong: [5, 4],
    twin: [1, 99],
  };
  const list = Object.entries(parents).map(([name, [id, parent]], n) => ({
    trace: 1,
    id,
    parent,
    name,
    ago: 60 - n,
  }));
  await server.send(spans("shop", list));
  await open(`traces/${traceId(1)}`);
  const names = [/^Missing span/, /^orphan/, /^sibling/, /^twin/, /^own/, /^ping/, /^pong/];
  await expect(page.getByRole("treeitem")).toHaveText(names);
  await expect(page.getByRole("treeitem", { level: 2 })).toHaveCount(4);
});

test("of 10,000 spans, each under the last, only a screenful is drawn", async ({
  page,
  server,
  open,
}) => {
  await server.send(
    spans(
      "shop",
      times(10_000, (n) => ({ trace: 1, id: n + 1, parent: n, name: `step-${n}.` })),
    ),
  );
  await open(`traces/${traceId(1)}`);
  await expect(page.getByText("10,000 spans")).toBeVisible();
  await page.getByRole("tree").press("End");
  await expect(page.getByRole("treeitem", { name: "step-9999." })).toBeInViewport();
  await page.getByRole("searchbox").fill("step-5000.");
  await page.getByRole("button", { name: "Next of 1" }).click();
  await expect(page.getByRole("treeitem", { name: "step-5000." })).toBeInViewport();
  expect(await page.getByRole("treeitem").count()).toBeLessThan(100);
});

test("a pasted id opens its trace, however old", async ({ page, server, context, open }) => {
  await server.send(
    spans("shop", [{ trace: 1, name: "long ago", ago: 1e7 }]),
    logs("shop", [{ body: "unsampled", trace: 2 }]),
  );
  await context.grantPermissions(["clipboard-write"]);
  await open("logs");
  await page.evaluate(
    (text) => navigator.clipboard.writeText(text),
    `00-${traceId(1)}-00f067aa0ba902b7-01`,
  );
  await page.keyboard.press("ControlOrMeta+V");
  await expect(page.getByRole("heading", { name: "long ago" })).toBeVisible();

  await page.getByLabel("Trace id").fill(traceId(2).toUpperCase());
  await page.keyboard.press("Enter");
  await expect(page.getByText("No span of this trace is stored")).toBeVisible();
  await expect(linesOf(page, "Logs of the trace")).toHaveText(["unsampled"]);
});

test("a held key outruns the address, which catches up", async ({ page, server, open }) => {
  await server.send(
    spans(
      "shop",
      times(300, (n) => ({ trace: 1, id: n + 1 })),
    ),
  );
  await open(`traces/${traceId(1)}`);
  const writes = await page.getByRole("tree").evaluate(async (tree) => {
    let writes = 0;
    window.navigation.addEventListener("navigate", () => writes++);
    for (let n = 0; n < 250; n++) {
      await Promise.resolve(tree.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowDown" })));
    }
    return writes;
  });
  // Chromium ignores all past 200.
  expect(writes).toBeLessThan(200);
  await expect(page).toHaveURL(new RegExp(`span=${spanId(250)}`));
});

test("a 16-digit id opens its trace, but other pasted text stays text", async ({
  page,
  server,
  context,
  open,
}) => {
  const short = "7c01d2e3f4a5b697";
  const full = short.padStart(32, "0");
  await server.send(spans("shop", [{ trace: 1, traceId: full, name: "from zipkin" }]));
  await context.grantPermissions(["clipboard-write"]);
  const paste = async (text: string) => {
    await page.evaluate((text) => navigator.clipboard.writeText(text), text);
    await page.keyboard.press("ControlOrMeta+V");
  };
  await open(`traces/${short}`);
  await expect(page.getByText(full)).toBeVisible();
  await page.getByRole("searchbox").focus();
  await paste("00f067aa0ba902b7");
  await expect(page.getByRole("searchbox")).toHaveValue("00f067aa0ba902b7");

  await open("system");
  await expect(page.getByText("The ingest gate")).toBeVisible();
  for (const text of ["1700000000123456", "dead-beef-cafe-f00d", "decade"]) await paste(text);
  await expect(page).toHaveURL(/system$/);
  await paste(short);
  await expect(page.getByRole("heading", { name: "from zipkin" })).toBeVisible();

  await open("system");
  await page.getByLabel("Trace id").fill(short.toUpperCase());
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { name: "from zipkin" })).toBeVisible();
});
