// What the scenarios share. Each is what a reader does on one page, and what they should then see.
import type { Locator, Page } from "playwright-core";
import { expect } from "vitest";

export interface Setting {
  readonly webgpu: boolean;
  readonly isolated: boolean;
}

export const PLAIN: Setting = { webgpu: false, isolated: false };
export const ISOLATED: Setting = { webgpu: false, isolated: true };
export const GPU: Setting = { webgpu: true, isolated: false };
export const ISOLATED_GPU: Setting = { webgpu: true, isolated: true };
export const SETTINGS = [PLAIN, ISOLATED, GPU, ISOLATED_GPU];

export interface Scenario {
  readonly name: string;
  readonly path: string;
  /** The settings that could change what it sees. Isolation matters only to the CPU's threads and to other origins. */
  readonly in: readonly Setting[];
  /** Another origin that the page may ask. */
  readonly asks?: string;
  drive(page: Page, setting: Setting): Promise<void>;
}

export const MARKUP = "<img src=x onerror=alert(1)>";
export const PATIENTLY = { timeout: 300_000 };

export const button = (page: Page, name: string): Locator => page.getByRole("button", { name, exact: true });
export const choice = (page: Page, name: string): Locator => page.getByRole("combobox", { name });

/** Waits for something to appear, and fails at once if the example shows an error instead. */
export async function shown(page: Page, wanted: Locator): Promise<void> {
  await wanted.or(page.getByRole("alert")).first().waitFor();
  expect(await page.getByRole("alert").allTextContents()).toEqual([]);
}

/** Two clicks on one spot, whatever is there by the second, at a person's pace. */
export async function doubleClick(target: Locator): Promise<void> {
  await target.dblclick({ delay: 40 });
}

/** Follows the link to the next page, and comes back. */
export async function leaveAndGoBack(page: Page): Promise<void> {
  const title = await page.locator("h1").innerText();
  await page.locator(".pager-link.next").click();
  await page.locator("h1", { hasNotText: title }).waitFor();
  await page.goBack();
  await page.locator("h1", { hasText: title }).waitFor();
}
