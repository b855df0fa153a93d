import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Locator, Page } from "playwright-core";
import { expect } from "vitest";
import { SITE } from "../../.vitepress/paths.js";
import { button, choice, ISOLATED_GPU, leaveAndGoBack, PLAIN, type Scenario, type Setting, shown } from "./reader.js";

const RACE = readFileSync(join(SITE, "live/playground/programs/race.ts"), "utf8");
const MENDED = RACE.replace("// k.barrier", "k.barrier");
const IMPORT = 'import { defineProgram } from "@plumbline/ir";';

const editor = (page: Page): Locator => page.getByRole("textbox", { name: "Program" });

async function run(page: Page, source: string): Promise<void> {
  await editor(page).press("ControlOrMeta+a");
  await page.keyboard.insertText(source);
  await editor(page).press("Control+Enter");
}

async function backends(page: Page, { webgpu }: Setting): Promise<void> {
  await shown(page, page.getByText(webgpu ? "the CPU and WebGPU are within" : "There is no WebGPU here"));
  expect(await page.locator(".columns pre").innerText()).toContain("workgroupBarrier();");

  await choice(page, "Example").selectOption("A 4-bit matmul");
  await shown(page, page.getByText("// matmul"));
  expect(await page.locator(".live tbody tr").first().locator("td").allInnerTexts()).toEqual(
    webgpu ? ["y[0]", "36", "36", "36"] : ["y[0]", "36", "36"],
  );

  await choice(page, "Example").selectOption("A race");
  await shown(page, page.getByRole("status").filter({ hasText: "races with" }));
  await run(page, "while (true) {}");
  await run(page, MENDED);
  await shown(page, page.getByText("No hazards"));
}

async function mistakes(page: Page): Promise<void> {
  for (const imports of [
    'import * as ir from "@plumbline/ir";\nconst { defineProgram } = ir;',
    "import {\n  defineProgram as define, // }\n} from '@plumbline/ir';\nconst defineProgram = define;",
  ]) {
    await run(page, MENDED.replace(IMPORT, imports));
    await shown(page, page.getByText("// reverse"));
  }

  for (const [source, message] of [
    ["\nexport const program = (;", /^Line 2: Unexpected token/],
    ["const a = 1;\n\nconst a = 2;", /^Line 3: .*already been declared/],
    ['\n\n\nimport { nope } from "@plumbline/ir";', /^Line 4: .*no export named nope/],
    ['import fs from "node:fs";', /^Line 1: Only @plumbline\/ir/],
    [MENDED.replace("k.barrier()", "k.barier()"), /^Line 9: k.barier is not a function/],
    [MENDED.replace('"staged", "u32", 8', '"staged", "u32", -1'), /^Line 5: .*is -1.*Fix: /],
    [MENDED.replace(/inputs = .*/, "inputs = [1, 2];"), /^Line 13: .*Fix: /],
  ] as const) {
    await run(page, source);
    expect(await page.getByRole("alert").innerText()).toMatch(message);
    await page.locator(".cm-lintRange-error").first().waitFor();
  }

  await run(page, "while (true) {}");
  await button(page, "Stop").click();
  expect(await page.getByRole("status").innerText()).toBe("Stopped.");
  await button(page, "Reset").click();
  await shown(page, page.getByText("// softmax"));
}

async function keepsEdits(page: Page): Promise<void> {
  const mine = editor(page).getByText("// mine");
  await choice(page, "Example").selectOption("A race");
  await run(page, `// mine\n${MENDED}`);
  await choice(page, "Example").selectOption("Softmax");
  await editor(page).getByText('"softmax"').waitFor();
  expect(await mine.count()).toBe(0);
  await choice(page, "Example").selectOption("A race (edited)");
  for (const leave of [() => {}, () => leaveAndGoBack(page), () => page.reload()]) {
    await leave();
    await mine.waitFor();
    await shown(page, page.getByText("// reverse"));
  }

  await button(page, "Reset").click();
  await shown(page, page.getByText("races with"));
  await editor(page).press("ControlOrMeta+z");
  await mine.waitFor();
  await shown(page, page.getByText("from before your last edit"));
}

const path = "examples/playground";
export const PLAYGROUND: Scenario[] = [
  { name: "the playground runs a program on each backend", path, in: [PLAIN, ISOLATED_GPU], drive: backends },
  { name: "the playground takes any import, places errors, and stops a loop", path, in: [PLAIN], drive: mistakes },
  { name: "the playground keeps each example's edits", path, in: [PLAIN], drive: keepsEdits },
];
