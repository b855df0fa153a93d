import { type Codec, getCodec } from "@plumbline/codecs";
import { ELEMENTWISE, type NodeOf } from "@plumbline/ir";
import { type Format, matmulPipeline } from "@plumbline/vocab";
import { describe, expect, it } from "vitest";
import { mix } from "../src/base/gumbel.js";
import { type Bounded, bounded } from "../src/reference/bounded.js";
import { type BoundedEntry, exact, firstViolation } from "../src/reference/bounds.js";
import { actQuantBound } from "../src/reference/ops/act-quant.js";
import { attentionBound } from "../src/reference/ops/attention.js";
import { elementwiseBound } from "../src/reference/ops/elementwise.js";
import { layerNormBound } from "../src/reference/ops/layer-norm.js";
import { matmulBound } from "../src/reference/ops/matmul.js";
import { rmsNormBound } from "../src/reference/ops/rms-norm.js";
import { ropeBound } from "../src/reference/ops/rope.js";
import { sample, sampleBound } from "../src/reference/ops/sample.js";
import { roundToF16 } from "../src/reference/rounding.js";
import { GREEDY } from "./support/tiny-model.js";

const NODE = { name: "y", inputs: ["x"], rows: "tokens", width: 64 } as const;

function converted(format: Format, x: Bounded): Bounded {
  const { length } = x.values;
  const node = { op: `act_quant:${format}`, name: "y", inputs: ["x"], rows: "tokens", width: length, length } as const;
  return actQuantBound(node, [x], () => expect.unreachable("It has no weights."));
}

function random(length: number, seed: number): Float32Array {
  return Float32Array.from({ length }, (_, i) => mix(mix(seed) + i) / 2 ** 31 - 1);
}

function dotBound(x: Bounded, w: Float32Array, act: Format = "f32", chosen = [0]): Bounded {
  const weight = { name: "w", format: "f32", rows: 2, columns: w.length } as const;
  const node = { ...NODE, op: "linear:q", weight, width: 2 } as const;
  return matmulBound(node, matmulPipeline("linear:q", act, "f32"), [x], () => w, chosen)[0];
}

describe("a matmul's bound", () => {
  const w = random(14_336, 1);
  const x = random(14_336, 2).map((value, i) => (i % 32 === 0 ? value : 0));
  const summed = (round: (value: number) => number, from = 0): number[] => [
    x.reduce((sum, value, i) => (i < from ? sum : round(sum + Math.fround(value * w[i]))), 0),
  ];

  it("passes f32 sums of a long sparse row, and fails f16 sums and a dropped term", () => {
    const bound = dotBound(exact(x), w);
    expect(firstViolation(bound, summed(Math.fround))).toBe(-1);
    expect(firstViolation(bound, summed(roundToF16))).toBe(0);
    expect(firstViolation(bound, summed(Math.fround, 1))).toBe(0);
    expect(firstViolation(bound, [Number.NaN])).toBe(0);
  });

  it("is zero for small integers, and infinite for a row that was not chosen", () => {
    const whole = (values: Float32Array): Float32Array => values.map((value) => Math.round(8 * value));
    expect([...dotBound(exact(whole(w)), whole(w)).errors]).toEqual([0, Infinity]);
    expect(dotBound(exact(Float32Array.of(4097)), Float32Array.of(4097)).errors[0]).toBeGreaterThan(0);
  });

  it("lets a subnormal operand be flushed", () => {
    expect(firstViolation(dotBound(exact(Float32Array.of(1e-40)), Float32Array.of(1e30)), [0])).toBe(-1);
    expect(firstViolation(dotBound(exact(Float32Array.of(1000)), Float32Array.of(1e-5), "f16"), [0])).toBe(-1);
  });
});

describe("a conversion's bound", () => {
  it("doubts an int8 code only near a tie", () => {
    const { errors } = converted("int8/g32", exact(Float32Array.of(127, 10.5, 10.4, 0)));
    expect([...errors].map((error) => Math.round(1000 * error))).toEqual([0, 1000, 0, 0]);
  });

  it("allows either f16 neighbour, and nothing for a value that f16 holds", () => {
    const { errors } = converted("f16", exact(Float32Array.of(1.5, 1 + 2 ** -12, -1 - 2 ** -12, 2 ** -16)));
    expect([...errors]).toEqual([0, 2 ** -10, 2 ** -10, 2 ** -16]);
  });
});

describe("an input anywhere within its bound gives an output within the op's", () => {
  const vector = { name: "w", format: "f32", rows: 1, columns: 64 } as const;
  const weights = (): Float32Array => random(64, 9);
  const other = random(64, 7);
  const norm = { ...NODE, op: "rms_norm", weight: vector, epsilon: 1e-5 } as const;
  const layerNorm = { ...norm, op: "layer_norm", bias: vector } as const;
  const rope: NodeOf<"rope"> = {
    ...NODE,
    op: "rope",
    rope: { headDim: 32, pairing: "half", frequencies: [1, 0.1, 0.01], magnitude: 1.2 },
  };
  const attention = {
    ...NODE,
    op: "paged_attention",
    heads: 4,
    kvHeads: 4,
    headDim: 16,
    valueDim: 16,
    scale: 0.25,
  } as const;
  const history = (x: Bounded): BoundedEntry[] => [
    { key: exact(other), value: x },
    { key: x, value: exact(other) },
  ];
  const cases: Record<string, (x: Bounded) => Bounded> = {
    matmul: (x) => dotBound(x, other, "f32", [0, 1]),
    int8: (x) => converted("int8/g32", x),
    f16: (x) => converted("f16", x),
    rms_norm: (x) => rmsNormBound(norm, x, weights),
    layer_norm: (x) => layerNormBound(layerNorm, x, weights),
    ...Object.fromEntries(
      Object.entries(ELEMENTWISE).map(([op, formula]) => [op, (x: Bounded) => elementwiseBound(formula, [x, x])]),
    ),
    rope: (x) => ropeBound(rope, x, [5]),
    paged_attention: (x) => attentionBound(attention, x, history(x)),
  };

  it.each(Object.entries(cases))("%s", (_name, op) => {
    for (let seed = 0; seed < 50; seed++) {
      const values = random(64, seed).map((value) => 3 * value);
      const moved = random(64, seed + 100).map((shift, i) => values[i] + Math.sign(shift) * 0.999e-3);
      const bound = op(bounded(values, () => 1e-3));
      expect(firstViolation(bound, op(exact(moved)).values)).toBe(-1);
      expect(Math.max(...bound.errors)).toBeLessThan(0.1);
    }
  });
});

describe.each(["fp8/token", "fp8/g32", "nvfp4/g16", "mxfp4/g32", "int8/token", "bf16"] as const)("%s", (format) => {
  it("holds any input within its bound, and leaves few codes in doubt", () => {
    for (let seed = 0; seed < 50; seed++) {
      const values = random(64, seed).map((value) => 3 * value);
      const moved = random(64, seed + 100).map((shift, i) => values[i] + Math.sign(shift) * 0.999e-3);
      const bound = converted(
        format,
        bounded(values, () => 1e-3),
      );
      expect(firstViolation(bound, converted(format, exact(moved)).values)).toBe(-1);
      const { errors } = converted(format, exact(values));
      expect(errors.filter((error) => error > 1e-4).length).toBeLessThan(3);
    }
  });

  it("rounds as the codec does", async () => {
    const values = random(64, 1).map((value, i) => value * 2 ** -(i % 17));
    const codec = getCodec(format) as Codec<"tensor.f32", "bytes">;
    const expected = await codec.decode(await codec.encode(values));
    expect(converted(format, exact(values)).values.map((value) => value + 0)).toEqual(
      expected.map((value) => value + 0),
    );
  });
});

describe("a token", () => {
  it("is certain unless the logits' errors could change it", () => {
    const logits = Float32Array.of(1, 3, 2.9);
    const doubted = (error: number): Bounded => bounded(logits, () => error);
    expect(sampleBound(doubted(0.01), GREEDY, 0)).toEqual(exact(Float32Array.of(1)));
    expect(sampleBound(doubted(0.1), GREEDY, 0).errors[0]).toBe(Infinity);
  });

  it("is the reference's draw, and in doubt where top-p falls on its edge", () => {
    const logits = random(500, 3).map((logit) => 40 * logit);
    const sampling = { ...GREEDY, temperature: 0.8, topK: 20, topP: 0.9 };
    for (let position = 0; position < 20; position++) {
      const token = sample(logits, sampling, position);
      expect(sampleBound(exact(logits), sampling, position)).toEqual(exact(Float32Array.of(token)));
    }
    const edge = exact(Float32Array.of(Math.log(3), 0));
    const draws = Array.from({ length: 40 }, (_, at) =>
      sampleBound(edge, { ...GREEDY, temperature: 1, topP: 0.75 }, at),
    );
    expect(draws.some(({ errors }) => errors[0] === Infinity)).toBe(true);
  });
});
