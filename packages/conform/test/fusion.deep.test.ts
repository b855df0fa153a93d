import type { Plan } from "@plumbline/executor";
import { type Backend, cpuBackend, stagesFor } from "@plumbline/executor/backends";
import { describe, expect, it } from "vitest";
import type { Settings, Shape } from "../src/cases/define.js";
import { selectShapes } from "../src/cases/index.js";
import { planFor } from "../src/run/rig.js";
import { interpretedSubject } from "../src/subjects/subject.js";
import { DEVICES, HUGE, shapesWithout } from "./support/run.js";

const BACKENDS = [cpuBackend({ threads: 2 }), interpretedSubject(DEVICES.matrix).backend()];

/** Every output of every step of a shape's cases, and the rules that those steps ran. */
async function run(backend: Backend, shape: Shape, changes: Partial<Settings>) {
  const { graph, read } = shape.model();
  const plan = planFor(backend, graph, { ...shape.settings, ...changes });
  const runner = await backend.load(plan, read);
  const outputs: Float32Array[] = [];
  const rules = new Set<string | undefined>();
  try {
    for (const spans of shape.cases.flatMap(({ script }) => script())) {
      outputs.push(...Object.values((await runner.step({ spans, read: graph.outputs })).values));
      const tokens = spans.reduce((sum, span) => sum + span.tokens.length, 0);
      for (const { groups } of stagesFor(plan, { tokens, outputs: 0 })) for (const { rule } of groups) rules.add(rule);
    }
  } finally {
    await runner.dispose();
  }
  return { outputs, rules };
}

/** The ops of each group that a rule formed. */
function chainsOf({ stages }: Plan, id: string): string[] {
  const groups = stages.flatMap((stage) => stage.groups).filter(({ rule }) => rule === id);
  return groups.map(({ nodes }) => nodes.map(({ op }) => op).join());
}

describe.each(BACKENDS)("on $name", (backend) => {
  const identical = backend.rules.filter((rule) => rule.class === "bit_identical");
  const planned = (identical.length > 0 ? shapesWithout(HUGE) : [])
    .filter(({ rejected }) => !rejected)
    .map((shape) => ({ shape, plan: planFor(backend, shape.model().graph, shape.settings) }));

  for (const { id } of identical) {
    it(`${id} gives the unfused bytes, for each chain that the cases have`, { timeout: 600_000 }, async () => {
      const byChain = new Map(
        planned.toReversed().flatMap(({ shape, plan }) => chainsOf(plan, id).map((chain) => [chain, shape])),
      );
      const ran = new Set<string | undefined>();
      for (const shape of new Set(byChain.values())) {
        const [fused, unfused] = [await run(backend, shape, {}), await run(backend, shape, { fused: false })];
        const bytesOf = ({ outputs }: typeof fused): Buffer =>
          Buffer.concat(outputs.map(({ buffer }) => new Uint8Array(buffer)));
        expect(bytesOf(fused).equals(bytesOf(unfused)), shape.id).toBe(true);
        expect(unfused.rules).toEqual(new Set([undefined]));
        for (const rule of fused.rules) ran.add(rule);
      }
      expect(ran).toContain(id);
    });
  }

  it("a rule that differs is off until it is named, and then changes the result a little", async () => {
    const [shape] = selectShapes(["fusion.opt_in:numerics=exact;rows=1;fill=normal"]);
    const classes = (changes: Partial<Settings>): unknown[] =>
      planFor(backend, shape.model().graph, { ...shape.settings, ...changes }).stages.flatMap(({ groups }) =>
        groups.map((group) => group.class),
      );
    expect(classes({})).toContain("differs");
    expect(classes({ fuse: undefined })).not.toContain("differs");

    const [on, off] = [await run(backend, shape, {}), await run(backend, shape, { fuse: undefined })];
    const largest = Math.max(...on.outputs[0].map((value, index) => Math.abs(value - off.outputs[0][index])));
    expect(largest).toBeGreaterThan(1e-5);
    expect(largest).toBeLessThan(4.8e-4);
  });
});
