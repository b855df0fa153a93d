import { decodeValues, encodeValues, type Layout, layoutOf, registerBlockFormat, storageOf } from "@plumbline/codecs";
import { TERMS } from "@plumbline/codecs/internal";
import { embed, linear, type WeightFormat } from "@plumbline/ir";
import { describe, expect, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { tileBytes } from "../../executor/src/cpu/tiling.js";
import { packingOf } from "../../executor/src/gpu/packing.js";
import { cases, NUMERICS, type Shape } from "../src/cases/define.js";
import { Random } from "../src/cases/random.js";
import { interpretedSubject } from "../src/subjects/subject.js";
import { opened } from "./support/opened.js";
import { complaints, DEVICES, resultsOf } from "./support/run.js";

function codebook(bits: 9 | 12, size: 4 | 8, signs: boolean): Layout["codes"] {
  const random = new Random("codebook");
  const vectors = Int8Array.from({ length: size << bits }, () =>
    signs ? 1 + random.below(62) : random.below(255) - 127,
  );
  return { kind: "codebook", bits, size, vectors, signs };
}

const F16_PER_256 = { type: "f16", group: 256 } as const;

// The first three have the planes of ggml's iq2_xs, iq3_s and iq1_s, with made-up codebooks.
registerBlockFormat("custom_eights", {
  codes: codebook(9, 8, true),
  factor: 1 / 8,
  superScales: F16_PER_256,
  groupScales: { type: "odd4", group: 16 },
});
registerBlockFormat("custom_fours", {
  codes: codebook(9, 4, true),
  superScales: F16_PER_256,
  groupScales: { type: "odd4", group: 32 },
});
registerBlockFormat("custom_signless", {
  codes: codebook(12, 8, false),
  factor: 1 / 8,
  superScales: F16_PER_256,
  groupScales: { type: "odd4", group: 32 },
});
// As GPTQ and AWQ have them, then MLX, and then one bit a value.
registerBlockFormat("custom_zeros", (group) => ({
  codes: { kind: "affine", bits: 4, zero: 0 },
  superScales: { type: "f16", group },
  zeros: { type: "u4", group },
}));
registerBlockFormat("custom_biases", (group) => ({
  codes: { kind: "affine", bits: 3, zero: 0 },
  superScales: { type: "bf16", group },
  superOffsets: { type: "bf16", group },
}));
registerBlockFormat("custom_signs", {
  codes: { kind: "table", bits: 1, table: [-1, 1] },
  superScales: { type: "f16", group: 128 },
});
registerBlockFormat("custom_uneven", {
  codes: { kind: "table", bits: 2, table: [127, -128, 3, -40] },
  superScales: { type: "f16", group: 128 },
});
registerBlockFormat("custom_mixed", {
  codes: { kind: "affine", bits: 8, zero: 0 },
  superScales: { type: "f32", group: 64 },
  zeros: { type: "i8", group: 16 },
  superOffsets: { type: "f16", group: 96 },
  groupOffsets: { type: "u4", group: 32 },
});

const FORMATS = [
  "custom_eights",
  "custom_fours",
  "custom_signless",
  "custom_zeros_96",
  "custom_zeros_128",
  "custom_biases_64",
  "custom_signs",
  "custom_uneven",
  "custom_mixed",
] as const;
const COLUMNS = 768;

/** Random blocks, written bit by bit as the README says, and the values that its formula gives them. */
function randomBlocks(format: (typeof FORMATS)[number], count: number): { bytes: Uint8Array; values: Float32Array } {
  const random = new Random(format);
  const layout = layoutOf(format);
  const { codes, factor = 1 } = layout;
  const { blockValues } = storageOf(format);
  const bits: number[] = [];
  const values: number[] = [];
  const put = (item: number, width: number): number => {
    for (let bit = 0; bit < width; bit++) bits.push((item >>> bit) & 1);
    return item;
  };
  const draw = (width: number): number => put(random.below(2 ** width), width);
  const endField = (): number => put(0, -bits.length & 7);
  const float = (type: "f32" | "f16" | "bf16"): number => {
    const stored = encodeValues(type, Float32Array.of(random.normal() / 512));
    for (const byte of stored) put(byte, 8);
    return decodeValues(type, stored)[0];
  };
  const NUMBERS = {
    f32: float,
    f16: float,
    bf16: float,
    u4: () => draw(4),
    odd4: () => 2 * draw(4) + 1,
    i8: () => (draw(8) << 24) >> 24,
  };

  while (values.length < count) {
    const [superScales, superOffsets, groupScales, groupOffsets, zeros] = TERMS.map((name) => {
      const term = layout[name];
      if (!term) return () => undefined;
      const numbers = Array.from({ length: blockValues / term.group }, () =>
        NUMBERS[term.type as "f32"](term.type as "f32"),
      );
      return (index: number) => numbers[Math.floor(index / term.group)];
    });
    const levels: number[] = [];
    while (levels.length < blockValues) {
      const code = draw(codes.bits);
      if (codes.kind === "codebook") levels.push(...codes.vectors.subarray(code * codes.size, (code + 1) * codes.size));
      else levels.push(codes.kind === "table" ? codes.table[code] : (code << 24) >> 24);
    }
    endField();
    for (const [i, size] of levels.entries()) {
      const level = codes.kind === "codebook" && codes.signs && draw(1) ? -size : size;
      const scale = factor * (superScales(i) ?? 1) * (groupScales(i) ?? 1);
      values.push(scale * (level - (zeros(i) ?? 0)) + (superOffsets(i) ?? -0) * (groupOffsets(i) ?? 1));
    }
  }
  const bytes = new Uint8Array(bits.length / 8);
  for (const [index, bit] of bits.entries()) bytes[index >> 3] |= bit << (index & 7);
  return { bytes, values: Float32Array.from(values) };
}

describe.each(FORMATS)("%s", (format) => {
  test("decodes to its formula's values, and cannot be encoded", () => {
    const { bytes, values } = randomBlocks(format, 6 * COLUMNS);
    expect(decodeValues(format, bytes)).toEqual(values);
    expect(() => encodeValues(format, values)).toThrow(expect.objectContaining({ code: "decode-only" }));
  });

  test("is not widened on either backend", () => {
    const weight = { name: "w", format, rows: 8, columns: 16 * COLUMNS };
    const { blockValues, blockBytes } = storageOf(format);
    const stored = ((weight.rows * weight.columns) / blockValues) * blockBytes;
    expect(Math.max(tileBytes(weight), packingOf(weight).tileBytes) / stored).toBeLessThan(1.07);
  });
});

/** A matmul and an embedding of one matrix, held against the reference. */
function shapesOf(
  formats: readonly (typeof FORMATS)[number][],
  rows: number[],
  numerics: readonly ("exact" | "fast")[] = NUMERICS,
): Shape[] {
  return cases("layouts", {
    shapes: { format: formats, numerics },
    inputs: { rows, fill: ["sparse", "normal"] },
    build({ format }, scene) {
      const matrix = scene.stored(format, COLUMNS, randomBlocks(format, 11 * COLUMNS).bytes, 11);
      const table = scene.stored(format, COLUMNS, randomBlocks(format, 11 * COLUMNS).bytes, 1024);
      return [linear(scene.input(COLUMNS), { weight: matrix }, "o"), embed(scene.graph, table)];
    },
  });
}

describe("on the CPU", () => {
  const subject = opened("cpu");

  test("every layout multiplies", async () => {
    expect(complaints(await resultsOf(subject(), shapesOf(FORMATS, [1, 5])))).toEqual([]);
  });
});

test("every layout multiplies in the GPU's decode kernel", async () => {
  const shapes = shapesOf(FORMATS, [1], ["fast"]).map((shape) => ({
    ...shape,
    settings: { ...shape.settings, limit: 1 },
  }));
  expect(complaints(await resultsOf(interpretedSubject(DEVICES.portable), shapes))).toEqual([]);
});

describeGpu("in the GPU's other kernels", () => {
  const adapter = opened("gpu");
  const shapes = shapesOf(["custom_eights", "custom_zeros_96"], [1, 33]);

  test.each(["portable", "matrix"] as const)(
    "a codebook and zeros multiply on a %s device",
    { timeout: 600_000 },
    async (device) => {
      expect(complaints(await resultsOf(interpretedSubject(DEVICES[device]), shapes))).toEqual([]);
    },
  );

  test("and on the adapter", { timeout: 600_000 }, async () => {
    expect(complaints(await resultsOf(adapter(), shapes))).toEqual([]);
  });
});

test("a carrier takes any group size", () => {
  const format: WeightFormat = "fp8_96";
  const values = Float32Array.from({ length: 192 }, (_, i) => (i < 96 ? 448 : -7) / 2 ** (i % 5));
  expect(storageOf(format)).toMatchObject({ blockValues: 96, blockBytes: 100 });
  expect(decodeValues(format, encodeValues(format, values))).toEqual(values);
});

test("a layout that kernels could not read is refused, as is a name that is taken", () => {
  const codes = { kind: "affine", bits: 4, zero: 8 } as const;
  const refusals: [Layout, RegExp][] = [
    [{ codes, superScales: { type: "f16", group: 16 } }, /superScales in groups of 16/],
    [{ codes, factor: 3 }, /a factor of 3/],
    [{ codes: { ...codes, zero: 16 } }, /a zero of 16/],
    [{ codes, groupOffsets: { type: "u8", group: 32 } }, /groupOffsets alone/],
    [{ codes: { kind: "table", bits: 2, table: [1, 2, 3, 200] } }, /4 signed bytes/],
    [{ codes: { ...codebook(12, 8, false), signs: true } as Layout["codes"] }, /all positive/],
    [{ codes, superScales: { type: "f16", group: 65_536 } }, /at most 16384/],
  ];
  for (const [layout, message] of refusals) expect(() => registerBlockFormat("custom_bad", layout)).toThrow(message);
  expect(() => registerBlockFormat("custom_signs", { codes })).toThrow(/taken.*Fix:/s);
  expect(() => storageOf("custom_zeros_48")).toThrow(/groups of 48/);
  expect(() => storageOf("custom_bad")).toThrow(/no such block format/);
});
