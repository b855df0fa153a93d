import type { Plan } from "@plumbline/executor";
import {
  type Backend,
  type BoundedRow,
  type Evaluation,
  evaluateNodes,
  exact,
  type Group,
  rowsOf,
  type Span,
  type Stage,
  type StepResult,
  stagesFor,
} from "@plumbline/executor/backends";
import { isOp, type NodeOf } from "@plumbline/ir";
import { yieldsTokens } from "@plumbline/ir/internal";
import type { PolicyName } from "@plumbline/vocab/internal";
import type { Model } from "../cases/define.js";
import { Random } from "../cases/random.js";
import { spanOf } from "../cases/steps.js";
import type { CaseResult, CaseRun } from "../results.js";
import { Comparison } from "../run/compare.js";
import { expectedRows, givenFor, planFor } from "../run/rig.js";
import { settle } from "../run/run.js";
import { weightRowsOf } from "../run/weights.js";
import type { Subject } from "../subjects/subject.js";
import { exposed, readableNodes } from "./expose.js";

/** A decode step, a small batch and a prompt each take other kernels. */
const STEP_ROWS = [1, 3, 33];
const MOST_OUTPUTS = 3;
const FEWEST_COLUMNS = 64;

export interface TracedModel extends Model {
  /** The most positions that it takes. */
  readonly context: number;
}

export interface NodeResult extends CaseResult {
  /** The last of the nodes that one kernel ran together; what lies between fused nodes is never stored. */
  readonly node: string;
  readonly nodes: readonly string[];
  readonly kernel: string;
}

/** What a backend stored in each step when it ran the first `groups` groups, and what it threw if given one more. */
interface Recording {
  readonly groups: number;
  readonly results: readonly StepResult[];
  readonly error?: unknown;
}

/** Two steps, so that the second reads the cache. */
function spansFor({ graph, context }: TracedModel, rows: number): Span[] {
  const tables = graph.nodes.flatMap((node) => (isOp(node, "embed") && node.by === "token" ? node.weight.rows : []));
  const random = new Random(`model ${rows}`);
  const positions = [0, rows].filter((position) => position + rows <= context);
  return positions.map((position) => {
    const tokens = Array.from({ length: rows }, () => random.below(Math.min(...tables)));
    return spanOf(tokens, { position, outputs: Math.min(rows, MOST_OUTPUTS) });
  });
}

function stagesOf(plan: Plan, [{ tokens, outputs }]: readonly Span[]): Stage[] {
  return stagesFor(plan, { tokens: tokens.length, outputs });
}

async function runSteps(backend: Backend, plan: Plan, { read }: Model, spans: readonly Span[]): Promise<StepResult[]> {
  const runner = await backend.load(plan, read);
  try {
    const results: StepResult[] = [];
    for (const span of spans) {
      results.push(
        await runner.step({ spans: [span], read: Object.keys(plan.outputs), given: givenFor(plan, [span]) }),
      );
    }
    return results;
  } finally {
    await runner.dispose();
  }
}

/** A step that meets a NaN gives no values at all, so after an error this bisects for the groups that still run. */
async function record(run: (groups: number) => Promise<StepResult[]>, total: number): Promise<Recording> {
  let best: Recording = { groups: 0, results: [] };
  let failing = total + 1;
  for (let groups = total; groups > best.groups; groups = (best.groups + failing) >> 1) {
    try {
      best = { ...best, groups, results: await run(groups) };
    } catch (error) {
      best = { ...best, error };
      failing = groups;
    }
  }
  return best;
}

/** Outputs of a matmul about `spacing` apart, from the first to the last. */
function spreadColumns({ width }: NodeOf<"linear" | "lm_head">, spacing: number): number[] {
  const count = Math.min(width, Math.max(FEWEST_COLUMNS, Math.ceil(width / spacing)));
  return Array.from({ length: count }, (_, index) => Math.round((index * (width - 1)) / Math.max(1, count - 1)));
}

/** Checks what the group stored, and puts that in place of the reference's values: later groups start from it. */
function checkGroup(
  group: Group,
  rows: BoundedRow[],
  result: StepResult,
  evaluation: Evaluation,
  into: Comparison,
): void {
  evaluateNodes(group.nodes, rows, evaluation);
  for (const node of group.nodes.filter(yieldsTokens)) {
    into.add(node.name, expectedRows(node, rows), result.tokens);
  }
  for (const node of readableNodes(group)) {
    const { name, width } = node;
    const stored = result.values[name];
    into.add(name, expectedRows(node, rows), stored);
    for (const [index, row] of rows.filter((each) => node.rows === "tokens" || each.isOutput).entries()) {
      row.values.set(name, exact(stored.subarray(index * width, (index + 1) * width)));
    }
  }
}

async function* traceSteps(backend: Backend, model: Model, plan: Plan, spans: Span[]): AsyncGenerator<NodeResult> {
  const rowCount = spans[0].tokens.length;
  const stages = stagesOf(plan, spans);
  const groups = stages.flatMap((stage) => stage.groups);
  const recording = await record(
    (count) => runSteps(backend, exposed(plan, stages, count), model, spans),
    groups.length,
  );
  const steps = spans.map((span) => rowsOf([span]));
  const caches: Evaluation["caches"] = new Map();
  const states: Evaluation["states"] = new Map();

  for (const [index, group] of groups.entries()) {
    const nodes = group.nodes.map(({ name }) => name);
    const node = group.nodes.findLast((each) => !isOp(each, "act_quant"))?.name ?? nodes[0];
    const result = await settle(`model:rows=${rowCount};node=${node}`, async () => {
      if (index === recording.groups) throw recording.error;
      const weights = await weightRowsOf(group.nodes, model.read);
      const comparison = new Comparison();
      for (const [step, rows] of steps.entries()) {
        // A step costs the reference as much as one token, or next to nothing if it is only there to fill the cache.
        const spacing = step === steps.length - 1 ? rowCount : Infinity;
        const chosen: Evaluation["chosen"] = (matmul) => spreadColumns(matmul, spacing);
        const given = givenFor(plan, [spans[step]]);
        checkGroup(group, rows, recording.results[step], { weights, caches, states, chosen, given }, comparison);
      }
      return comparison;
    });
    yield { ...result, node, nodes, kernel: group.kernel };
  }
}

/**
 * Runs a model in the backend's own fused plan, and holds each kernel's result against the reference's for the same
 * inputs. It yields a result for each kernel, and ends with the first that does not pass.
 */
export function traceModel(subject: Subject, model: TracedModel, numerics: PolicyName = "fast"): CaseRun<NodeResult> {
  const backend = subject.backend();
  const plan = planFor(backend, model.graph, { numerics, limit: Math.max(...STEP_ROWS), fused: true });
  const scripts = STEP_ROWS.filter((rows) => rows <= model.context).map((rows) => spansFor(model, rows));
  return {
    total: scripts.flatMap((spans) => stagesOf(plan, spans)).flatMap((stage) => stage.groups).length,
    async *[Symbol.asyncIterator]() {
      for (const spans of scripts) {
        for await (const result of traceSteps(backend, model, plan, spans)) {
          yield result;
          if (result.status !== "passed") return;
        }
      }
    },
  };
}
