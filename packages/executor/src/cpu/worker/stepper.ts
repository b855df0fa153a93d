import { yieldsTokens } from "@plumbline/ir/internal";
import type { Step } from "../../backend/backend.js";
import { blockTableOf } from "../../backend/pools.js";
import { MTP_SEGMENT, nodesOf, type Plan, type PlannedNode, type Stage, stagesFor } from "../../plan/plan.js";
import type { MemoryMap } from "../addresses.js";
import type { Bank } from "../context/bank.js";
import { type Batch, batchOf } from "../context/batch.js";
import { Site } from "../context/site.js";
import { type Phase, single, Team } from "../context/team.js";
import { TEAM_AT } from "../memory-map.js";
import type { Answers } from "../protocol.js";
import { BINDERS } from "./binders.js";
import { inputsPhase } from "./inputs.js";
import { chosenStreams, StreamChooser } from "./streams.js";

/** One thread's part in running steps. Every stage is bound to addresses once, here. */
export class Stepper {
  readonly #team: Team;
  readonly #nodes: ReadonlyMap<string, PlannedNode>;
  readonly #lastSampled: Int32Array;
  readonly #inputs: Phase;
  readonly #phases: ReadonlyMap<Stage, Phase[][]>;
  /** Only the first thread has one. */
  readonly #chooser: StreamChooser | undefined;
  #timedSegment: number | undefined;
  /** Where the sampled tokens are, for each segment that samples. */
  readonly #tokens = new Map<number | undefined, { readonly bank: Bank; readonly at: number }>();

  constructor(
    private readonly plan: Plan,
    private readonly map: MemoryMap,
    private readonly banks: readonly Bank[],
    threads: number,
    thread: number,
    streams?: number,
  ) {
    this.#chooser = thread === 0 ? new StreamChooser(streams) : undefined;
    this.#team = new Team(banks[0].memory.buffer, TEAM_AT, threads, thread);
    this.#nodes = new Map(nodesOf(plan).map((node) => [node.name, node]));
    this.#lastSampled = banks[0].integers(map.workspace.lastSampledAt, plan.limits.sequences);
    this.#inputs = inputsPhase(banks);
    this.#phases = new Map(plan.stages.map((stage) => [stage, this.#bind(stage)]));
  }

  /** Takes part in a step. `answer` is called on just one thread. */
  run(step: Step, answer: (result: Answers["run"]) => void): void {
    this.#chooser?.tell(this.banks);
    const started = performance.now();
    const batch = this.#compute(step);
    // The segments of a divided model are unlike each other, so only one of them is timed.
    if (step.segment !== MTP_SEGMENT) this.#timedSegment ??= step.segment;
    if (batch.tokens.length === 1 && step.segment === this.#timedSegment)
      this.#chooser?.record(performance.now() - started);
    this.#team.run([single(() => answer(this.#outcome(batch)))], batch);
  }

  /** Likewise, with the milliseconds of each group as the answering thread saw them. */
  time(step: Step, answer: (times: Answers["time"]) => void): void {
    this.#chooser?.tell(this.banks);
    const starts: number[] = [];
    const batch = this.#compute(step, starts);
    const ends = [...starts.slice(1), performance.now()];
    this.#team.run([single(() => answer(starts.map((start, index) => ends[index] - start)))], batch);
  }

  /** `starts`, if given, gets the moment at which each group began. */
  #compute(step: Step, starts?: number[]): Batch {
    const batch = batchOf(step);
    this.#growCache(batch);
    this.#team.run([this.#inputs], batch);
    const counts = { tokens: batch.tokens.length, outputs: batch.outputs.length };
    for (const stage of stagesFor(this.plan, counts, step.segment)) {
      for (const phases of this.#phases.get(stage) as Phase[][]) {
        starts?.push(performance.now());
        this.#team.run(phases, batch);
      }
    }
    return batch;
  }

  #bankOf(name: string): Bank {
    return this.banks[this.map.homes[name]];
  }

  /** Each group's phases. */
  #bind(stage: Stage): Phase[][] {
    return stage.groups.map((group) => {
      const bank = this.#bankOf(group.nodes[0].name);
      const site = new Site(bank, this.#nodes, stage, group, this.#lastSampled);
      const sample = group.nodes.find(yieldsTokens);
      if (sample) this.#tokens.set(stage.segment, { bank, at: site.place(sample.name).at });
      const imports = group.inputs
        .filter((name) => this.#bankOf(name) !== bank)
        .map((name) => this.#import(name, site));
      return [...imports, ...BINDERS[group.kernel](group, site)];
    });
  }

  /** Copies a value from the bank that computed it. */
  #import(name: string, site: Site): Phase {
    const { at, rowBytes } = site.place(name);
    return single((batch) => {
      const bytes = batch[site.node(name).rows].length * rowBytes;
      site.bank.bytes(at, bytes).set(this.#bankOf(name).bytes(at, bytes));
    });
  }

  #growCache(batch: Batch): void {
    let isNew = false;
    for (const pool of this.map.workspace.pools) {
      let pages = 0;
      for (const span of batch.step.spans)
        for (const page of blockTableOf(span, pool)) pages = Math.max(pages, page + 1);
      for (const bank of this.banks) if (bank.place(pool, pages)) isNew = true;
    }
    if (!isNew) return;
    const grow = (): void => {
      for (const bank of this.banks) bank.grow();
    };
    this.#team.run([single(grow)], batch);
    for (const bank of this.banks) bank.refresh();
  }

  #outcome(batch: Batch): Answers["run"] {
    const values = batch.step.read.map((name): [string, Float32Array] => {
      const { buffer, offset, width, rows } = this.plan.outputs[name];
      const at = this.map.workspace.buffers[buffer] + offset;
      const bank = this.#bankOf(name);
      bank.wasm.checkFinite(at, batch[rows].length * width);
      return [name, bank.floats(at, batch[rows].length * width).slice()];
    });
    // Every bank's flag must be cleared for the next step.
    if (this.banks.filter((bank) => bank.wasm.takeNonFinite()).length > 0) return "non-finite";
    const sampled = this.#tokens.get(batch.step.segment);
    const tokens = sampled?.bank.integers(sampled.at, batch.outputs.length).slice() ?? new Int32Array();
    return { tokens, values: Object.fromEntries(values), streams: chosenStreams(this.banks[0]) };
  }
}
