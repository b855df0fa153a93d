import { integer, list, oneOf, record } from "../case-file.js";
import { NUMERICS } from "../cases/define.js";
import { WEIGHT_FORMATS } from "../cases/scene.js";
import type { CaseResult } from "../results.js";
import { settle } from "../run/run.js";
import type { Subject } from "../subjects/subject.js";
import { LAW_NAMES, LAWS, type Law } from "./laws.js";
import { LAYER_KINDS, RECIPE_FILLS, RECIPE_LIMITS, type Recipe } from "./recipe.js";

/** A graph that breaks a law. `JSON.stringify` saves it. */
export interface GraphCase {
  readonly version: 1;
  readonly kind: "graph";
  readonly law: Law;
  readonly recipe: Recipe;
}

const checkLayer = record<Recipe["layers"][number]>({
  kind: oneOf(LAYER_KINDS),
  back: integer(0, RECIPE_LIMITS.layers),
  width: integer(1, RECIPE_LIMITS.width),
  format: oneOf(WEIGHT_FORMATS),
  output: oneOf([true, false]),
});

const checkCase = record<GraphCase>({
  version: oneOf([1]),
  kind: oneOf(["graph"]),
  law: oneOf(LAW_NAMES),
  recipe: record<Recipe>({
    seed: integer(0, 2 ** 31),
    numerics: oneOf(NUMERICS),
    width: integer(1, RECIPE_LIMITS.width),
    layers: list(checkLayer, RECIPE_LIMITS.layers),
    fill: oneOf(RECIPE_FILLS),
    rows: list(integer(1, RECIPE_LIMITS.rows), RECIPE_LIMITS.sequences),
  }),
});

/** Runs a saved case, given as parsed JSON. */
export async function replayGraph(subject: Subject, saved: unknown): Promise<CaseResult> {
  checkCase(saved, "case");
  const { law, recipe } = saved as GraphCase;
  return settle(`law.${law}:seed=${recipe.seed}`, () => LAWS[law](subject, recipe));
}
