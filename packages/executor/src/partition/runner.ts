import { yieldsTokens } from "@plumbline/ir/internal";
import { LAST_SAMPLED, type Runner, type Step, type StepResult } from "../backend/backend.js";
import type { Plan } from "../plan/plan.js";
import type { Segment } from "./partition.js";

/** By the name of a segment's input, what the host makes of its source. Any other input is handed over as it is. */
export type Conversions = ReadonlyMap<string, (source: Float32Array) => Float32Array>;

/** Runs a partitioned graph on a runner for each device. A segment starts as soon as its inputs are on the host. */
export class CompositeRunner<Device extends string> implements Runner {
  readonly depth = 1;
  /** Kept here, since the device that samples may not be the one that looks tokens up. */
  readonly #lastSampled: number[] = [];
  #previous: Promise<unknown> = Promise.resolve();

  constructor(
    readonly plan: Plan,
    private readonly segments: readonly Segment<Device>[],
    private readonly runners: Readonly<Record<Device, Runner>>,
    private readonly conversions: Conversions = new Map(),
  ) {}

  get fewRows(): number | undefined {
    return Object.values<Runner>(this.runners).find(({ fewRows }) => fewRows)?.fewRows;
  }

  mostRows(): number {
    return Math.min(...Object.values<Runner>(this.runners).map((runner) => runner.mostRows?.() ?? Infinity));
  }

  step(step: Step): Promise<StepResult> {
    const copy = structuredClone(step);
    const result = Promise.allSettled([this.#previous]).then(() => this.#run(copy));
    this.#previous = result;
    return result;
  }

  async #run(step: Step): Promise<StepResult> {
    const spans = step.spans.map((span) =>
      span.tokens[0] === LAST_SAMPLED ? { ...span, tokens: [this.#lastSampled[span.sequence]] } : span,
    );
    const running: Promise<StepResult>[] = [];
    const makers = new Map<string, Promise<StepResult>>();
    const readBack = async (name: string): Promise<Float32Array> =>
      ((await makers.get(name)) as StepResult).values[name];
    let sampler: Promise<StepResult> | undefined;
    try {
      for (const [segment, { device, graph, inputs, outputs }] of this.segments.entries()) {
        const given = { ...step.given };
        for (const { name, source } of inputs) {
          if (source === undefined) continue;
          const value = await readBack(source);
          given[name] = this.conversions.get(name)?.(value) ?? value;
        }
        const read = graph.outputs.filter((name) => outputs.includes(name) || step.read.includes(name));
        const result = this.runners[device].step({ spans, segment, given, read });
        result.catch(() => {});
        running.push(result);
        for (const name of read) makers.set(name, result);
        if (graph.nodes.some(yieldsTokens)) sampler = result;
      }
    } finally {
      // The earliest failure is the cause of any later one.
      for (const result of running) await result;
    }
    const tokens = (await sampler)?.tokens ?? new Int32Array();
    let end = 0;
    for (const { sequence, outputs } of spans) {
      end += outputs;
      if (outputs > 0) this.#lastSampled[sequence] = tokens[end - 1];
    }
    const values = await Promise.all(step.read.map(async (name) => [name, await readBack(name)]));
    return { tokens, values: Object.fromEntries(values) };
  }

  async dispose(): Promise<void> {
    await Promise.all(Object.values<Runner>(this.runners).map((runner) => runner.dispose()));
  }
}
