import * as ir from "@plumbline/ir";
import { expect, test } from "vitest";
import { modelOf } from "../src/cases/define.js";
import { tokensOf } from "../src/cases/fills.js";
import { Random } from "../src/cases/random.js";
import { spanOf } from "../src/cases/steps.js";
import { attention } from "../src/cases/suites/attention.js";
import { planFor } from "../src/run/rig.js";
import { interpretedSubject } from "../src/subjects/subject.js";
import { DEVICES } from "./support/run.js";

// A software adapter runs only the compact kernels, so the others' order of sums is held here.
test.each(["portable", "large", "matrix"] as const)(
  "a row's matmuls give the same bits alone and among others on a %s device",
  async (device) => {
    const { graph, read } = modelOf("same bits", (scene) => {
      // Slices of unequal length, and a row long enough for twice as many of them.
      const x = ir.rmsNorm(scene.input(2304), scene.norm(2304));
      const gated = ir.siluMul(scene.linear(x, "q4_k", 19), scene.linear(x, "q4_0", 19));
      const wide = scene.input(8448);
      return [gated, scene.linear(wide, "q5_1", 9, true), scene.linear(wide, "q6_k", 3)];
    });
    const backend = interpretedSubject(DEVICES[device]).backend();
    const runner = await backend.load(planFor(backend, graph, { numerics: "fast", limit: 32, fused: true }), read);
    const tokens = tokensOf(new Random("rows"), "normal", 17);
    const lastRowOf = async (rows: number) => {
      const { values } = await runner.step({ spans: [spanOf(tokens.slice(-rows))], read: graph.outputs });
      return Object.values(values).map((all) => all.slice(-all.length / rows));
    };
    const alone = await lastRowOf(1);
    expect([await lastRowOf(3), await lastRowOf(17)]).toEqual([alone, alone]);
    await runner.dispose();
  },
);

test.each(["portable", "large"] as const)(
  "a row attends to the same bits alone, after drafts and in a long span on a %s device",
  async (device) => {
    const { graph, read } = modelOf("same attention", (scene) => attention(scene, "64x2x16", "norm_rope"));
    const backend = interpretedSubject(DEVICES[device]).backend();
    const runner = await backend.load(planFor(backend, graph, { numerics: "fast", limit: 32, fused: true }), read);
    const tokens = tokensOf(new Random("rows"), "normal", 5);
    const lastRowOf = async (...cuts: number[]) => {
      const spans = cuts.map((from, i) => spanOf(tokens.slice(from, cuts[i + 1]), { position: from }));
      let last: Float32Array;
      for (const span of spans)
        [last] = Object.values((await runner.step({ spans: [span], read: graph.outputs })).values);
      return last.slice(-64 * 16);
    };
    const alone = await lastRowOf(0, 1, 2, 3, 4);
    expect([await lastRowOf(0, 3), await lastRowOf(0, 1), await lastRowOf(0)]).toEqual([alone, alone, alone]);
    await runner.dispose();
  },
);
