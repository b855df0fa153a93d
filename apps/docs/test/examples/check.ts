import { readFileSync } from "node:fs";
import type { Page } from "playwright-core";
import { expect } from "vitest";
import {
  button,
  choice,
  doubleClick,
  GPU,
  ISOLATED,
  ISOLATED_GPU,
  PLAIN,
  type Scenario,
  type Setting,
  shown,
} from "./reader.js";

const verdict = (page: Page): Promise<string> => page.getByRole("status").innerText();

async function downloaded(page: Page) {
  await shown(page, button(page, "JSON"));
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "JSON").click()]);
  return JSON.parse(readFileSync(await download.path(), "utf8"));
}

async function passes(page: Page, { webgpu }: Setting): Promise<void> {
  await shown(page, page.getByText(webgpu ? "has not been checked yet" : "There is no GPU to check"));
  await doubleClick(button(page, webgpu ? "Check the GPU" : "Check the CPU"));
  const report = await downloaded(page);
  expect(report).toMatchObject({ backend: webgpu ? "gpu" : "cpu", failed: 0 });
  expect(report.passed).toBeGreaterThan(20);
  const subject = webgpu ? "No real GPU was checked. Your software adapter" : "No GPU was checked. Your CPU backend";
  expect(await verdict(page)).toContain(`${subject} gave the right results in all ${report.passed} cases.`);
}

async function interrupted(page: Page): Promise<void> {
  await choice(page, "Cases").selectOption("all");
  const [worker] = await Promise.all([page.waitForEvent("worker"), button(page, "Check the GPU").click()]);
  await shown(page, page.getByText(/Checked [\d,]+ of/));
  await worker.evaluate(() => {
    const encode = GPUDevice.prototype.createCommandEncoder;
    GPUDevice.prototype.createCommandEncoder = function (...args) {
      this.destroy();
      return encode.apply(this, args);
    };
  });
  expect(await downloaded(page)).toMatchObject({ failed: 1 });
  expect(await verdict(page)).toMatch(/^The GPU device was lost after \d+ of [\d,]+ cases.*Of those, none failed/s);
  expect(await page.locator(".live .error, td.bad").count()).toBe(0);

  await choice(page, "Backend").selectOption("cpu");
  expect(await verdict(page)).toContain("Your CPU backend has not been checked yet.");
  await button(page, "Check the CPU").click();
  await shown(page, page.getByText(/Checked [\d,]+ of/));
  await doubleClick(button(page, "Stop"));
  expect(await verdict(page)).toMatch(/^Stopped after [\d,]+ of [\d,]+ cases, so there is no verdict/);
}

const path = "examples/check";
export const CHECK: Scenario[] = [
  { name: "the check says what passed, and its report downloads", path, in: [PLAIN, ISOLATED, GPU], drive: passes },
  { name: "the check gives no verdict after a lost device or a stop", path, in: [ISOLATED_GPU], drive: interrupted },
];
