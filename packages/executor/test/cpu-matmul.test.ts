import { decodeValues, encodeValues } from "@plumbline/codecs";
import * as ir from "@plumbline/ir";
import { BLOCK_FORMATS, DECODE_ONLY_FORMATS } from "@plumbline/vocab";
import { describe, expect, it } from "vitest";
import { randomBlocks } from "../../conform/src/cases/blocks.js";
import { Random } from "../../conform/src/cases/random.js";
import { referenceBackend } from "../src/reference/backend.js";
import {
  cpuOn,
  expectWithin,
  load,
  MATMUL_BUILDS,
  Rig,
  ROUNDING,
  range,
  spanOf,
  valuesAfter,
} from "./support/cpu-rig.js";

const GROUPED = [
  "int4_f16_64",
  "int4z_bf16_32",
  "int8z_f16_128",
  "int2z_f16_32",
  "int3b_f32_64",
  "int5b_bf16_64",
  "int6b_f16_128",
] as const;
const MORE_FORMATS = [...DECODE_ONLY_FORMATS, ...GROUPED, "int3_f16_64"] as const;
const FLOATS = ["f32", "f16", "bf16"] as const;
const INPUT_ROWS = 13;

/** Values clear of the halfway points between int8 codes, where f32 and f64 may round apart. */
function activations(rig: Rig, width: number): Float32Array {
  return Float32Array.from({ length: INPUT_ROWS * width }, (_, index) => {
    const row = Math.floor(index / width);
    const block = Math.floor((index % width) / 32);
    const scale = (row + block) % 5 === 4 ? 0 : (1 + row + 3 * block) / 1000;
    // Rows 0 and 1 take integer sums as far as they can go.
    const code = row < 2 || (index % width) % 32 === 7 ? 127 : Math.round(126 * rig.uniform()) + 0.4 * rig.uniform();
    return (row % 2 ? -code : code) * scale;
  });
}

/** Random rows, but for two that are as full of the extreme codes as they can be. */
function matrix(rig: Rig, rows: number, columns: number): Float32Array {
  return rig.random(rows * columns).map((value, index) => {
    const row = Math.floor(index / columns);
    return row < 2 ? (index % 16 === 0 ? -1 : 1) * (1 - 2 * row) : value;
  });
}

function products(): { model: ReturnType<Rig["finish"]>; bounds: Map<string, (index: number) => number> } {
  const rig = new Rig();
  const bounds = new Map<string, (index: number) => number>();
  const cases = [
    ...BLOCK_FORMATS.map((format) => ({ format, rows: 19, columns: 512 })),
    ...FLOATS.flatMap((format) => [1, 45].map((columns) => ({ format, rows: 139, columns }))),
    { format: "q4_0", rows: 1, columns: 32 },
    // Large enough to be read as several streams.
    { format: "q8_0", rows: 1101, columns: 288 },
  ] as const;
  const outputs = cases.map(({ format, rows, columns }) => {
    const x = activations(rig, columns);
    const projection = {
      weight: rig.weight(matrix(rig, rows, columns), columns, format),
      bias: rig.weight(rig.random(rows)),
    };
    const name = `${format} ${rows}×${columns}`;
    const sizes = range(INPUT_ROWS).map((row) =>
      x.subarray(row * columns, (row + 1) * columns).reduce((sum, v) => sum + Math.abs(v), 0),
    );
    // A weight's two terms are together under 4, and a bias under 1. Each addition rounds once; scaling takes a few more.
    bounds.set(name, (index) => (columns + 4) * ROUNDING * (4 * sizes[Math.floor(index / rows)] + 1));
    return ir.linear(rig.input(x, columns), projection, "q").named(name);
  });
  return { model: rig.finish(...outputs), bounds };
}

describe.each(MATMUL_BUILDS)("products with %s SIMD", (build) => {
  it.each(["fast", "exact"] as const)("match the reference for every format and row count under %s", async (policy) => {
    const { model, bounds } = products();
    const cpu = await load(cpuOn({ build }, { threads: 1 }), model, policy);
    const expected = await valuesAfter(await load(referenceBackend, model, policy), spanOf(range(INPUT_ROWS)));
    const whole = await valuesAfter(cpu, spanOf(range(INPUT_ROWS)));
    for (const [name, bound] of bounds) expectWithin(name, whole[name], expected[name], bound);

    // Other row counts take other kernels, which must round in just the same way.
    // Steps of one row take turns at each number of streams.
    for (const rows of [1, 1, 1, 2, 3, 4, 6, 7, 10, 11]) {
      for (const [name, found] of Object.entries(await valuesAfter(cpu, spanOf(range(rows))))) {
        expectWithin(`${name}, ${rows} rows`, found, whole[name].subarray(0, found.length), () => 0);
      }
    }
  });

  it("give the same bits for any row count in the formats of the second module", async () => {
    const rig = new Rig();
    const x = rig.input(activations(rig, 512), 512);
    const outputs = MORE_FORMATS.map((format) => {
      const bytes = randomBlocks(new Random(format), format, 19 * 512, 1);
      return ir.linear(x, { weight: rig.stored(format, 19, 512, bytes) }, "q").named(format);
    });
    const model = rig.finish(...outputs);
    const cpu = await load(cpuOn({ build }, { threads: 1 }), model, "fast");
    const expected = await valuesAfter(await load(referenceBackend, model, "fast"), spanOf(range(9)));
    const whole = await valuesAfter(cpu, spanOf(range(9)));
    // No weight passes 1, nor an offset; and no activation passes 8.
    for (const format of MORE_FORMATS)
      expectWithin(format, whole[format], expected[format], () => 64 * ROUNDING * 512 * 8);
    for (const rows of [1, 2, 3]) {
      for (const [name, found] of Object.entries(await valuesAfter(cpu, spanOf(range(rows))))) {
        expectWithin(`${name}, ${rows} rows`, found, whole[name].subarray(0, found.length), () => 0);
      }
    }
  });

  it("sum a codebook's largest levels exactly, on either side of what 16 bits hold", async () => {
    const rig = new Rig();
    // A scale of 1 and eighths of 1, then the last vector, whose levels are all 43, with no sign.
    const block = [0x00, 0x3c, ...range(32).flatMap(() => [0xff, 0x01]), ...Array(8).fill(0)];
    const weight = rig.stored("iq2_xs", 1, 256, Uint8Array.from(block));
    // A lane's eight codes add up to 127 + 7·size, which times 43 passes 32,767 from a size of 91 on.
    const sizes = [90, 90, 90, 90, 90, 90, 91, 90];
    const x = sizes.flatMap((size) => range(256).map((column) => (column % 32 === 18 ? 127 : size)));
    const model = rig.finish(ir.linear(rig.input(x, 256), { weight }, "q").named("y"));
    const cpu = await load(cpuOn({ build }, { threads: 1 }), model, "fast");
    for (const tokens of [range(8), [5], [6]]) {
      const { y } = await valuesAfter(cpu, spanOf(tokens));
      expect([...y]).toEqual(tokens.map((token) => 43 * (127 + 31 * sizes[token])));
    }
  });

  it("decode every format exactly as an embedding", async () => {
    const rig = new Rig();
    const tables = [...BLOCK_FORMATS, ...FLOATS].map((format) => {
      // Rows fall in size, down to where scales are subnormal.
      const values = rig.random(11 * 256).map((value, index) => value * 4 ** -Math.floor(index / 256));
      return { format, bytes: encodeValues(format, values) };
    });
    const outputs = tables.map(({ format, bytes }) => rig.embed(rig.stored(format, 11, 256, bytes)).named(format));
    const found = await valuesAfter(await load(cpuOn({ build }), rig.finish(...outputs)), spanOf(range(11)));
    for (const { format, bytes } of tables) expectWithin(format, found[format], decodeValues(format, bytes), () => 0);
  });

  it("convert every finite f16 exactly, and reject the rest", async () => {
    const rig = new Rig();
    const bytes = new Uint8Array(Uint16Array.from(range(65536)).buffer);
    const cpu = await load(cpuOn({ build }), rig.finish(rig.embed(rig.stored("f16", 64, 1024, bytes)).named("y")));
    for (const first of [0, 32]) {
      const { y } = await valuesAfter(cpu, spanOf(range(31, first)));
      expect(y).toEqual(decodeValues("f16", bytes.subarray(first * 2048, (first + 31) * 2048)));
      await expect(valuesAfter(cpu, spanOf([first + 31]))).rejects.toMatchObject({ code: "non-finite" });
    }
  });

  it.each(["fast", "exact"] as const)("keep an activation of 70000 in range under %s", async (policy) => {
    const rig = new Rig();
    const x = rig.input(range(256).map((index) => (index === 0 ? 70000 : 0)));
    const formats = ["f16", "q4_0"] as const;
    const outputs = formats.map((format) =>
      ir.linear(x, { weight: rig.weight(Array(256).fill(2 ** -8), 256, format) }, "q").named(format),
    );
    const cpu = await load(cpuOn({ build }), rig.finish(...outputs), policy);
    for (const rows of [1, 5]) {
      const found = await valuesAfter(cpu, spanOf(Array(rows).fill(0)));
      for (const format of formats)
        expectWithin(format, found[format], Array(rows).fill(70000 / 256), () => 274 * 4 * ROUNDING);
    }
  });

  it("reject an infinite f16 weight", async () => {
    const rig = new Rig();
    const weight = rig.weight([...Array(255).fill(1), Number.POSITIVE_INFINITY], 4, "f16");
    const cpu = await load(
      cpuOn({ build }),
      rig.finish(ir.linear(rig.input([1, 1, 1, 1]), { weight }, "q").named("y")),
    );
    for (const tokens of [[0], Array(4).fill(0), Array(9).fill(0)]) {
      await expect(valuesAfter(cpu, spanOf(tokens))).rejects.toMatchObject({ code: "non-finite" });
    }
  });

  it("read a subnormal scale exactly, and reject an infinite one", async () => {
    const blockWithScale = async (scaleBits: number, rows: number): Promise<Float32Array> => {
      const rig = new Rig();
      const weight = rig.stored("q8_0", 1, 32, Uint8Array.of(scaleBits & 255, scaleBits >> 8, ...Array(32).fill(1)));
      const model = rig.finish(ir.linear(rig.input(Array(32).fill(127)), { weight }, "q").named("y"));
      return (
        await valuesAfter(await load(cpuOn({ build }, { threads: 1 }), model, "fast"), spanOf(Array(rows).fill(0)))
      ).y;
    };
    for (const rows of [1, 4]) {
      expect([...(await blockWithScale(0x8003, rows))]).toEqual(Array(rows).fill(-3 * 2 ** -24 * 127 * 32));
      await expect(blockWithScale(0xfc00, rows)).rejects.toMatchObject({ code: "non-finite" });
    }
  });
});
