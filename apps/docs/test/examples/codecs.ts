import type { Page } from "playwright-core";
import { expect } from "vitest";
import { choice, PLAIN, type Scenario, shown } from "./reader.js";

async function codecs(page: Page): Promise<void> {
  await shown(page, page.getByText("32 values in 18 bytes"));
  expect(await page.locator(".byte .used").count()).toBe(16 + 4);
  await choice(page, "Format").selectOption("q6_k");
  await shown(page, page.getByText("256 values in 210 bytes"));
  expect(await page.locator(".byte span").count()).toBe(210 * 8);
  const [bits, error] = await page.locator(".figures dd").allInnerTexts();
  expect(bits).toBe("6.56");
  expect(Number.parseFloat(error)).toBeCloseTo(1.7, 0);
  await page.getByRole("slider").press("End");
  await shown(page, page.getByText("make value 255"));
}

export const CODECS: Scenario[] = [
  {
    name: "the codec explorer shows a block's bits and its error",
    path: "examples/codecs",
    in: [PLAIN],
    drive: codecs,
  },
];
