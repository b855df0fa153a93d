// Matches an adapter's matrices with the nodes of a model's graph.
import type { WeightReader } from "@plumbline/executor";
import { type Graph, hasTrait, type Node, type NodeOf } from "@plumbline/ir";
import { isQuantized } from "@plumbline/vocab/internal";
import { LlmError } from "../base/errors.js";
import { unpacked } from "../checkpoint/build.js";
import type { StoredModel } from "../checkpoint/checkpoint.js";
import { type Move, movesOf, recordIn, withColumnsMultiplied, withRowsDivided } from "../formats/rescaled.js";
import { unsupported } from "../formats/settings.js";
import { readValues, rowRuns, type Tensor } from "../formats/tensor.js";
import { reorderedPairs } from "../models/parts/pairs.js";
import { MERGE, type StoredAdapter, type Update } from "./stored.js";

/** A model as it is without any adapter. */
export interface Base {
  readonly stored: StoredModel;
  readonly graph: Graph;
  readonly read: WeightReader;
}

export type Target = NodeOf<"embed" | "linear" | "lm_head" | "router">;

/** A tied head reads the token table, yet is adapted apart from it. */
function isTarget(node: Node, name: string): node is Target {
  if (node.op === "lm_head") return name === "output.weight";
  return (node.op === "embed" || hasTrait(node, "dense")) && node.weight.name === name;
}

function foreign(problem: string): LlmError {
  const fix = "use the adapter with the model that it was trained on.";
  return new LlmError("bad-option", `The adapter is not for this model: ${problem}.`, fix);
}

/** An update that was trained before calibration made this move. */
function followed(update: Update, [raised, factors, lowered]: Move): Update {
  if (update.name === raised) return { ...update, right: withColumnsMultiplied(update.right, factors) };
  return update.name === lowered ? { ...update, left: withRowsDivided(update.left, factors) } : update;
}

/** Each node that the adapter changes, with its update in the order of that node's own rows. */
export function targetsOf({ container, updates }: StoredAdapter, { stored, graph }: Base): Map<Target, Update> {
  const { family, config, text } = stored;
  const isRopePaired = family.rope?.pairing === "adjacent";
  const hasPairs = container === "gguf" && (isRopePaired || family.gguf.hasPairs !== undefined);
  const needsPairs = text.kind === "gguf" && (isRopePaired || family.gguf.hasPairs?.(text.metadata) === true);
  const moves = movesOf(recordIn(text));
  if (!moves) {
    const problem = "This model's weights were rescaled when it was calibrated, and its file does not say how.";
    throw unsupported(problem, "merge the adapter into the model first, or quantize without calibration.");
  }
  const targets = new Map<Target, Update>();
  for (const update of updates) {
    if (update.name === "output.weight" && config.head.task === "embed") continue;
    if (update.name.includes("_exps")) {
      throw unsupported(`The adapter changes ${update.name}; adapting a mixture's experts is not supported.`, MERGE);
    }
    for (const part of unpacked({ ...update.left, name: update.name }, stored)) {
      const nodes = graph.nodes.filter((node) => isTarget(node, part.name));
      if (nodes.length === 0) throw foreign(`it changes ${part.name}, and no matmul or table here has that name`);
      const left = hasPairs === needsPairs ? part : reorderedPairs(part, config, needsPairs);
      const shape = `${left.rows}×${update.right.columns}`;
      for (const node of nodes) {
        const own = `${node.weight.rows}×${node.weight.columns}`;
        if (shape !== own) throw foreign(`its ${part.name} is ${shape}, and the model's is ${own}`);
        targets.set(node, moves.reduce(followed, { ...update, name: part.name, left }));
      }
    }
  }
  if (targets.size === 0) throw foreign("it changes nothing that runs");
  return targets;
}

/** PEFT saves a table or a head that it adapts, and loads that over the model's own. So the two must be the same. */
export async function expectSameMatrix(copy: Tensor, { weight }: Target, read: WeightReader): Promise<void> {
  const own: Tensor = {
    name: weight.name,
    format: weight.format,
    rows: weight.rows,
    columns: weight.columns,
    read: (...rows) => read(weight, ...rows),
  };
  const differs = unsupported(`The adapter's ${copy.name} differs from the model's ${weight.name}.`, MERGE);
  if (copy.rows !== own.rows || copy.columns !== own.columns) throw differs;
  // As a share of a row's length, more than rounding to the model's format explains.
  const tolerance = isQuantized(weight.format) ? 0.6 : 0.01;
  for (const run of rowRuns(own, 0, own.rows)) {
    const [theirs, ours] = await Promise.all([copy, own].map((tensor) => readValues(tensor, ...run)));
    for (let start = 0; start < ours.length; start += own.columns) {
      let [error, length] = [0, 0];
      for (let at = start; at < start + own.columns; at++) {
        error += (theirs[at] - ours[at]) ** 2;
        length += theirs[at] ** 2;
      }
      // Rows of unused tokens can be so near zero that a block's scale underflows.
      if (!(Math.sqrt(error) <= tolerance * Math.sqrt(length) + 1e-3)) throw differs;
    }
  }
}
