import type { Node } from "@plumbline/ir";
import { yieldsTokens } from "@plumbline/ir/internal";
import { inSlices } from "@plumbline/vocab/internal";
import type { BackendLoadOptions, Remote, Runner, Span, Step, StepResult, WeightReader } from "../backend/backend.js";
import { weightBytes } from "../backend/weight-bytes.js";
import { ExecutorError, GpuError } from "../base/errors.js";
import { type Group, nodesOf, type Plan, type Stage, stagesFor } from "../plan/plan.js";
import { BoundStage, callsOf } from "./bound-stage.js";
import type { Call, Capabilities, Copy, ProgramDevice } from "./device.js";
import { FEW_ROWS } from "./kernels/gemv.js";
import { launchesOf, type StageLaunch, stacksOf } from "./launches.js";
import { ResultsLayout } from "./layouts/results.js";
import { Pace, type Paced } from "./pace.js";
import { Pipelines } from "./pipelines.js";
import { allocateRange, type Range } from "./ranges.js";
import { ResidentCache, ResidentWeights } from "./resident.js";
import { type GpuKernel, type Launch, matricesOf, type Resource, skippedBy } from "./site.js";
import { ResidentStates } from "./states.js";
import { StepData, type StepShape } from "./step-data.js";
import { Upload } from "./upload.js";
import { type Wanted, wantedRowsOf } from "./wanted-rows.js";

/** What the host writes in place of a node's result, with the row at which each piece starts. */
function* suppliedRows({ op, name }: Node, { spans, given }: Step): Generator<[row: number, values: Float32Array]> {
  if (op === "receive" && given?.[name]) yield [0, given[name]];
  let firstRow = 0;
  for (const { embeddings = [], position, tokens } of spans) {
    for (const each of embeddings) if (each.node === name) yield [firstRow + each.position - position, each.rows];
    firstRow += tokens.length;
  }
}

/** The buffers that belong to no weight and no cache. */
interface Workspace {
  readonly activations: readonly Range[];
  readonly scratch: Range;
  readonly step: Range;
  readonly results: Range;
}

/** Some bytes of a value's slot, or of the group's state or cache if no value is named. */
export interface Piece {
  readonly value?: string;
  readonly offset: number;
  readonly bytes: number;
}

/** One group of a plan run on its own, on data that the caller lays out. */
export interface GroupRun {
  readonly stage: Stage;
  readonly group: Group;
  readonly spans: readonly Span[];
  readonly writes: readonly (Piece & { readonly data: Uint8Array })[];
  readonly reads: readonly Piece[];
}

export interface GpuLoadOptions extends BackendLoadOptions {
  /** Work for the host while it waits for the weights and the compiler. The runner has its `launches`, but cannot run them yet. */
  whileCompiling?(runner: GpuRunner): Promise<void>;
}

/** Runs a plan: one upload, one compute pass and one read-back a step. */
export class GpuRunner implements Runner {
  /** Enough to keep the device busy while the host encodes; more only delays a stop. */
  readonly depth = 4;
  readonly fewRows = FEW_ROWS;
  /** Empty until it is loaded. */
  launches: ReadonlyMap<Stage, readonly StageLaunch[]> = new Map();
  readonly #stepData: StepData;
  readonly #results: ResultsLayout;
  readonly #cache: ResidentCache;
  readonly #states: ResidentStates;
  readonly #samples: boolean;
  readonly #pace: Pace;
  readonly #pipelines: Pipelines;
  readonly #wanted = new Map<Stage, ReadonlyMap<Group, Wanted>>();
  readonly #bound = new Map<Stage, BoundStage>();
  /** Copies of logits, by `Step.keep`. */
  readonly #kept: Range[] = [];
  #workspace!: Workspace;
  #previous: Promise<unknown> = Promise.resolve();
  /** The latest step, whose data a later segment finds still on the device. */
  #begun: { readonly spans: readonly Span[]; readonly shape: StepShape } | undefined;
  #disposed = false;

  constructor(
    readonly plan: Plan,
    private readonly device: ProgramDevice,
    private readonly kernels: readonly GpuKernel[],
    private readonly weights = new ResidentWeights(device),
  ) {
    this.#pipelines = new Pipelines(device);
    this.#stepData = new StepData(plan);
    this.#results = new ResultsLayout(plan.limits);
    this.#cache = new ResidentCache(device, plan);
    this.#states = new ResidentStates(device, plan);
    this.#samples = nodesOf(plan).some(yieldsTokens);
    this.#pace = new Pace(plan, device.capabilities);
  }

  mostRows(): number {
    return this.#pace.mostRows;
  }

  get capabilities(): Capabilities {
    return this.device.capabilities;
  }

  async load(read: WeightReader, options: GpuLoadOptions): Promise<void> {
    const upload = await Upload.open(this.device, read, weightBytes(this.plan));
    const meanwhile = async (): Promise<void> => {
      const work = [this.weights.upload(this.plan, upload, options), options.whileCompiling?.(this)];
      await Promise.allSettled(work);
      await Promise.all(work);
    };
    await this.#prepare(meanwhile, options.onCompiled);
  }

  /** Hands the device and the resident weights to another plan of the same graph. Disposing either runner ends both. */
  async replan(plan: Plan): Promise<GpuRunner> {
    const { activations, ...others } = this.#workspace;
    for (const { buffer } of [...activations, ...Object.values(others)]) this.device.free(buffer);
    this.#cache.free();
    this.#states.free();
    const next = new GpuRunner(plan, this.device, this.kernels, this.weights);
    await next.#prepare();
    return next;
  }

  async #prepare(meanwhile?: () => Promise<void>, onCompiled?: () => void): Promise<void> {
    await this.#pipelines.finish(this.#layOut(onCompiled).then(meanwhile));
    await this.device.guard(() => {
      this.#cache.reserve([]);
      this.#states.reserve(1);
      this.weights.placeVectors(this.plan.stages.flatMap(({ groups }) => groups));
      for (const stage of this.plan.stages) this.#boundIn(stage);
    });
  }

  /** Writes the programs, starting to compile each at once, and allocates what they work in. */
  async #layOut(onCompiled?: () => void): Promise<void> {
    const { device, plan } = this;
    const onLaunch = (launch: Launch, kernel: GpuKernel): void => this.#pipelines.start(launch, kernel, onCompiled);
    const write = (mayStack: boolean) =>
      inSlices(launchesOf(plan, this.kernels, device.capabilities, this.#stepData, { mayStack, onLaunch }));
    this.launches = await write(true);
    if (!this.weights.arrange(stacksOf(this.launches))) this.launches = await write(false);
    const launches = new Set([...this.launches.values()].flat().map(({ launch }) => launch));
    const scratch = [...launches].flatMap(({ resources }) =>
      resources.map((r) => (r.kind === "scratch" ? r.bytes : 0)),
    );
    this.#workspace = await device.guard(() => ({
      activations: plan.buffers.map((bytes) => allocateRange(device, bytes)),
      scratch: allocateRange(device, Math.max(...scratch)),
      step: allocateRange(device, this.#stepData.bytes),
      results: allocateRange(device, this.#results.bytesWith(this.#stepData.vocabulary && plan.limits.outputs)),
    }));
  }

  #resolve(resource: Resource, group: Group, { slots }: Stage): Range {
    switch (resource.kind) {
      case "input":
      case "slice": {
        const { buffer, offset, bytes } = slots[group.inputs[resource.index]];
        const skipped = resource.kind === "slice" ? 4 * skippedBy(group) : 0;
        return { buffer: this.#workspace.activations[buffer].buffer, offset: offset + skipped, bytes: bytes - skipped };
      }
      case "outputs": {
        const { buffer, offset, bytes } = slots[group.outputs[group.outputs.length - 1]];
        return { buffer: this.#workspace.activations[buffer].buffer, offset: 0, bytes: offset + bytes };
      }
      case "matrix":
        return this.weights.matrix(matricesOf(group, resource), resource.part);
      case "codebook":
        return this.weights.codebook(resource.codebook);
      case "vectors":
        return this.weights.vectors(group);
      case "cache":
        return this.#cache.of(group);
      case "state":
        return this.#states.of(group) as Range;
      default:
        return this.#workspace[resource.kind];
    }
  }

  #boundIn(stage: Stage): BoundStage {
    const known = this.#bound.get(stage);
    if (known) return known;
    const launches = this.launches.get(stage) as StageLaunch[];
    const wanted = this.#wanted.get(stage) ?? wantedRowsOf(this.plan, stage, launches);
    this.#wanted.set(stage, wanted);
    const bound = new BoundStage(
      launches.map(({ group, launch }) => {
        const ranges = launch.resources.map((resource) => this.#resolve(resource, group, stage));
        return {
          group,
          launch,
          wanted: wanted.get(group),
          bound: this.device.bind(this.#pipelines.of(launch), ranges),
        };
      }),
    );
    this.#bound.set(stage, bound);
    return bound;
  }

  /**
   * Submits the step as far as the last rows that the host supplies, and returns the calls that are left. The device
   * takes calls and writes in order, so none of this waits.
   */
  #supply(step: Step, stages: readonly Stage[], shape: StepShape): Call<unknown>[] {
    const isPlain = !step.given && step.spans.every(({ embeddings }) => !embeddings);
    const calls: Call<unknown>[] = [];
    // `flatMap` would take a twentieth of a small model's step.
    if (isPlain) return calls.concat(...stages.map((stage) => this.#boundIn(stage).callsFor(shape)));
    for (const stage of stages) {
      const { launches } = this.#boundIn(stage);
      let next = 0;
      for (const group of stage.groups) {
        while (launches[next]?.group === group) calls.push(...callsOf([launches[next++]], shape));
        const [node] = group.nodes;
        for (const [row, values] of suppliedRows(node, step)) {
          if (calls.length > 0) void this.device.run(calls.splice(0), []);
          const { buffer, offset } = stage.slots[node.name];
          this.device.write(this.#workspace.activations[buffer].buffer, offset + 4 * row * node.width, values);
        }
      }
    }
    return calls;
  }

  #begin(spans: readonly Span[]): StepShape {
    if (this.#cache.reserve(spans)) this.#bound.clear();
    const highestSequence = Math.max(
      ...spans.map(({ sequence, snapshot = 0, rowSnapshots = [] }) => Math.max(sequence, snapshot, ...rowSnapshots)),
    );
    if (this.#states.reserve(highestSequence + 1)) this.#bound.clear();
    return this.#write(spans);
  }

  #write(spans: readonly Span[]): StepShape {
    const { words, shape } = this.#stepData.encode(spans);
    this.device.write(this.#workspace.step.buffer, 0, words);
    this.#begun = { spans, shape };
    return shape;
  }

  #stagesOf({ spans, segment }: Step, { tokens, outputs }: StepShape): Stage[] {
    const rows = spans.some(({ prefill }) => prefill) ? Math.max(tokens, FEW_ROWS + 1) : tokens;
    return stagesFor(this.plan, { tokens: rows, outputs }, segment);
  }

  /** The part of the results buffer that a step fills. */
  #resultsOf({ surveyed, outputs }: StepShape): Range {
    const { buffer, offset } = this.#workspace.results;
    return { buffer, offset, bytes: this.#results.bytesWith(surveyed && this.#stepData.vocabulary ? outputs : 0) };
  }

  #sampledIn(results: ArrayBuffer, spans: readonly Span[], shape: StepShape): Omit<StepResult, "values"> {
    const { vocabulary } = this.#stepData;
    return {
      tokens: new Int32Array(results, 4 * this.#results.tokens, this.#samples ? shape.outputs : 0),
      ...(shape.surveyed && vocabulary > 0 && { surveys: this.#results.surveysOf(results, spans, vocabulary) }),
    };
  }

  /** Rows of one of the plan's outputs. */
  #outputRows(name: string, first: number, count: number): Range {
    const { buffer, offset, width } = this.plan.outputs[name];
    return {
      buffer: this.#workspace.activations[buffer].buffer,
      offset: offset + 4 * first * width,
      bytes: 4 * count * width,
    };
  }

  #keeping(slot: number, rows: number): Copy<unknown> {
    const from = this.#outputRows("logits", 0, rows);
    const old = this.#kept[slot];
    if (!old || old.bytes < from.bytes) {
      if (old) this.device.free(old.buffer);
      this.#kept[slot] = allocateRange(this.device, from.bytes);
    }
    return { from, to: this.#kept[slot].buffer };
  }

  /** Runs the step's last calls, and reads its result. */
  async #finish(
    { spans, read, keep }: Step,
    shape: StepShape,
    calls: Call<unknown>[],
    paced: Paced,
  ): Promise<StepResult> {
    const countOf = (name: string): number => shape[this.plan.outputs[name].rows];
    const filled = read.filter((name) => countOf(name) > 0);
    const reads = [this.#resultsOf(shape), ...filled.map((name) => this.#outputRows(name, 0, countOf(name)))];
    const copy = keep === undefined ? undefined : this.#keeping(keep, shape.outputs);
    const [results, ...data] = await this.device.run(calls, reads, Math.ceil(calls.length / paced.pieces), copy);
    if (new Int32Array(results)[this.#results.nonFinite]) {
      this.device.write(reads[0].buffer, 4 * this.#results.nonFinite, Uint32Array.of(0));
      throw new GpuError("non-finite", "The GPU computed a value that is not finite, or too large for f16.");
    }
    paced.done();
    return {
      values: Object.fromEntries(read.map((name) => [name, new Float32Array(data[filled.indexOf(name)] ?? 0)])),
      ...this.#sampledIn(results, spans, shape),
    };
  }

  #inOrder(submit: () => Promise<StepResult>): Promise<StepResult> {
    if (this.#disposed)
      return Promise.reject(new ExecutorError("disposed", "This model was disposed.", "load it again."));
    const outcome = submit();
    const inTurn = (): Promise<StepResult> => outcome;
    // It may fail before its turn.
    outcome.catch(() => {});
    const inOrder = this.#previous.then(inTurn, inTurn);
    this.#previous = inOrder;
    return inOrder;
  }

  step(step: Step): Promise<StepResult> {
    const submit = (): Promise<StepResult> => {
      const { spans, segment } = step;
      const shape = segment !== undefined && spans === this.#begun?.spans ? this.#begun.shape : this.#begin(spans);
      const stages = this.#stagesOf(step, shape);
      const paced = this.#pace.begin(stages, shape);
      return this.#finish(step, shape, this.#supply(step, stages, shape), paced);
    };
    return this.#inOrder(() => this.device.guard(submit));
  }

  readonly remote: Remote = {
    begin: (step) => {
      let finish: ((spans: readonly Span[]) => Promise<StepResult>) | undefined;
      const begun = this.device.guard(() => {
        if (!this.#disposed) finish = this.#submitBody(step);
      });
      // A step that is never finished has nobody to tell.
      begun.catch(() => {});
      return (spans) =>
        this.#inOrder(() => this.device.guard(() => finish?.(spans) as Promise<StepResult>).finally(() => begun));
    },
    fetch: (row, slot) =>
      this.device.guard(async () => {
        const own = this.#outputRows("logits", row, 1);
        const range = slot === undefined ? own : { ...this.#kept[slot], offset: row * own.bytes, bytes: own.bytes };
        return new Float32Array((await this.device.run([], [range]))[0]);
      }),
  };

  /** Submits the stages of the token rows, and returns what submits the rest. */
  #submitBody(step: Step): (spans: readonly Span[]) => Promise<StepResult> {
    const first = this.#begin(step.spans);
    const stages = this.#stagesOf(step, first);
    const paced = this.#pace.begin(stages, first);
    const of = (rows: Stage["rows"]): Stage[] => stages.filter((stage) => stage.rows === rows);
    const body = this.#supply(step, of("tokens"), first);
    void this.device.run(body, [], Math.ceil(body.length / paced.pieces));
    return (spans) => {
      const shape = spans.every((span, index) => span === step.spans[index]) ? first : this.#write(spans);
      return this.#finish({ ...step, spans }, shape, this.#supply(step, of("outputs"), shape), { ...paced, pieces: 1 });
    };
  }

  time({ spans }: Step): Promise<number[]> {
    return this.device.guard(() => {
      const shape = this.#begin(spans);
      const batches = stagesFor(this.plan, shape).flatMap((stage) =>
        stage.groups.map((group) => this.#callsOfGroup(stage, group, shape)),
      );
      return this.device.time?.(batches) ?? [];
    });
  }

  #callsOfGroup(stage: Stage, group: Group, shape: StepShape): Call<unknown>[] {
    const launches = this.#boundIn(stage).launches.filter((each) => each.group === group);
    return callsOf(launches, shape);
  }

  /** For use before the first step: it leaves data in the spans' pages, which a sequence writes before it reads. */
  runGroup({
    stage,
    group,
    spans,
    writes,
    reads,
  }: GroupRun): Promise<Omit<StepResult, "values"> & { data: ArrayBuffer[] }> {
    const { activations, results } = this.#workspace;
    const locate = ({ value, offset, bytes }: Piece): Range => {
      if (value === undefined)
        return { buffer: (this.#states.of(group) ?? this.#cache.of(group)).buffer, offset, bytes };
      const slot = stage.slots[value];
      return { buffer: activations[slot.buffer].buffer, offset: slot.offset + offset, bytes };
    };
    return this.device.guard(async () => {
      const shape = this.#begin(spans);
      for (const write of writes) {
        const { buffer, offset } = locate(write);
        this.device.write(buffer, offset, write.data);
      }
      const running = this.device.run(this.#callsOfGroup(stage, group, { ...shape, firstWanted: 0 }), [
        this.#resultsOf(shape),
        ...reads.map(locate),
      ]);
      this.device.write(results.buffer, 0, new Uint8Array(results.bytes));
      const [status, ...data] = await running;
      return { ...this.#sampledIn(status, spans, shape), data };
    });
  }

  async dispose(): Promise<void> {
    this.#disposed = true;
    this.device.dispose();
  }
}
