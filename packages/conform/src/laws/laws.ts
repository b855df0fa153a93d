import type { Bounded, Span } from "@plumbline/executor/backends";
import { add, linear } from "@plumbline/ir";
import { type Model, modelOf, type Settings } from "../cases/define.js";
import { tokensOf } from "../cases/fills.js";
import { Random } from "../cases/random.js";
import { type Script, spanOf } from "../cases/steps.js";
import { Comparison } from "../run/compare.js";
import { type Observation, planFor, Rig } from "../run/rig.js";
import type { Subject } from "../subjects/subject.js";
import { formatFor, modelFrom, type Recipe } from "./recipe.js";

/** One output's rows as a backend gave them, each with the bound on its distance from the reference. */
type Rows = readonly Bounded[];

function spansOf({ seed, fill, rows }: Recipe): Span[] {
  const random = new Random(`rows ${seed}`);
  return rows.map((count, sequence) => spanOf(tokensOf(random, fill, count), { sequence, pages: [sequence] }));
}

function settingsOf({ numerics, rows }: Recipe, changes: Partial<Settings> = {}): Settings {
  return { numerics, limit: rows.reduce((sum, count) => sum + count), fused: true, ...changes };
}

async function withRig<T>(
  subject: Subject,
  model: Model,
  settings: Settings,
  use: (rig: Rig) => Promise<T>,
): Promise<T> {
  const rig = await Rig.load(subject, model, settings);
  try {
    return await use(rig);
  } finally {
    await rig.dispose();
  }
}

function rowsOf({ expected, actual }: Observation): Rows {
  return expected.map(({ errors }, row) => ({
    values: Float32Array.from(actual.subarray(row * errors.length, (row + 1) * errors.length)),
    errors,
  }));
}

/** Each output's rows, step after step. */
async function observe(rig: Rig, script: Script): Promise<Map<string, Rows>> {
  const outputs = new Map<string, Rows>();
  for (const spans of script) {
    for (const each of await rig.step(spans))
      outputs.set(each.name, [...(outputs.get(each.name) ?? []), ...rowsOf(each)]);
  }
  return outputs;
}

/** Two results of the same mathematics can differ by both their bounds together; `identical` ones not at all. */
function agreement(first: Map<string, Rows>, second: Map<string, Rows>, identical = false): Comparison {
  const comparison = new Comparison();
  for (const [name, rows] of first) {
    const others = second.get(name) as Rows;
    const widened = rows.map(({ values, errors }, row) => ({
      values,
      errors: errors.map((error, column) => (identical ? 0 : error + others[row].errors[column])),
    }));
    comparison.add(
      name,
      widened,
      others.flatMap(({ values }) => [...values]),
    );
  }
  return comparison;
}

/** `fast` rounds by the number of rows in a step, so laws that change that number, or the operands, take `exact`. */
const EXACT = { numerics: "exact" } as const;

function regrouped(subject: Subject, recipe: Recipe, regroup: (spans: Span[]) => Script): Promise<Comparison> {
  const spans = spansOf(recipe);
  return withRig(subject, modelFrom(recipe), settingsOf(recipe, EXACT), async (rig) => {
    // The pieces go first, so that they cannot lean on what the whole left in the cache.
    const pieces = await observe(rig, regroup(spans));
    return agreement(await observe(rig, [spans]), pieces);
  });
}

function chunksOf(span: Span, size: number): Span[][] {
  return Array.from({ length: Math.ceil(span.tokens.length / size) }, (_, index) => {
    const tokens = span.tokens.slice(index * size, (index + 1) * size);
    return [{ ...span, tokens, position: index * size, outputs: tokens.length }];
  });
}

async function fusedEqualsUnfused(subject: Subject, recipe: Recipe): Promise<Comparison> {
  const model = modelFrom(recipe);
  const run = (fused: boolean): Promise<Map<string, Rows>> =>
    withRig(subject, model, settingsOf(recipe, { fused }), (rig) => observe(rig, [spansOf(recipe)]));
  const backend = subject.backend();
  const groups = planFor(backend, model.graph, settingsOf(recipe)).stages.flatMap((stage) => stage.groups);
  const used = backend.rules.filter(({ id }) => groups.some(({ rule }) => rule === id));
  const identical = used.every((rule) => rule.class === "bit_identical");
  return agreement(await run(false), await run(true), identical);
}

/** (x + y)·W = x·W + y·W, for the recipe's first layer as a matrix. */
function linearity(subject: Subject, recipe: Recipe): Promise<Comparison> {
  const [{ format, width }] = recipe.layers;
  const model = modelOf(`graph ${recipe.seed}`, (scene) => {
    const [x, y] = [scene.input(recipe.width), scene.input(recipe.width)];
    const projection = { weight: scene.matrix(formatFor(format, recipe.width), width, recipe.width) };
    return [linear(add(x, y), projection, "o"), add(linear(x, projection, "o"), linear(y, projection, "o"))];
  });
  return withRig(subject, model, settingsOf(recipe, EXACT), async (rig) => {
    const [ofSum, sumOf] = (await observe(rig, [spansOf(recipe)])).values();
    return agreement(new Map([["product", ofSum]]), new Map([["product", sumOf]]));
  });
}

export const LAWS = {
  within_bounds: (subject, recipe) =>
    withRig(subject, modelFrom(recipe), settingsOf(recipe), (rig) => rig.check([spansOf(recipe)])),
  fused_equals_unfused: fusedEqualsUnfused,
  whole_equals_chunked: (subject, recipe) =>
    regrouped(subject, recipe, (spans) => spans.flatMap((span) => chunksOf(span, 1 + (recipe.seed % 7)))),
  batched_equals_solo: (subject, recipe) => regrouped(subject, recipe, (spans) => spans.map((span) => [span])),
  linearity,
} satisfies Record<string, (subject: Subject, recipe: Recipe) => Promise<Comparison>>;

export type Law = keyof typeof LAWS;
export const LAW_NAMES = Object.keys(LAWS) as Law[];
