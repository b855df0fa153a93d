import type { Page } from "playwright-core";
import { expect } from "vitest";
import { PATIENTLY, PLAIN, type Scenario } from "./reader.js";

/** What a newcomer searches for, and the guide that must be among the first results. */
const SEARCHES = {
  quantization: "guide/quantizing",
  "function calling": "guide/tools",
  webgpu: "guide/browser",
  matmul: "guide/",
  "KV cache": "guide/",
  "flash attention": "guide/",
  "continuous batching": "guide/",
  "speculative decoding": "guide/",
};

async function search(page: Page): Promise<void> {
  await page.getByRole("button", { name: "Search" }).click();
  const results = page.locator(".VPLocalSearchBox a.result");
  const missed: string[] = [];
  for (const [query, guide] of Object.entries(SEARCHES)) {
    await page.getByRole("searchbox").fill("");
    await expect.poll(() => results.count(), PATIENTLY).toBe(0);
    await page.getByRole("searchbox").fill(query);
    await results.or(page.locator(".no-results")).first().waitFor();
    const links = await results.evaluateAll((all) => all.slice(0, 3).map((link) => link.getAttribute("href") ?? ""));
    if (!links.some((link) => link.includes(guide))) missed.push(`${query}: ${links}`);
  }
  expect(missed).toEqual([]);
}

async function fitsAPhone(page: Page): Promise<void> {
  const links = await page.locator(".VPSidebar a").evaluateAll((all: HTMLAnchorElement[]) => all.map((a) => a.href));
  // The examples' own scenarios measure them, with their results on the page.
  const pages = links.filter((link) => !link.includes("/examples/"));
  expect(pages.length).toBeGreaterThan(30);
  const wide: string[] = [];
  for (const url of pages) {
    await page.goto(url);
    await page.locator(".vp-doc h1").waitFor();
    const excess = await page.evaluate(async () => {
      await document.fonts.ready;
      return document.documentElement.scrollWidth - innerWidth;
    });
    if (excess > 0) wide.push(`${url}: ${excess} px`);
  }
  expect(wide).toEqual([]);
}

const path = "guide/start";
export const MANUAL: Scenario[] = [
  { name: "a search for the field's words finds a guide", path, in: [PLAIN], drive: search },
  { name: "no page scrolls sideways on a phone", path, in: [PLAIN], drive: fitsAPhone },
];
