// Ways to read a page as its user does.

import { type Locator, type Page, expect } from "@playwright/test";

export const rowsOf = (page: Page, table: string) =>
  page.getByRole("table", { name: table, exact: true }).locator("tbody tr");

export const linesOf = (page: Page, list: string) =>
  page.getByRole("list", { name: list, exact: true }).locator(".body");

export const chartOf = (page: Page, title: string) =>
  page.getByRole("region", { name: title, exact: true });

export const tileOf = (page: Page, name: string) =>
  page
    .locator(".tiles div")
    .filter({ has: page.getByText(name, { exact: true }) })
    .locator("dd");

export const paramsOf = (page: Page) => new URLSearchParams(page.url().split("?")[1]);

/** Points at the middle of a chart, which must then show each of `values`. */
export async function expectValues(chart: Locator, ...values: string[]) {
  await expect(async () => {
    await chart.getByRole("heading").hover();
    await chart.locator(".u-over").hover();
    await expect(chart.locator(".tip p")).toHaveText(values, { timeout: 500 });
  }).toPass();
}

export async function addFilter(page: Page, condition: string) {
  await page.getByRole("combobox", { name: "Filter by attribute" }).fill(condition);
  await page.keyboard.press("Enter");
}

export async function drag(area: Locator, start: number, end: number) {
  await area.hover();
  const { x, y, width, height } = await area.boundingBox();
  const { mouse } = area.page();
  await mouse.move(x + start * width, y + height / 2);
  await mouse.down();
  await mouse.move(x + end * width, y + height / 2, { steps: 3 });
  await mouse.up();
}
