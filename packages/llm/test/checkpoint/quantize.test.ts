import { truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { decodeValues, encodeValues } from "@plumbline/codecs";
import { beforeEach, expect, test, vi } from "vitest";
import { golden } from "../../../../test/support/goldens.js";
import {
  contents,
  edited,
  filesUnder,
  gguf,
  goldenBytes,
  isolate,
  opened,
  parseSafetensors,
  refusalOf,
  safetensors,
} from "./fixtures.js";

let home: string;
beforeEach(() => {
  home = isolate();
});

/** The golden Llama with the first value of its head set to a bf16 code. */
function rewrite(folder: string, code: number): void {
  const tensors = parseSafetensors(goldenBytes("llama/model.safetensors"));
  new Uint16Array(tensors["lm_head.weight"].bytes.buffer)[0] = code;
  writeFileSync(join(folder, "model.safetensors"), safetensors(tensors));
}

test.each(["llama", "gpt2"])("%s gets the codec's bytes for its matrices, and keeps the rest", async (model) => {
  const plain = await opened(golden(`models/${model}`));
  const found = await contents(golden(`models/${model}`), { quant: "q8_0" });
  for (const weight of plain.weights.values()) {
    const bytes = await plain.read(weight, 0, weight.rows);
    const stays = weight.rows === 1 || weight.name === "position_embd.weight";
    const expected = stays ? bytes : encodeValues("q8_0", decodeValues(weight.format, bytes));
    expect(found[weight.name]).toBe(Buffer.from(expected).toString("base64"));
  }
});

test("a second load only reads, until the source changes or the copy is damaged", async () => {
  const folder = edited("llama");
  const load = async (): Promise<{ weights: object; wasMade: boolean }> => {
    const onProgress = vi.fn();
    const weights = await contents(folder, { quant: "q4_0", onProgress });
    return { weights, wasMade: onProgress.mock.calls.length > 0 };
  };
  const copies = (): string[] => filesUnder(home).filter((path) => !path.endsWith(".json"));
  const { weights } = await load();
  expect(await load()).toEqual({ weights, wasMade: false });
  truncateSync(copies()[0], 20_000);
  expect(await load()).toEqual({ weights, wasMade: true });
  rewrite(folder, 0x4200);
  expect((await load()).weights).not.toEqual(weights);
  expect(copies()).toHaveLength(1);
});

test("a cache that cannot be written costs a warning, not the run", async () => {
  const expected = await contents(golden("models/llama"), { quant: "q8_0" });
  writeFileSync(join(home, "file"), "");
  vi.stubEnv("PLUMBLINE_CACHE", join(home, "file"));
  const onWarning = vi.fn();
  expect(await contents(golden("models/llama"), { quant: "q8_0", onWarning })).toEqual(expected);
  expect(onWarning).toHaveBeenCalledExactlyOnceWith(expect.stringContaining("not cached"));
});

test("rows that do not fit take a format that does, with a warning", async () => {
  const tensors = [256, 896, 172].map((columns) => ({
    name: `w${columns}`,
    type: 0,
    dimensions: [columns, 2],
    bytes: new Uint8Array(8 * columns),
  }));
  const onWarning = vi.fn();
  const { weights } = await opened(new Blob([gguf({}, tensors)]), { quant: "q4_k", onWarning });
  expect([...weights.values()].map((weight) => weight.format)).toEqual(["q4_k", "q8_0", "f32"]);
  expect(onWarning).toHaveBeenCalledExactlyOnceWith(expect.stringMatching(/2 of 3 .*w896, with rows of 896, is q8_0/));
});

test("a NaN, an abort or an unknown format leaves no file", async () => {
  const folder = edited("llama");
  const controller = new AbortController();
  const aborting = { quant: "q8_0", signal: controller.signal, onProgress: () => controller.abort() };
  await expect(contents(folder, aborting)).rejects.toThrow(/aborted/);
  expect(await refusalOf(folder, { quant: "q9" })).toMatch(/^bad-option: quant is "q9"/);
  rewrite(folder, 0x7fc0);
  expect(await refusalOf(folder, { quant: "q8_0" })).toMatch(/output.weight cannot be quantized .*NaN/);
  expect(filesUnder(home)).toEqual([]);
});

test("reads outlive the signal, but not the checkpoint", async () => {
  const controller = new AbortController();
  const checkpoint = await opened(golden("models/llama"), { quant: "q8_0", signal: controller.signal });
  await checkpoint.prepare();
  controller.abort();
  const table = { name: "token_embd.weight", format: "q8_0", rows: 384, columns: 64 } as const;
  expect(await checkpoint.read(table, 3, 2)).toHaveLength(4 * 34);
  await checkpoint.close();
  await expect(checkpoint.read(table, 0, 1)).rejects.toThrow(/closed/);
});
