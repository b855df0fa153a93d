import fc from "fast-check";
import { NUMERICS } from "../cases/define.js";
import { WEIGHT_FORMATS } from "../cases/scene.js";
import { ConformError } from "../errors.js";
import { type CaseResult, type CaseRun, ratioOf } from "../results.js";
import type { Subject } from "../subjects/subject.js";
import { LAW_NAMES, type Law } from "./laws.js";
import { LAYER_KINDS, RECIPE_FILLS, RECIPE_LIMITS, type Recipe } from "./recipe.js";
import { type GraphCase, replayGraph } from "./saved.js";

export interface GraphFuzzOptions {
  /** Graphs for each law. */
  readonly runs: number;
  readonly seed?: number;
}

export interface LawResult extends CaseResult {
  /** The smallest graph found that breaks the law. */
  readonly counterexample?: GraphCase;
}

function recipes(): fc.Arbitrary<Recipe> {
  // Block formats need whole blocks, which a width drawn evenly would seldom be.
  const width = fc.oneof(
    { withCrossShrink: true },
    fc.integer({ min: 1, max: 100 }),
    fc.constantFrom(32, 64, 96, 256),
    fc.constantFrom(256, RECIPE_LIMITS.width),
  );
  const layer = fc.record({
    kind: fc.constantFrom(...LAYER_KINDS),
    back: fc.oneof({ withCrossShrink: true }, fc.constant(0), fc.nat(2)),
    width,
    format: fc.constantFrom(...WEIGHT_FORMATS),
    output: fc.boolean(),
  });
  const rows = fc.array(fc.integer({ min: 1, max: RECIPE_LIMITS.rows }), {
    minLength: 1,
    maxLength: RECIPE_LIMITS.sequences,
  });
  return fc.record({
    layers: fc.array(layer, { minLength: 1, maxLength: RECIPE_LIMITS.layers }),
    // One row alone is a decode step, which has fusion rules of its own.
    rows: fc.oneof({ withCrossShrink: true }, fc.constant([1]), { arbitrary: rows, weight: 2 }),
    width,
    numerics: fc.constantFrom(...NUMERICS),
    fill: fc.oneof({ withCrossShrink: true }, fc.constant("normal" as const), fc.constantFrom(...RECIPE_FILLS)),
    seed: fc.nat(999),
  });
}

async function fuzzLaw(subject: Subject, law: Law, runs: number, seed: number): Promise<LawResult> {
  const id = `law.${law}:seed=${seed};runs=${runs}`;
  const caseOf = (recipe: Recipe): GraphCase => ({ version: 1, kind: "graph", law, recipe });
  const results: CaseResult[] = [];
  const property = fc.asyncProperty(recipes(), async (recipe) => {
    results.push(await replayGraph(subject, caseOf(recipe)));
    return results[results.length - 1].status !== "failed";
  });
  const { counterexample } = await fc.check(property, {
    numRuns: runs,
    seed: seed + LAW_NAMES.indexOf(law),
    unbiased: true,
  });
  if (counterexample) {
    const smallest = results.findLast(({ status }) => status === "failed") as CaseResult;
    return { ...smallest, id, counterexample: caseOf(counterexample[0]) };
  }
  const passed = results.filter(({ status }) => status === "passed");
  const total = (count: "checked" | "undecided"): number => passed.reduce((sum, result) => sum + result[count], 0);
  const [nearest = results[0]] = passed.sort((a, b) => ratioOf(b.worst) - ratioOf(a.worst));
  return { ...nearest, id, checked: total("checked"), undecided: total("undecided") };
}

/** Tries each law on random graphs, and yields one result for each. A failure is shrunk first. */
export function fuzzGraphs(subject: Subject, { runs, seed = 1 }: GraphFuzzOptions): CaseRun<LawResult> {
  if (!Number.isInteger(runs) || runs < 1 || !Number.isInteger(seed)) {
    const problem = `Fuzzing was given ${runs} runs and the seed ${seed}; expected whole numbers, and at least one run.`;
    throw new ConformError("bad-argument", problem, "correct them.");
  }
  return {
    total: LAW_NAMES.length,
    async *[Symbol.asyncIterator]() {
      for (const law of LAW_NAMES) yield await fuzzLaw(subject, law, runs, seed);
    },
  };
}
