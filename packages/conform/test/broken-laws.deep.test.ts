import type { StepResult } from "@plumbline/executor/backends";
import { interpret } from "@plumbline/ir";
import { describe, expect, it } from "vitest";
import { fuzzGraphs, type GraphCase, openSubject, replayCase, type Subject } from "../src/index.js";
import { interpretedSubject } from "../src/subjects/subject.js";
import { OPERATORS } from "./mutation/operators.js";
import { mutate } from "./mutation/sites.js";
import { spoilt } from "./support/faulty.js";
import { collect, DEVICES } from "./support/run.js";

function shifted({ tokens, values }: StepResult, by: number): StepResult {
  const entries = Object.entries(values).map(([name, row]) => [name, row.map((value) => value + by)]);
  return { tokens, values: Object.fromEntries(entries) };
}

async function brokenLaws(subject: Subject, runs: number): Promise<GraphCase[]> {
  return (await collect(fuzzGraphs(subject, { runs }))).flatMap(({ counterexample }) => counterexample ?? []);
}

describe("a broken law", () => {
  it("shrinks to a small case that fails again from its saved text, and passes on a right backend", async () => {
    const leaky = spoilt((result, spans) => (spans.length > 1 ? shifted(result, 0.01) : result));
    const broken = await brokenLaws(leaky, 10);
    expect(broken.map(({ law }) => law)).toEqual(expect.arrayContaining(["within_bounds", "batched_equals_solo"]));
    for (const saved of broken) {
      expect(saved.recipe).toMatchObject({ rows: [1, 1], layers: [{}] });
      const parsed = JSON.parse(JSON.stringify(saved));
      expect((await replayCase(leaky, parsed)).status).toBe("failed");
      expect((await replayCase(await openSubject({ backend: "reference" }), parsed)).status).toBe("passed");
    }
  });

  const layer = { kind: "residual", back: 0, width: 8, format: "f32", output: false } as const;
  const recipe = { seed: 0, numerics: "exact", width: 8, layers: [layer], fill: "normal", rows: [2] } as const;
  const saved = (law: GraphCase["law"]): GraphCase => ({ version: 1, kind: "graph", law, recipe });

  it("is found where a later chunk differs, and where a product is not linear", async () => {
    const drifting = spoilt((result, [{ position }]) => shifted(result, position / 100));
    expect((await replayCase(drifting, saved("whole_equals_chunked"))).status).toBe("failed");
    const affine = spoilt(({ tokens, values }) => ({
      tokens,
      values: { ...values, o: values.o.map((x) => x + 0.01) },
    }));
    expect((await replayCase(affine, saved("linearity"))).reason).toMatch(/^product\[/);
  });

  it("is found where only the fused kernel is wrong", async () => {
    const subject = interpretedSubject(DEVICES.portable, (program, ...rest) =>
      interpret(
        mutate(program, OPERATORS["lower precision"], (site) => site.includes("residual")),
        ...rest,
      ),
    );
    expect((await replayCase(subject, saved("fused_equals_unfused"))).reason).toMatch(/^residual_add\[/);
  });

  it.each([
    [null, /case is null; expected an object/],
    [{ ...saved("linearity"), version: 2 }, /case.version is 2; expected 1/],
    [{ ...saved("linearity"), recipe: { ...recipe, width: 1e9 } }, /case.recipe.width is 1000000000; expected a whole/],
    [{ ...saved("linearity"), recipe: { ...recipe, layers: [{ kind: "constructor" }] } }, /layers\[0\].kind/],
  ])("is not replayed from a damaged file (%#)", async (damaged, message) => {
    await expect(replayCase(await openSubject({ backend: "reference" }), damaged)).rejects.toThrow(message);
  });
});
