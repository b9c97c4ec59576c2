import { expect, test } from "./server";
import { logs, spans, times, traceId } from "./telemetry";

// An answer is cut at 4 MiB, and a list has a rest from about 8,000 groups.
test.use({ flags: "--memory-limit 512MiB --engine sqlite" });

const wide = (number: number) => `${number} ${"w".repeat(500_000)}`;

test("logs, a trace and completion say that they are cut", async ({ page, server, open }) => {
  await server.send(
    ...times(10, (n) => logs("shop", [{ body: wide(n) }])),
    ...times(40, (n) => spans("shop", [{ trace: 1, id: n + 1, attrs: { prompt: wide(n) } }])),
  );
  await open("logs");
  const notice = page.getByRole("status").filter({ hasText: "was cut" });
  await notice.getByRole("button", { name: "Show more" }).click();
  await expect(notice).toHaveCount(0);

  await open(`traces/${traceId(1)}`);
  await expect(notice).toContainText("earliest 8 spans");

  await open("traces");
  await page.getByRole("combobox", { name: "Filter by attribute" }).click();
  await expect(page.getByRole("option", { name: "Too large to offer all" })).toBeVisible();
});

test("too many endpoints have a rest, which a search reaches", async ({ page, server, open }) => {
  await server.send(
    spans(
      "shop",
      times(10_000, (n) => ({ trace: n + 1, name: `job n${n}` })),
    ),
  );
  await open("endpoints");
  const notice = page.getByRole("status").filter({ hasText: "too many endpoints" });
  await expect(notice).toBeVisible();
  await open("endpoints?q=job n4999");
  await expect(page.getByRole("link", { name: "job n4999" })).toBeVisible();
  await expect(notice).toHaveCount(0);
});
