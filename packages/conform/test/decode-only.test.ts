import { readFileSync } from "node:fs";
import { storageOf } from "@plumbline/codecs";
import { embed } from "@plumbline/ir";
import { DECODE_ONLY_FORMATS } from "@plumbline/vocab";
import { expect, test } from "vitest";
import { golden } from "../../../test/support/goldens.js";
import { describeGpu } from "../../../test/support/gpu.js";
import { tileBytes } from "../../executor/src/cpu/tiling.js";
import { codebookFor } from "../../executor/src/gpu/codebook.js";
import { packingOf } from "../../executor/src/gpu/packing.js";
import { DEFAULT_SETTINGS, modelOf } from "../src/cases/define.js";
import { MOST_ROWS, spanOf } from "../src/cases/steps.js";
import type { Subject } from "../src/index.js";
import { Rig } from "../src/run/rig.js";
import { opened } from "./support/opened.js";

const COLUMNS = 256;

test.each(DECODE_ONLY_FORMATS)("a 1024×1024 matrix of %s stays within 1.15× its stored size", (format) => {
  const weight = { name: "w", format, rows: 1024, columns: 1024 };
  const { blockValues, blockBytes } = storageOf(format);
  const stored = (2 ** 20 / blockValues) * blockBytes;
  const onGpu = packingOf(weight);
  expect((128 * tileBytes(weight)) / stored).toBeLessThan(1.15);
  expect((128 * onGpu.tileBytes + (codebookFor(weight)?.words.byteLength ?? 0)) / stored).toBeLessThan(1.15);
});

/** The goldens reach every entry of every codebook. */
async function expectGgmlValues(subject: Subject): Promise<void> {
  const read = (format: string, ending: string): Uint8Array =>
    new Uint8Array(readFileSync(golden(`codecs-more/${format.toUpperCase()}.${ending}`)));
  const expected = DECODE_ONLY_FORMATS.map((format) => new Float32Array(read(format, "f32").buffer));
  const rows = Math.max(...expected.map(({ length }) => length / COLUMNS));
  const model = modelOf("goldens", (scene) =>
    DECODE_ONLY_FORMATS.map((format) => embed(scene.graph, scene.stored(format, COLUMNS, read(format, "bin"), rows))),
  );
  const rig = await Rig.load(subject, model, DEFAULT_SETTINGS);
  for (let first = 0; first < rows; first += MOST_ROWS) {
    const tokens = Array.from({ length: Math.min(MOST_ROWS, rows - first) }, (_, row) => first + row);
    for (const [index, { actual }] of (await rig.step([spanOf(tokens)])).entries()) {
      const values = expected[index];
      const wrong = actual.findIndex((value, at) => value !== values[(first * COLUMNS + at) % values.length]);
      expect(wrong, DECODE_ONLY_FORMATS[index]).toBe(-1);
    }
  }
  await rig.dispose();
}

const cpu = opened("cpu");
test("the CPU looks up ggml's values", () => expectGgmlValues(cpu()));

describeGpu("the GPU", () => {
  const gpu = opened("gpu");
  test("looks up ggml's values", { timeout: 300_000 }, () => expectGgmlValues(gpu()));
});
