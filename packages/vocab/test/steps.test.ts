import { BLOCK_FORMATS, formatValue, type Op, parseValue, stepsForBase, stepsOf, VocabError } from "@plumbline/vocab";
import { BASE_OPS, parseOp, parseStep, ROLES, STEPS, type Step, shapeOf } from "@plumbline/vocab/internal";
import fc from "fast-check";
import { describe, expect, test } from "vitest";

const words = (text: string): string[] => text.trim().split(/\s+/);

const STEPS_OF_OPS = Object.entries({
  "linear lm_head router expert_down": "act weight mma accumulate scale",
  expert_gate_up: "gather act weight mma accumulate scale",
  embed: "gather",
  "rms_norm final_norm qk_norm gated_rms_norm l2_norm residual_add": "compute",
  "silu_mul relu2 sigmoid_gate_mul gdn_gates rope act_quant": "compute",
  "copy concat split": "move",
  kv_write: "cache",
  paged_attention: "cache scores softmax accumulate",
  "conv1d_update gdn_recurrence ssm_update": "state compute",
  state_snapshot: "state",
  top_k: "score",
  blend: "scatter combine",
  ep_reduce: "reduce",
  argmax: "compare",
}).flatMap(([ops, steps]) => words(ops).map((op) => ({ op, steps: words(steps) })));

describe("ops", () => {
  test("are the 31 base ops and a few more", () => {
    expect(STEPS_OF_OPS).toHaveLength(31);
    expect(BASE_OPS.toSorted()).toEqual(
      [
        ...words("repeat relu silu grouped_rms_norm stream_mix stream_add stream_gate index_scores index_select"),
        ...words("merge clamp"),
        ...STEPS_OF_OPS.map(({ op }) => op),
        ...words("layer_norm gelu gelu_mul mul softcap clamped_swiglu scale receive pool sample"),
      ].sort(),
    );
  });

  test.each(STEPS_OF_OPS)("$op has its steps in order", ({ op, steps }) => {
    const full = { linear: "linear:down", act_quant: "act_quant:int8/g32" }[op] ?? op;
    expect([stepsForBase(op), stepsOf(full as Op)]).toEqual([steps, steps]);
  });

  test("a linear op has one of 19 roles", () => {
    expect(ROLES).toEqual(
      words(`q k v o qkvz ba gdn_out gate_up down shared_gate_up shared_down shared_gate shared_up mtp_fc mamba_in
        mamba_out moe_latent_in moe_latent_out dense`),
    );
    for (const role of ROLES) expect(parseOp(`linear:${role}`)).toBe(`linear:${role}`);
  });

  test.each(["linear", "linear:", "linear:x", "act_quant", "act_quant:fp8/channel", "rope:q", "Rope", ""])(
    "%j is not an op",
    (text) => expect(() => parseOp(text)).toThrow(VocabError),
  );

  test.each(["", "Linear", "MMA", "linear:q", "constructor", "__proto__"])("%j is no base op and no step", (text) => {
    expect([stepsForBase(text), parseStep(text)]).toEqual([undefined, undefined]);
  });
});

const STEPS_OF_SHAPES = {
  format: "gather act move compare",
  weight: "weight",
  mma: "mma",
  num: "accumulate compute scores softmax score scatter reduce",
  optNum: "scale combine",
  kv: "cache",
  state: "state",
};

test("each of the 17 steps has its shape", () => {
  const expected = Object.entries(STEPS_OF_SHAPES).flatMap(([shape, steps]) =>
    words(steps).map((step) => [step, shape]),
  );
  expect(expected).toHaveLength(17);
  expect(STEPS.map((step) => [parseStep(step), shapeOf(step)]).sort()).toEqual(expected.sort());
});

const oneOf = (text: string): fc.Arbitrary<string> => fc.constantFrom(...words(text));
const joined = (...parts: (fc.Arbitrary<string | number> | string)[]): fc.Arbitrary<string> =>
  fc.tuple(...parts.map((part) => (typeof part === "string" ? fc.constant(part) : part))).map((all) => all.join(""));
const count = fc.integer({ min: 1, max: 1 << 20 });
const precision = oneOf("bf16 f16 f32 e4m3 e2m1 i8");
const format = fc.oneof(
  oneOf("bf16 f16 f32 i32"),
  fc.constantFrom(...BLOCK_FORMATS),
  joined(oneOf("fp8/ int8/"), oneOf("tensor token")),
  joined(oneOf("fp8 int8 nvfp4 mxfp4"), "/g", count),
);
const weightOnly = joined(oneOf("fp8/ int8/"), fc.oneof(oneOf("channel"), joined("block", count, "x", count)));
const SPELLINGS = {
  format,
  weight: joined(fc.oneof(format, weightOnly), "->", precision),
  mma: joined(precision, "*", precision),
  num: precision,
  optNum: fc.oneof(precision, oneOf("none")),
  kv: fc.stringMatching(/^[A-Za-z0-9_]+$/),
  state: oneOf("f32 f16 bf16 fp8"),
};

describe("values", () => {
  test.each(STEPS)("every spelling for %s round-trips", (step) => {
    fc.assert(fc.property(SPELLINGS[shapeOf(step)], (text) => formatValue(parseValue(step, text)) === text));
  });

  test("pairs are read activation first, and stored format first", () => {
    expect(parseValue("mma", "e4m3*bf16")).toMatchObject({ activation: "e4m3", weight: "bf16" });
    expect(parseValue("weight", "nvfp4/g16->bf16")).toMatchObject({ stored: "nvfp4/g16", operand: "bf16" });
  });

  const BAD: [Step, allowed: string, string[]][] = [
    ["act", "bf16", words("F32 fp8 fp8/ fp8/channel int8/block2x2 fp8/g0 fp8/g-1 fp8/g1.5 fp8/g01 nvfp4/tensor e4m3")],
    ["weight", "<stored format>", words("f32 f32-> ->f32 f32->f32->f32 q4_0->q4_0 fp8/block0x1->f32 fp8/block8->f32")],
    ["mma", "<precision>", words("f32 f32* f32*f32*f32 f32xf32 i32*i32")],
    ["accumulate", "e2m1", words("none i32 fp8 f64")],
    ["scale", "none", words("None i32")],
    ["cache", "letters", ["fp8/token", "é", "a b"]],
    ["state", "fp8", words("e4m3 fp8/tensor")],
  ];
  test.each(BAD)("a bad %s is quoted, with what is allowed", (step, allowed, texts) => {
    for (const text of [...texts, "", " f32", "f32\n"]) {
      const parse = (): unknown => parseValue(step, text);
      for (const part of [VocabError, JSON.stringify(text), allowed, /Fix: .+$/]) expect(parse).toThrow(part);
    }
  });
});
