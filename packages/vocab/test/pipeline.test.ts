import {
  comparePipelines,
  formatDifference,
  formatPipeline,
  type Op,
  parsePipeline,
  pipelineOf,
  policyNamed,
  requiredPipelines,
  stepValue,
  VocabError,
} from "@plumbline/vocab";
import { BASE_OPS, type NodeFacts, type PolicyName } from "@plumbline/vocab/internal";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseActivations } from "../src/activations.js";
import type { Policy } from "../src/policy.js";

const TEXT = "bf16 -> [act bf16 | weight nvfp4/g16->bf16 | mma bf16*bf16 | accumulate f32 | scale f32] -> bf16";

function differences(required: string, declared: string): string[] {
  return comparePipelines(parsePipeline(required), parsePipeline(declared)).map(formatDifference);
}

function required(policy: PolicyName, op: Op, facts?: NodeFacts): string[] {
  return requiredPipelines(policyNamed(policy), op, facts).map(formatPipeline);
}

test.each([
  ["fp8/channel", "fp8/token"],
  ["fp8/block128x64", "fp8/g64"],
] as const)("gathers the rows of a %s table as %s", (weight, gather) => {
  const [pipeline] = requiredPipelines(policyNamed("exact"), "embed", { weight });
  expect(formatPipeline(pipeline)).toBe(`i32 -> [gather ${gather}] -> f32`);
});

describe("a pipeline", () => {
  test("prints its steps in the op's order", () => {
    const steps = { scale: "f32", mma: "bf16*bf16", act: "bf16", accumulate: "f32", weight: "nvfp4/g16->bf16" };
    const pipeline = pipelineOf("linear:q", { ...steps, input: "bf16", output: "bf16" });
    // Callers share it, so none may change it.
    for (const part of [pipeline, pipeline.steps, pipeline.steps[0], pipeline.steps[0].value])
      expect(Object.isFrozen(part)).toBe(true);
    expect(formatPipeline(pipeline)).toBe(TEXT);
    expect([stepValue(pipeline, "accumulate")?.precision, stepValue(pipeline, "cache")]).toEqual(["f32", undefined]);
  });

  test("round-trips, for any op, policy and weight", () => {
    const ops = BASE_OPS.map((op) => ({ linear: "linear:o", act_quant: "act_quant:fp8/token" })[op as string] ?? op);
    const weights = fc.constantFrom("f32", "bf16", "q4_k", "mxfp4/g32", "fp8/tensor");
    const roundTrips = fc.property(fc.constantFrom("exact", "fast"), weights, (policy, weight) => {
      const pipelines = ops.flatMap((op) => requiredPipelines(policyNamed(policy), op as Op, { weight }));
      expect(pipelines.map(formatPipeline).map(parsePipeline)).toEqual(pipelines);
    });
    fc.assert(roundTrips, { numRuns: 30 });
  });

  test("needs each of its op's steps and no other", () => {
    for (const steps of [{}, { move: "f32" }, { compute: "f32", move: "f32" }]) {
      expect(() => pipelineOf("rope", steps)).toThrow(/rope has the steps compute/);
    }
  });

  test.each([
    "",
    "f32 -> [] -> f32",
    "f32 -> [compute] -> f32",
    "f32 -> [calculate f32] -> f32",
    "f64 -> [compute f32] -> f32",
    "f32 -> [compute f32 | compute f32] -> f32",
    "f32 -> [compute f32 | state f32] -> f32",
  ])("%j is refused", (text) => expect(() => parsePipeline(text)).toThrow(VocabError));
});

describe("comparison", () => {
  test("finds nothing between equals", () => expect(differences(TEXT, TEXT)).toEqual([]));

  test("lists every difference, higher precision too", () => {
    const declared = TEXT.replace("mma bf16*bf16", "mma f32*f32").replace("accumulate f32", "accumulate f16");
    expect(differences(TEXT, declared.replace(/bf16$/, "f32"))).toEqual([
      "mma: required bf16*bf16, declared f32*f32",
      "accumulate: required f32, declared f16",
      "output: required bf16, declared f32",
    ]);
  });

  test("lists a step that only one side has", () => {
    expect(differences("f32 -> [state f32] -> f32", "f32 -> [state f32 | compute f32] -> f32")).toEqual([
      "compute: required nothing, declared f32",
    ]);
  });
});

describe("policies", () => {
  test("exact keeps f32, and scales only what is quantized", () => {
    expect([
      ...required("exact", "lm_head", { weight: "bf16" }),
      ...required("exact", "linear:q", { weight: "q4_0" }),
    ]).toEqual([
      "f32 -> [act f32 | weight bf16->f32 | mma f32*f32 | accumulate f32 | scale none] -> f32",
      "f32 -> [act f32 | weight q4_0->f32 | mma f32*f32 | accumulate f32 | scale f32] -> f32",
    ]);
  });

  test("under fast, mma and the weight's operand follow each allowed activation", () => {
    expect(required("fast", "linear:down", { weight: "f16" })).toEqual([
      "int8/g32 -> [act int8/g32 | weight f16->i8 | mma i8*i8 | accumulate f32 | scale f32] -> f32",
      "f16 -> [act f16 | weight f16->f16 | mma f16*f16 | accumulate f32 | scale none] -> f32",
      "f32 -> [act f32 | weight f16->f32 | mma f32*f32 | accumulate f32 | scale none] -> f32",
    ]);
  });

  test.for<[PolicyName, Op, NodeFacts, string]>([
    ["exact", "kv_write", {}, "f32 -> [cache f32] -> f32"],
    ["exact", "paged_attention", {}, "f32 -> [cache f32 | scores f32 | softmax f32 | accumulate f32] -> f32"],
    ["fast", "ssm_update", {}, "f32 -> [state f32 | compute f32] -> f32"],
    ["fast", "embed", { weight: "q6_k" }, "i32 -> [gather q6_k] -> f32"],
    ["fast", "act_quant:int8/g32", {}, "f32 -> [compute f32] -> int8/g32"],
    ["fast", "argmax", {}, "f32 -> [compare f32] -> i32"],
    ["exact", "blend", {}, "f32 -> [scatter f32 | combine none] -> f32"],
    ["exact", "blend", { sharedExpert: true }, "f32 -> [scatter f32 | combine f32] -> f32"],
  ])("%s %s %j", ([policy, op, facts, text]) => expect(required(policy, op, facts)).toEqual([text]));

  test("attention may round to f16 only where its cache is f16 and its matmuls may too", () => {
    const fast = policyNamed("fast");
    const allowed = (policy: Policy, rows = 1) =>
      requiredPipelines(policy, "paged_attention", {}, rows).map(formatPipeline);
    expect(allowed(fast)).toEqual([
      "f32 -> [cache f16 | scores f32 | softmax f32 | accumulate f32] -> f32",
      "f32 -> [cache f16 | scores f16 | softmax f16 | accumulate f32] -> f32",
    ]);
    const ranged = { ...fast, ranges: parseActivations("1-32=f16,attn:f32;33-=f16") };
    expect(
      [allowed({ ...fast, cache: "q8_0" }), allowed(ranged, 32), allowed(ranged, 33)].map(({ length }) => length),
    ).toEqual([1, 1, 2]);
  });

  test.each(["Fast", "toString"])("%s is no policy", (name) => {
    expect(() => policyNamed(name as PolicyName)).toThrow(/allowed: exact, fast/);
  });
});
