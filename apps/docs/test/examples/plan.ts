import { readFileSync } from "node:fs";
import type { Page } from "playwright-core";
import { expect } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { button, choice, ISOLATED_GPU, MARKUP, PLAIN, type Scenario, type Setting, shown } from "./reader.js";

async function marksChanges(page: Page, { webgpu }: Setting): Promise<void> {
  await shown(page, page.locator(".graph").getByText("act int8/g32"));
  expect(await choice(page, "Backend").inputValue()).toBe(webgpu ? "gpu" : "cpu");
  expect(await page.locator(".fused").count()).toBeGreaterThan(0);
  expect(await page.locator(".graph mark").count()).toBe(0);
  const rights = await page.locator(".steps > *").evaluateAll((all) => all.map((s) => s.getBoundingClientRect().right));
  expect(Math.max(...rights)).toBeLessThan(page.viewportSize()?.width ?? 0);

  await choice(page, "Policy").selectOption("exact");
  await shown(page, page.locator("mark", { hasText: "cache f32" }));
  expect(await page.locator(".graph").getByText("act int8/g32").count()).toBe(0);
  expect(await page.getByRole("status").innerText()).toMatch(/compared with .PU · fast · one token: .*nodes removed/);
  if (!webgpu) return;

  await choice(page, "Step").selectOption("A prompt");
  await shown(page, page.getByText("compared with GPU · exact · one token"));
  expect(await page.locator(".kernel mark[title]").count()).toBeGreaterThan(0);
  expect(await page.locator(".regrouped mark.fusion").count()).toBeGreaterThan(0);
}

async function files(page: Page): Promise<void> {
  const title = page.locator(".live h2");
  const input = page.getByLabel("Drop or choose a GGUF");
  await shown(page, title);
  const gguf = readFileSync(golden("models/llama-kquant/model-Q4_K_M.gguf"));
  const file = { name: `${MARKUP}.gguf`, mimeType: "application/octet-stream", buffer: gguf };
  await input.setInputFiles(file);
  await shown(page, page.getByText("weight q4_k->"));
  expect(await title.innerText()).toBe(file.name);
  // Playwright always sends an event. A browser sends none if the input still holds the file that is chosen.
  expect(await input.inputValue()).toBe("");

  const dataTransfer = await page.evaluateHandle(() => {
    const transfer = new DataTransfer();
    transfer.items.add(new File(["<!doctype html>"], "page.gguf"));
    return transfer;
  });
  await page.locator(".live").dispatchEvent("drop", { dataTransfer });
  expect(await page.getByRole("alert").innerText()).toMatch(/page\.gguf.*Fix:/);

  await button(page, "Back to the bundled model").click();
  await shown(page, title);
  expect(await title.innerText()).toContain("tiny.gguf");
}

const path = "examples/plan";
export const PLAN: Scenario[] = [
  { name: "the plan viewer marks what a setting changes", path, in: [PLAIN, ISOLATED_GPU], drive: marksChanges },
  { name: "the plan viewer follows the file, and goes back to its own", path, in: [PLAIN], drive: files },
];
