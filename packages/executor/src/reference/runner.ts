import { yieldsTokens } from "@plumbline/ir/internal";
import { LAST_SAMPLED, type Runner, type Step, type StepResult } from "../backend/backend.js";
import { ExecutorError } from "../base/errors.js";
import { type Plan, stagesFor } from "../plan/plan.js";
import { type CacheEntry, type Row, rowsOf, type WeightRows } from "./op.js";
import { referenceOf } from "./ops/index.js";

function joined(rows: readonly Row<Float32Array>[], name: string, width: number): Float32Array {
  const all = new Float32Array(rows.length * width);
  for (const [index, row] of rows.entries()) all.set(row.values.get(name) as Float32Array, index * width);
  return all;
}

/** Runs a plan node by node. It keeps every value, so the plan's buffers go unused. */
export class ReferenceRunner implements Runner {
  readonly depth = 1;
  readonly #caches = new Map<string, CacheEntry[]>();
  readonly #states = new Map<string, Float32Array[]>();
  readonly #lastSampled: number[] = [];
  /** Each row's values, which a later segment may read. */
  #values: Map<string, Float32Array>[] = [];
  #weights: WeightRows | undefined;

  constructor(
    readonly plan: Plan,
    weights: WeightRows,
  ) {
    this.#weights = weights;
  }

  async step(step: Step): Promise<StepResult> {
    const copy = structuredClone(step);
    // Timers fire in order, and between two of them an abort or a new request can be heard.
    await new Promise((resolve) => setTimeout(resolve));
    if (!this.#weights) throw new ExecutorError("disposed", "This runner has been disposed.", "load the plan again.");
    return this.#run(copy, this.#weights);
  }

  async dispose(): Promise<void> {
    this.#weights = undefined;
    this.#caches.clear();
    this.#states.clear();
  }

  #run({ spans, read, given, segment }: Step, weights: WeightRows): StepResult {
    const all = rowsOf(spans, this.#values).map((row) => ({
      ...row,
      token: row.token === LAST_SAMPLED ? this.#lastSampled[row.span.sequence] : row.token,
    }));
    if (segment !== undefined) this.#values = all.map(({ values }) => values);
    const rows = { tokens: all, outputs: all.filter((row) => row.isOutput) };
    const context = { weights, caches: this.#caches, states: this.#states, given };

    const tokens: number[] = [];
    for (const stage of stagesFor(this.plan, { tokens: rows.tokens.length, outputs: rows.outputs.length }, segment)) {
      for (const node of stage.groups.flatMap((group) => group.nodes)) {
        for (const [index, result] of referenceOf(node).compute(node, rows[node.rows], context).entries()) {
          const { values, span, position } = rows[node.rows][index];
          if (!result.every(Number.isFinite)) {
            throw new ExecutorError(
              "non-finite",
              `${node.name} is not finite at position ${position}.`,
              'check the weights for damage, or use `numerics: "exact"`.',
            );
          }
          values.set(node.name, result);
          if (!yieldsTokens(node)) continue;
          tokens.push(result[0]);
          this.#lastSampled[span.sequence] = result[0];
        }
      }
    }

    const values = read.map((name) => {
      const { rows: rowSet, width } = this.plan.outputs[name];
      return [name, joined(rows[rowSet], name, width)];
    });
    return { tokens: Int32Array.from(tokens), values: Object.fromEntries(values) };
  }
}
