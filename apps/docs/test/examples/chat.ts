import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { expect } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import { imageFile } from "../../../../test/support/pictures.js";
import { SITE } from "../../.vitepress/paths.js";
import { READING_MS } from "../../live/chat/turn.js";
import { HUB, standInForHub } from "../hub.js";
import {
  button,
  choice,
  doubleClick,
  ISOLATED,
  leaveAndGoBack,
  MARKUP,
  PATIENTLY,
  PLAIN,
  type Scenario,
  SETTINGS,
  type Setting,
  shown,
} from "./reader.js";

const TAUGHT = readFileSync(join(SITE, "tiny-model/answers.txt"), "utf8").split(/\r?\n/);
const STORY = "Tell me a story.";

function taught(question: string): string {
  return TAUGHT[TAUGHT.findIndex((line) => line.startsWith(question)) + 1];
}

async function type(page: Page, question: string): Promise<void> {
  await choice(page, "Backend").and(page.locator(":enabled")).waitFor();
  await page.getByLabel("Message").fill(question);
}

async function ask(page: Page, question: string): Promise<void> {
  await type(page, question);
  await page.keyboard.press("Enter");
}

/** Takes over the reading pace: an answer runs until it has these words, and waits there. With none, it runs on. */
async function holdAt(page: Page, words?: string): Promise<void> {
  await page.evaluate(
    ([words, pace]) => {
      const isFirst = !("holdAt" in globalThis);
      globalThis.holdAt = words;
      if (!isFirst) return;
      const later = setTimeout;
      const isHeld = () =>
        globalThis.holdAt && document.querySelector(".log")?.textContent?.includes(globalThis.holdAt);
      const whenFree = (go) => later(() => (isHeld() ? whenFree(go) : go()), 4);
      globalThis.setTimeout = (go, ms, ...rest) => (ms === pace ? whenFree(go) : later(go, ms, ...rest));
    },
    [words, READING_MS],
  );
}

const ended = (page: Page): Promise<void> => shown(page, page.locator('.log[aria-busy="false"]'));
const notes = (page: Page): Promise<string[]> => page.locator(".note").allInnerTexts();
const conversation = (page: Page): Promise<string[]> => page.locator(".question, .answer, .note").allInnerTexts();

async function wholeAnswer(page: Page, { webgpu }: Setting): Promise<void> {
  const question = "What happens if the GPU dies?";
  const destroy = button(page, "Destroy the GPU device");
  await choice(page, "Backend").selectOption(webgpu ? "gpu" : "cpu");
  await holdAt(page, "Try it now");
  await type(page, question);
  await doubleClick(button(page, "Send"));
  await shown(page, page.getByText("Try it now"));
  if (webgpu) {
    expect(await page.getByRole("status").innerText()).toBe("GPU");
    await destroy.press("Enter");
  } else expect(await destroy.isDisabled()).toBe(true);
  await holdAt(page);
  await ended(page);

  const parts = await page.locator(".answer span").allTextContents();
  expect(parts.filter((part) => part !== "")).toHaveLength(webgpu ? 2 : 1);
  expect(parts.join("")).toBe(taught(question));
  expect(await page.locator(".meter").innerText()).toMatch(/^CPU\s+[\d,]+ tokens\/s/);
  expect(await notes(page)).toEqual(webgpu ? [expect.stringMatching(/^You destroyed the GPU device, so/)] : []);
  const text = await page.locator(".chat").innerText();
  expect(text).not.toMatch(/asked for|Moved step|was lost:|Fix:/);
  if (!webgpu) expect(text).toContain("Running on the CPU: WebGPU found no adapter.");

  if (!webgpu) return;
  const before = await conversation(page);
  await choice(page, "Backend").selectOption("cpu");
  expect(await conversation(page)).toEqual(before);
}

async function stopAndReturn(page: Page): Promise<void> {
  await holdAt(page, "Once there was");
  await ask(page, STORY);
  await shown(page, page.getByText("Once there was"));
  await doubleClick(button(page, "Stop"));
  await holdAt(page);
  await ended(page);
  expect(await page.locator(".answer").innerText()).not.toBe(taught(STORY));
  expect(await notes(page)).toEqual(["Stopped before the end."]);

  await page.getByLabel("Reading pace").uncheck();
  await button(page, "Retry").click();
  await ended(page);
  expect(await conversation(page)).toEqual([STORY, taught(STORY)]);
  await ask(page, MARKUP);
  await ended(page);
  const before = await conversation(page);
  expect(before[2]).toBe(MARKUP);

  await type(page, "Half a quest");
  await choice(page, "Model").selectOption("real");
  for (const leave of [() => leaveAndGoBack(page), () => page.reload()]) {
    await leave();
    await expect.poll(() => conversation(page), PATIENTLY).toEqual(before);
    expect(await page.getByLabel("Message").inputValue()).toBe("Half a quest");
  }
  await button(page, "New chat").click();
  expect(await conversation(page)).toEqual([]);
}

async function scrolling(page: Page): Promise<void> {
  const log = page.getByRole("log");
  const place = () => log.evaluate((box) => [box.scrollTop, box.scrollHeight - box.clientHeight - box.scrollTop]);
  await page.getByLabel("Reading pace").uncheck();
  await ask(page, STORY);
  await ended(page);
  const [top, left] = await place();
  expect([top > 0, left < 2]).toEqual([true, true]);

  await page.getByLabel("Reading pace").check();
  await holdAt(page, "Plumbline runs quantized");
  await ask(page, "What is Plumbline?");
  await shown(page, page.getByText("Plumbline runs quantized"));
  await log.evaluate((box) => box.scrollTo(0, 10));
  await holdAt(page, "through WebAssembly");
  await shown(page, page.getByText("through WebAssembly"));
  expect((await place())[0]).toBe(10);

  // An answer that is left half written says so on the way back.
  await leaveAndGoBack(page);
  await expect.poll(() => notes(page), PATIENTLY).toEqual(["Stopped before the end."]);
}

async function fromTheHub(page: Page): Promise<void> {
  const question = "Why is the sky blue?";
  const hub = await standInForHub(page.context(), { max_position_embeddings: 64 });
  const weights = `${HUB}/**/model.safetensors`;
  await page.context().route(weights, (route) => route.abort("connectionreset"));
  await choice(page, "Backend").selectOption("cpu");
  await choice(page, "Model").selectOption("real");
  await button(page, question).click();
  expect(await page.getByRole("alert").innerText()).toMatch(/Fix: /);
  expect(await conversation(page)).toEqual([question]);

  await page.context().unroute(weights);
  await button(page, "Retry").click();
  await ended(page);
  expect(hub.requests).toContainEqual(expect.stringMatching(/SmolLM2-135M-Instruct.*model\.safetensors/));
  expect(await conversation(page)).toEqual([question, expect.any(String), "Cut off: the model's context is full."]);

  const stored = page.getByText(/SmolLM2 takes [\d.]+ MB/);
  await shown(page, stored);
  await button(page, "Remove SmolLM2").click();
  await expect.poll(() => page.evaluate(storedBytes), PATIENTLY).toBeLessThan(10_000);
  expect(await stored.count()).toBe(0);
}

/** Drops or pastes a file, as the browser would tell the page of it. */
async function give(page: Page, how: "drop" | "paste", name: string, bytes: Uint8Array): Promise<void> {
  await page.getByLabel("Message").evaluate(
    (input, [how, name, bytes]) => {
      const data = new DataTransfer();
      data.items.add(new File([bytes], name));
      const init = { bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data };
      input.dispatchEvent(how === "drop" ? new DragEvent(how, init) : new ClipboardEvent(how, init));
    },
    [how, name, new Uint8Array(bytes)] as const,
  );
}

async function withImages(page: Page): Promise<void> {
  const hub = await standInForHub(page.context());
  const names = (within: string) => page.locator(`${within} img`).evaluateAll((all) => all.map(({ alt }) => alt));
  await type(page, "What is this?");
  await give(page, "drop", "notes.txt", Buffer.from("Hello"));
  expect(await page.getByRole("alert").innerText()).toMatch(/^notes.txt is not an image/);
  await give(page, "drop", "dropped.jpg", imageFile("rgb.jpg"));
  await shown(page, page.getByText("SmolVLM will answer"));
  await give(page, "paste", MARKUP, imageFile("alpha.png"));
  await page.locator("input[type=file]").setInputFiles(golden("images/thin.png"));
  await button(page, "Remove thin.png").click();
  await expect.poll(() => names(".pending"), PATIENTLY).toEqual(["dropped.jpg", MARKUP]);
  expect(hub.requests).toEqual([]);

  await button(page, "Send").click();
  await shown(page, page.locator(".answer"));
  await ended(page);
  expect(await page.getByRole("alert").count()).toBe(0);
  expect(hub.requests).toContainEqual(expect.stringMatching(/SmolVLM.*preprocessor_config/));
  await page.reload();
  await expect.poll(() => names(".log"), PATIENTLY).toEqual(["dropped.jpg", MARKUP]);
  expect(await names(".pending")).toEqual([]);
}

async function storedBytes(): Promise<number> {
  const sizeOf = async (entry): Promise<number> => {
    if (entry.kind === "file") return (await entry.getFile()).size;
    const sizes = await Array.fromAsync(entry.values(), sizeOf);
    return sizes.reduce((sum, size) => sum + size, 0);
  };
  // A file can go while it is being counted.
  return sizeOf(await navigator.storage.getDirectory()).catch(() => Number.POSITIVE_INFINITY);
}

const path = "examples/chat";
export const CHAT: Scenario[] = [
  { name: "the chat answers in full, after a double click or a lost device", path, in: SETTINGS, drive: wholeAnswer },
  { name: "the chat marks a stopped answer, and outlasts its page", path, in: [PLAIN], drive: stopAndReturn },
  { name: "the chat follows an answer, unless the reader scrolls up", path, in: [PLAIN], drive: scrolling },
  { name: "the chat takes dropped, pasted and chosen images", path, in: [PLAIN], asks: HUB, drive: withImages },
  {
    name: "the landing page's chat retries a download, marks a cut answer, and removes the model",
    path: "",
    in: [PLAIN, ISOLATED],
    asks: HUB,
    drive: fromTheHub,
  },
];
