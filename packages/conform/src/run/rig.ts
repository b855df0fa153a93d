import type { Plan } from "@plumbline/executor";
import { ExecutorError, GpuError } from "@plumbline/executor";
import type { BoundedRow, Evaluation } from "@plumbline/executor/backends";
import {
  type Backend,
  type Bounded,
  evaluateStep,
  LAST_SAMPLED,
  nodesOf,
  planGraph,
  type Runner,
  type Span,
  surveyBound,
  surveyRow,
} from "@plumbline/executor/backends";
import type { Graph, Node } from "@plumbline/ir";
import { yieldsTokens } from "@plumbline/ir/internal";
import { parseActivations, policyNamed } from "@plumbline/vocab";
import { towerPolicy } from "@plumbline/vocab/internal";
import type { Model, Settings } from "../cases/define.js";
import { Random } from "../cases/random.js";
import { limitsFor, type Script } from "../cases/steps.js";
import type { Subject } from "../subjects/subject.js";
import { Comparison } from "./compare.js";
import { weightRowsOf } from "./weights.js";

/** One of a graph's outputs in one step. */
export interface Observation {
  readonly name: string;
  readonly expected: readonly Bounded[];
  readonly actual: Float32Array | Int32Array;
}

export function planFor(backend: Backend, graph: Graph, settings: Settings): Plan {
  const named = (settings.tower ? towerPolicy : policyNamed)(settings.numerics);
  const { activations, kv: cache = named.cache, state = named.state, fuse, limit, fused } = settings;
  const policy = {
    ...named,
    cache,
    state,
    ...(activations && { ranges: parseActivations(activations) }),
    ...(fuse && { fuse: [fuse] }),
  };
  return planGraph(graph, fused ? backend : { ...backend, rules: [] }, policy, limitsFor(limit, settings.pool));
}

/** The reference's value of a node, in each row that has one. */
export function expectedRows({ name, rows: rowSet }: Node, rows: readonly BoundedRow[]): Bounded[] {
  return rows.filter((row) => rowSet === "tokens" || row.isOutput).map((row) => row.values.get(name) as Bounded);
}

/** Seeded rows for each node that the host supplies. */
export function givenFor({ stages }: Plan, spans: readonly Span[]): Record<string, Float32Array> {
  const tokens = spans.flatMap((span) => span.tokens);
  const receivers = stages[0].groups.flatMap(({ nodes }) => nodes.filter(({ op }) => op === "receive"));
  return Object.fromEntries(
    receivers.map(({ name, width }) => {
      const random = new Random(`${name} ${tokens}`);
      return [name, Float32Array.from({ length: tokens.length * width }, () => random.normal())];
    }),
  );
}

function isNonFinite(error: unknown): boolean {
  if (error instanceof GpuError) return error.fault === "non-finite";
  return error instanceof ExecutorError && error.code === "non-finite";
}

/** A graph loaded on a backend, beside the reference in the pipelines of that backend's plan. */
export class Rig {
  readonly #lastSampled: number[] = [];

  private constructor(
    private readonly runner: Runner,
    private readonly outputs: readonly Node[],
    private readonly evaluation: Evaluation,
  ) {}

  static async load(subject: Subject, { graph, read }: Model, settings: Settings): Promise<Rig> {
    const backend = subject.backend(settings.binding);
    const plan = planFor(backend, graph, settings);
    const weights = await weightRowsOf(nodesOf(plan), read);
    const runner = await backend.load(plan, read);
    const outputs = graph.nodes.filter(({ name }) => graph.outputs.includes(name));
    return new Rig(runner, outputs, { weights, caches: new Map(), states: new Map() });
  }

  async step(spans: readonly Span[]): Promise<Observation[]> {
    const read = this.outputs.filter((node) => !yieldsTokens(node)).map(({ name }) => name);
    const given = givenFor(this.runner.plan, spans);
    const { tokens, values, surveys = [] } = await this.runner.step({ spans, read, given });
    const spelt = spans.map((span) =>
      span.tokens[0] === LAST_SAMPLED ? { ...span, tokens: [this.#lastSampled[span.sequence]] } : span,
    );
    const rows = evaluateStep(this.runner.plan, spelt, { ...this.evaluation, given });
    const sampler = this.outputs.find(({ op }) => op === "sample");
    const surveyed: Observation[] = [];
    for (const [index, row] of rows.filter(({ isOutput }) => isOutput).entries()) {
      this.#lastSampled[row.span.sequence] = tokens[index];
      if (!sampler || !row.span.survey || !this.runner.remote) continue;
      const expected = [surveyBound(row.values.get(sampler.inputs[0]) as Bounded, row, tokens[index])];
      const survey = surveys[index];
      surveyed.push({ name: `survey ${index}`, expected, actual: Float32Array.from(survey ? surveyRow(survey) : []) });
    }
    const stored = this.outputs.map((node) => ({
      name: node.name,
      expected: expectedRows(node, rows),
      actual: yieldsTokens(node) ? tokens : values[node.name],
    }));
    return [...stored, ...surveyed];
  }

  /** Holds every output of every step against the reference. */
  async check(script: Script): Promise<Comparison> {
    const comparison = new Comparison();
    for (const spans of script) {
      for (const { name, expected, actual } of await this.step(spans)) comparison.add(name, expected, actual);
    }
    return comparison;
  }

  /** Checks all steps but the last, which must be rejected for a value that is not finite. */
  async checkRejection(script: Script): Promise<Comparison> {
    const comparison = await this.check(script.slice(0, -1));
    try {
      await this.runner.step({ spans: script[script.length - 1], read: [] });
      comparison.fail("The step met a value that is not finite, and was not rejected.");
    } catch (error) {
      if (!isNonFinite(error)) throw error;
    }
    return comparison;
  }

  dispose(): Promise<void> {
    return this.runner.dispose();
  }
}
