import { isOp, type NodeOf, type RowSet, windowOf, yieldsTokens } from "@plumbline/ir";
import { LAST_SAMPLED, PAGE_TOKENS, type Runner, type Span, type Step, type StepResult } from "../backend/backend.js";
import { ExecutorError } from "../base/errors.js";
import { type Plan, type PlannedNode, stagesFor } from "../plan/plan.js";
import * as experts from "./experts.js";
import * as ops from "./ops.js";
import * as recurrent from "./recurrent-ops.js";
import { type CacheWriter, kvWrite, roundState, type StateWriter } from "./storage.js";

interface Row {
  readonly span: Span;
  readonly token: number;
  readonly position: number;
  /** The values computed for this row so far, by name. */
  readonly values: Map<string, Float32Array>;
}

export function cacheIndex({ pages }: Span, position: number): number {
  return pages[Math.floor(position / PAGE_TOKENS)] * PAGE_TOKENS + (position % PAGE_TOKENS);
}

/** The `cacheIndex` of each key that a row attends to. */
export function visibleKeys({ mask }: NodeOf<"paged_attention">, span: Span, position: number): number[] {
  const end = mask === "bidirectional" ? span.position + span.tokens.length : position + 1;
  const length = Math.min(end, windowOf(mask));
  return Array.from({ length }, (_, index) => cacheIndex(span, end - length + index));
}

function joined(rows: readonly Row[], name: string, width: number): Float32Array {
  const all = new Float32Array(rows.length * width);
  for (const [index, row] of rows.entries()) all.set(operand(row, name), index * width);
  return all;
}

function receive({ name, width }: PlannedNode, rows: readonly Row[], all: Float32Array): void {
  for (const [index, row] of rows.entries()) row.values.set(name, all.subarray(index * width, (index + 1) * width));
}

function operand(row: Row, name: string): Float32Array {
  return row.values.get(name) as Float32Array;
}

/** Runs a plan node by node. It keeps every value, so the plan's buffers go unused. */
export class ReferenceRunner implements Runner {
  readonly depth = 1;
  /** For each `kv_write` node, its entries by `cacheIndex`. */
  readonly #caches = new Map<string, ops.CacheEntry[]>();
  /** For each `state_snapshot` node, its states by sequence. */
  readonly #states = new Map<string, Float32Array[]>();
  readonly #lastSampled: number[] = [];
  #weights: ops.WeightRows | undefined;

  constructor(
    readonly plan: Plan,
    weights: ops.WeightRows,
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

  #run({ spans, read, given = {} }: Step, weights: ops.WeightRows): StepResult {
    const rows: Record<RowSet, Row[]> = { tokens: [], outputs: [] };
    for (const span of spans) {
      for (const [index, listed] of span.tokens.entries()) {
        const token = listed === LAST_SAMPLED ? this.#lastSampled[span.sequence] : listed;
        const row = { span, token, position: span.position + index, values: new Map() };
        rows.tokens.push(row);
        if (index >= span.tokens.length - span.outputs) rows.outputs.push(row);
      }
    }

    const tokens: number[] = [];
    for (const stage of stagesFor(this.plan, { tokens: rows.tokens.length, outputs: rows.outputs.length })) {
      for (const node of stage.groups.flatMap((group) => group.nodes)) {
        if (yieldsTokens(node)) tokens.push(...rows.outputs.map((row) => this.#sample(node, row)));
        else if (node.op === "kv_write") this.#store(node, rows.tokens);
        else if (node.op === "state_snapshot") this.#snapshot(node, spans);
        else if (node.op === "receive") receive(node, rows[node.rows], given[node.name]);
        else this.#compute(node, rows[node.rows], weights);
      }
    }

    const values = read.map((name) => {
      const { rows: rowSet, width } = this.plan.outputs[name];
      return [name, joined(rows[rowSet], name, width)];
    });
    return { tokens: Int32Array.from(tokens), values: Object.fromEntries(values) };
  }

  #sample(node: PlannedNode, row: Row): number {
    const logits = operand(row, node.inputs[0]);
    const token = node.op === "argmax" ? ops.argmax(logits) : ops.sample(logits, row.span.sampling, row.position);
    this.#lastSampled[row.span.sequence] = token;
    return token;
  }

  #store(node: CacheWriter, rows: readonly Row[]): void {
    const {
      name,
      inputs: [key, value],
    } = node;
    const cache = this.#caches.get(name) ?? [];
    this.#caches.set(name, cache);
    for (const row of rows) {
      cache[cacheIndex(row.span, row.position)] = kvWrite(node, operand(row, key), operand(row, value));
    }
  }

  #snapshot(node: NodeOf<"state_snapshot">, spans: readonly Span[]): void {
    const states = this.#states.get(node.name) ?? [];
    this.#states.set(node.name, states);
    recurrent.stateSnapshot(node, spans, states, (length) => new Float32Array(length));
  }

  #history(node: NodeOf<"paged_attention">, { span, position }: Row): ops.CacheEntry[] {
    const cache = this.#caches.get(node.inputs[1]) ?? [];
    return visibleKeys(node, span, position).map((index) => cache[index]);
  }

  #compute(node: PlannedNode, rows: readonly Row[], weights: ops.WeightRows): void {
    for (const [index, result] of this.#results(node, rows, weights).entries()) {
      if (!result.every(Number.isFinite)) {
        throw new ExecutorError(
          "non-finite",
          `${node.name} is not finite at position ${rows[index].position}.`,
          'check the weights for damage, or use the "exact" numerics.',
        );
      }
      rows[index].values.set(node.name, result);
    }
  }

  #results(node: PlannedNode, rows: readonly Row[], weights: ops.WeightRows): Float32Array[] {
    const { pipeline } = node;
    const [first, second] = node.inputs;
    const xs = rows.map((row) => operand(row, first));
    if (isOp(node, "embed")) return rows.map((row) => ops.embed(node, ops.tableRow(node, row), weights));
    if (isOp(node, "linear", "lm_head", "router")) return ops.product(node, pipeline, xs, weights);
    if (isOp(node, "top_k")) return xs.map((x) => experts.topK(node, x, weights));
    if (isOp(node, "expert_gate_up", "expert_down")) {
      return xs.map((x, i) => experts.expertProduct(node, pipeline, x, operand(rows[i], second), weights));
    }
    const operands = (row: Row): Float32Array[] => node.inputs.map((name) => operand(row, name));
    if (isOp(node, "blend")) return rows.map((row) => experts.blend(node, operands(row)));
    if (isOp(node, "act_quant")) return rows.map((row) => ops.actQuant(node, operands(row), weights));
    if (isOp(node, "rms_norm", "final_norm", "qk_norm")) return xs.map((x) => ops.rmsNorm(node, x, weights));
    if (isOp(node, "layer_norm")) return xs.map((x) => ops.layerNorm(node, x, weights));
    if (isOp(node, "residual_add", "ep_reduce")) return xs.map((x, i) => ops.residualAdd(x, operand(rows[i], second)));
    if (isOp(node, "silu_mul")) return xs.map((x, i) => ops.siluMul(x, operand(rows[i], second)));
    if (isOp(node, "gelu_mul")) return xs.map((x, i) => ops.geluMul(x, operand(rows[i], second)));
    if (isOp(node, "gelu")) return xs.map((x) => ops.gelu(x, node.form));
    if (isOp(node, "rope")) return xs.map((x, i) => ops.rope(node, x, rows[i].position));
    if (isOp(node, "paged_attention")) return xs.map((x, i) => ops.attention(node, x, this.#history(node, rows[i])));

    const ys = rows.map((row) => operand(row, second));
    const states = rows.flatMap(({ span }) => this.#states.get(node.inputs.at(-1) as string)?.[span.sequence] ?? []);
    const updating = (
      update: (x: Float32Array, y: Float32Array, state: Float32Array) => Float32Array,
    ): Float32Array[] =>
      xs.map((x, i) => {
        const result = update(x, ys[i], states[i]);
        roundState(node as StateWriter, states[i]);
        return result;
      });
    if (isOp(node, "conv1d_update")) return updating((x, _, state) => recurrent.conv1dUpdate(node, x, state, weights));
    if (isOp(node, "gdn_gates")) return xs.map((x) => recurrent.gdnGates(node, x, weights));
    if (isOp(node, "l2_norm")) return xs.map((x) => recurrent.l2Norm(node, x));
    if (isOp(node, "gdn_recurrence")) return updating((x, y, state) => recurrent.gdnRecurrence(node, x, y, state));
    if (isOp(node, "ssm_update")) return updating((x, y, state) => recurrent.ssmUpdate(node, x, y, state, weights));
    if (isOp(node, "gated_rms_norm")) return xs.map((x, i) => recurrent.gatedRmsNorm(node, x, ys[i], weights));
    if (isOp(node, "sigmoid_gate_mul")) return xs.map((x, i) => recurrent.sigmoidGateMul(x, ys[i]));
    if (isOp(node, "mul")) return xs.map((x, i) => recurrent.mul(x, ys[i]));
    if (isOp(node, "relu2")) return xs.map(recurrent.relu2);
    if (isOp(node, "split")) return xs.map((x) => x.filter(recurrent.isKept(node)));
    if (isOp(node, "concat")) return xs.map((x, i) => recurrent.concat(x, ys[i]));
    // A new op does not compile until it has a line above. A copy is of the row itself, which is in both row sets.
    node.op satisfies "copy" | "kv_write" | "receive" | "sample" | "argmax" | "state_snapshot";
    return xs;
  }
}
