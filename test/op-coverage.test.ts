import type { Plan } from "@plumbline/executor";
import { cpuBackend, nodesOf, PORTABLE, referenceBackend } from "@plumbline/executor/backends";
import { type LoadOptions, openGraph, planModel } from "@plumbline/llm";
import { BASE_OPS, type BaseOp, baseOf } from "@plumbline/vocab/internal";
import { expect, test } from "vitest";
import { planFor } from "../packages/conform/src/run/rig.js";
import { interpretedSubject } from "../packages/conform/src/subjects/subject.js";
import { HUGE, shapesWithout } from "../packages/conform/test/support/run.js";
import { divideExperts } from "../packages/executor/src/partition/experts.js";
import { openCheckpoint } from "../packages/llm/src/checkpoint/open.js";
import { openTower } from "../packages/llm/src/vision/open.js";
import { golden } from "./support/goldens.js";

const BACKENDS = [referenceBackend, cpuBackend(), interpretedSubject(PORTABLE).backend()];
const CASES = shapesWithout(HUGE).map((shape) => ({ settings: shape.settings, graph: shape.model().graph }));

function opsOf(plan: Plan): BaseOp[] {
  return nodesOf(plan).map(({ op }) => baseOf(op));
}

function missingFrom(found: readonly BaseOp[]): BaseOp[] {
  return BASE_OPS.filter((op) => !found.includes(op));
}

test.each(BACKENDS)("every op has a kernel of its own on $name", ({ kernels }) => {
  expect(missingFrom(kernels.flatMap(({ ops }) => ops))).toEqual([]);
});

// The conformance tests run these plans, and hold each result against the reference.
test.each(BACKENDS)("every op is in a conformance case that $name can plan", (backend) => {
  expect(missingFrom(CASES.flatMap(({ graph, settings }) => opsOf(planFor(backend, graph, settings))))).toEqual([]);
});

const LOADS: [model: string, options?: LoadOptions][] = [
  ["qwen3_5_moe"],
  ["nemotron_h_moe"],
  ["gpt2"],
  ["gemma4"],
  ["gpt_oss"],
  ["lfm2"],
  ["mpnet"],
  ["qwen4_moe"],
  ["llama", { quant: "q8_0", greedy: true }],
];

test("every op is in the plan of a real architecture, but the one for users' own networks", async () => {
  const plans = await Promise.all(
    LOADS.map(([model, options]) =>
      planModel(golden(`models/${model}`), { backend: "cpu", onNotice() {}, ...options }),
    ),
  );
  // What `cpuExperts` makes of a mixture. Planning it would need a GPU.
  const mixture = await openGraph(golden("models/qwen3_moe"));
  await mixture.close();
  const divided = divideExperts(mixture.graph, 1).graph.nodes.map(({ op }) => baseOf(op));
  const seeing = await openCheckpoint(golden("models/gemma4_vision"));
  const tower = (await openTower(seeing).finally(seeing.close)).graph.nodes.map(({ op }) => baseOf(op));
  expect(missingFrom([...tower, ...plans.flatMap(({ plan }) => opsOf(plan)), ...divided])).toEqual(["relu"]);
});
