// What a reader does with each live example, and what they should then see.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Locator, Page } from "playwright-core";
import { expect, onTestFinished } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { SITE } from "../.vitepress/paths.js";
import { HUB, startHub } from "./hub.js";

export interface Setting {
  readonly webgpu: boolean;
  readonly isolated: boolean;
}

export interface Example {
  readonly name: string;
  readonly path: string;
  /** Another origin that the page may ask. */
  readonly asks?: string;
  drive(page: Page, setting: Setting): Promise<void>;
}

const MARKUP = "<img src=x onerror=alert(1)>";
const TAUGHT = readFileSync(join(SITE, "tiny-model/answers.txt"), "utf8").split(/\r?\n/);

const button = (page: Page, name: string): Locator => page.getByRole("button", { name });
const choice = (page: Page, name: string): Locator => page.getByRole("combobox", { name });

/** Waits for something to appear, and fails at once if the example shows an error instead. */
async function shown(page: Page, wanted: Locator): Promise<void> {
  await wanted.or(page.getByRole("alert")).first().waitFor();
  expect(await page.getByRole("alert").allTextContents()).toEqual([]);
}

function taught(question: string): string {
  return TAUGHT[TAUGHT.findIndex((line) => line.startsWith(question)) + 1];
}

async function ask(page: Page, question: string): Promise<void> {
  await page.getByLabel("Message").fill(question);
  await page.keyboard.press("Enter");
}

async function chat(page: Page, { webgpu }: Setting): Promise<void> {
  const question = "What happens if the GPU dies?";
  const destroy = button(page, "Destroy the GPU device");
  await choice(page, "Backend").selectOption(webgpu ? "gpu" : "cpu");
  await page.getByLabel("Reading pace").setChecked(webgpu);
  await ask(page, question);
  await shown(page, page.getByText("Try it now"));
  if (webgpu) {
    expect(await page.getByRole("status").innerText()).toBe("GPU");
    await destroy.press("Enter");
  } else expect(await destroy.isDisabled()).toBe(true);
  await shown(page, button(page, "Send"));

  const parts = await page.locator(".answer span").allTextContents();
  expect(parts.filter((part) => part !== "")).toHaveLength(webgpu ? 2 : 1);
  expect(parts.join("")).toBe(taught(question));
  expect(await page.locator(".meter").innerText()).toMatch(/^CPU\s+[\d,]+ tokens\/s/);

  await choice(page, "Backend").selectOption("cpu");
  await page.getByLabel("Reading pace").check();
  await ask(page, "Tell me a story.");
  await shown(page, page.getByText("Once there was"));
  await button(page, "Stop").click();
  await shown(page, button(page, "Send"));
  expect(await page.locator(".answer").last().innerText()).not.toBe(taught("Tell me a story."));

  await ask(page, MARKUP);
  expect(await page.locator(".question").last().innerText()).toBe(MARKUP);
}

async function hubChat(page: Page): Promise<void> {
  const hub = await startHub();
  onTestFinished(hub.close);
  await page.context().route(`${HUB}/**`, async (route) => {
    const response = await route.fetch({ url: route.request().url().replace(HUB, hub.origin) });
    await route.fulfill({ response });
  });
  await choice(page, "Backend").selectOption("cpu");
  await choice(page, "Model").selectOption("real");
  await button(page, "Why is the sky blue?").click();
  await shown(page, page.getByText("tokens/s"));
  expect(hub.requests).toContainEqual(expect.stringMatching(/SmolLM2-135M-Instruct.*model\.safetensors/));
}

async function check(page: Page, { webgpu }: Setting): Promise<void> {
  await button(page, "Run the check").click();
  await shown(page, button(page, "JSON"));
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "JSON").click()]);
  const report = JSON.parse(readFileSync(await download.path(), "utf8"));
  expect(report).toMatchObject({ backend: webgpu ? "gpu" : "cpu", failed: 0 });
  expect(report.passed).toBeGreaterThan(20);
  expect(await page.getByRole("status").innerText()).toContain(`${report.passed} passed, 0 failed`);
}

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

async function plan(page: Page, { webgpu }: Setting): Promise<void> {
  await shown(page, page.getByText("act int8/g32"));
  expect(await choice(page, "Backend").inputValue()).toBe(webgpu ? "gpu" : "cpu");
  expect(await page.locator(".fused").count()).toBeGreaterThan(0);
  await choice(page, "Policy").selectOption("exact");
  await shown(page, page.locator("mark", { hasText: "cache f32" }));
  expect(await page.getByText("act int8/g32").count()).toBe(0);

  const gguf = readFileSync(golden("models/llama-kquant/model-Q4_K_M.gguf"));
  const file = { name: `${MARKUP}.gguf`, mimeType: "application/octet-stream", buffer: gguf };
  await page.getByLabel("Drop or choose a GGUF").setInputFiles(file);
  await shown(page, page.getByText("weight q4_k->f32"));
  expect(await page.locator(".live h2").innerText()).toBe(file.name);

  const dataTransfer = await page.evaluateHandle(() => {
    const transfer = new DataTransfer();
    transfer.items.add(new File(["<!doctype html>"], "page.gguf"));
    return transfer;
  });
  await page.locator(".live").dispatchEvent("drop", { dataTransfer });
  expect(await page.getByRole("alert").innerText()).toMatch(/page\.gguf.*Fix:/);
}

async function playground(page: Page, { webgpu }: Setting): Promise<void> {
  const editor = page.getByRole("textbox", { name: "Program" });
  const run = async (source: string): Promise<void> => {
    await editor.fill(source);
    await editor.press("Control+Enter");
  };
  await shown(page, page.getByText(webgpu ? "WebGPU is within the bound" : "only the interpreter ran"));
  expect(await page.locator(".live pre").innerText()).toContain("workgroupBarrier();");

  await choice(page, "Start from").selectOption("A 4-bit product");
  await shown(page, page.getByText("// product"));
  expect(await page.locator(".live tbody tr").first().locator("td").allInnerTexts()).toEqual(
    webgpu ? ["y[0]", "36", "36"] : ["y[0]", "36"],
  );

  await choice(page, "Start from").selectOption("A race");
  await shown(page, page.getByRole("status").filter({ hasText: "races with" }));
  const mended = (await editor.inputValue()).replace("// k.barrier", "k.barrier");
  await run("while (true) {}");
  await run(mended);
  await shown(page, page.getByText("No hazards"));
  await run("export const program = (");
  expect(await page.getByRole("alert").innerText()).toMatch(/Unexpected/);
}

export const EXAMPLES: readonly Example[] = [
  { name: "the chat gives its whole answer, though a device is destroyed", path: "examples/chat", drive: chat },
  { name: "the check passes, and its report downloads", path: "examples/check", drive: check },
  { name: "the codec explorer shows a block's bits and its error", path: "examples/codecs", drive: codecs },
  { name: "the plan viewer follows the policy and the file", path: "examples/plan", drive: plan },
  { name: "the playground runs a program on each backend", path: "examples/playground", drive: playground },
  { name: "the landing page's chat loads a model from the Hub", path: "", asks: HUB, drive: hubChat },
];
