import { expect, test } from "./server";
import { exception, logs, spans, traceId } from "./telemetry";

const stack = (message: string) => `StockError: ${message}\n    at reserve (/app/stock.js:8:3)`;

test.beforeEach(async ({ server }) => {
  const thrown = ["no pears", "no plums", "no plums"].map((message, n) => ({
    ...{ trace: n + 1, ago: 60 - n },
    events: [exception("StockError", message, stack(message), 60 - n)],
  }));
  const attrs = {
    "exception.type": "StockError",
    "exception.message": "no figs",
    "exception.stacktrace": stack("no figs"),
  };
  await server.send(spans("shop", thrown), logs("shop", [{ body: "failed", ago: 5, attrs }]));
});

test("a group lists its messages, and has a trace though its newest had none", async ({
  page,
  open,
}) => {
  await open("exceptions");
  await page.getByRole("button", { name: "no figs" }).click();
  const messages = page.getByRole("list", { name: "Commonest messages" }).getByRole("listitem");
  await expect(messages).toHaveText(["2 × no plums", /1 × no (figs|pears)/, /1 × no (figs|pears)/]);
  await page.getByRole("link", { name: "Open an example trace" }).click();
  await expect(page.getByText(traceId(3))).toBeVisible();
});

test("a search shows the message that matched, though it is not the newest", async ({
  page,
  open,
}) => {
  await open("exceptions?q=PEAR");
  await expect(page.locator("button.group")).toHaveText([/no pears4/]);
  await expect(page.locator("mark")).toHaveText("pear");
});
