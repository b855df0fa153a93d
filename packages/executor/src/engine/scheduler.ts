import type { Graph } from "@plumbline/ir";
import type { Runner, Step, WeightReader } from "../backend/backend.js";
import type { Placement } from "../cascade/placement.js";
import { type Batch, Batcher } from "./batcher.js";
import { Gate } from "./gate.js";
import type { Job } from "./jobs.js";
import { Line } from "./line.js";
import type { NgramReader } from "./ngrams.js";
import { Speculator } from "./speculator.js";

const GRACE_MS = 2;

/** What is known of one runner's state. After a failure it is thrown away whole, which makes every job replay. */
interface Run {
  readonly runner: Runner;
  readonly batcher: Batcher;
  readonly speculator: Speculator;
  readonly gate: Gate;
  underWay: number;
}

/** How busy an engine is. */
export interface Occupancy {
  /** Requests that hold cache pages. */
  readonly running: number;
  /** Requests that wait for pages or for a turn. */
  readonly waiting: number;
  /** Pages that running requests hold. Those kept only in case a prefix comes again count as free. */
  readonly pagesUsed: number;
  readonly pagesTotal: number;
}

/** Keeps the runner fed while any job can go on. An idle engine holds no timer, so it lets the process exit. */
export class Scheduler {
  readonly #placement: Placement;
  readonly #line = new Line((job, reason) => {
    this.#remove(job);
    job.fail(reason, { atOnce: true });
  });
  #graph: Graph;
  #run: Run | undefined;
  #loading: Promise<void> | undefined;
  #woken = false;
  /** After a shared step fails for good, jobs take turns, so that only the one at fault gets the error. */
  #takingTurns = false;

  /** Set while the next step is held back for tokens that are being chosen. */
  #grace: ReturnType<typeof setTimeout> | undefined;

  constructor(
    graph: Graph,
    placement: Placement,
    private readonly readNgrams?: NgramReader,
  ) {
    this.#graph = graph;
    this.#placement = placement;
  }

  get occupancy(): Occupancy {
    const { running, pagesUsed } = this.#run?.batcher.held ?? { running: 0, pagesUsed: 0 };
    return { running, waiting: this.#jobs.length - running, pagesUsed, pagesTotal: this.#placement.plan.limits.pages };
  }

  /** Runs the job and yields its items. However the consumer leaves, the job's pages are freed. */
  async *stream<Item>(job: Job<Item>, signal?: AbortSignal): AsyncGenerator<Item, void, undefined> {
    signal?.throwIfAborted();
    try {
      this.#add(job, signal);
      for (let item = await job.take(); item !== undefined; item = await job.take()) {
        this.#wake();
        yield item;
      }
    } finally {
      this.#line.forget(job);
      this.#remove(job);
    }
  }

  /** Goes on with another graph. Its runner starts empty, so every job replays. */
  async reload(graph: Graph, read: WeightReader): Promise<void> {
    while (this.#loading) await this.#loading;
    this.#run = undefined;
    const replaced = this.#placement.replace(graph, read).then((runner) => {
      this.#graph = graph;
      return runner;
    });
    this.#load(replaced.catch(() => this.#placement.runner()));
    await replaced;
  }

  failAll(error: unknown, options?: { readonly atOnce: boolean }): void {
    for (const job of this.#jobs) {
      job.fail(error, options);
      this.#line.remove(job);
    }
    this.#run = undefined;
  }

  get #jobs(): readonly Job[] {
    return this.#line.jobs;
  }

  #add(job: Job, signal: AbortSignal | undefined): void {
    if (this.#jobs.length === 0) {
      this.#takingTurns = false;
      if (!this.#loading && this.#placement.mayReturnToGpu) this.#load(this.#placement.returnToGpu());
    }
    job.onChosen = () => (job.ended ? this.#remove(job) : this.#wake());
    this.#line.add(job, signal);
    this.#wake();
  }

  #remove(job: Job): void {
    this.#line.remove(job);
    this.#run?.batcher.release(job);
    this.#wake();
  }

  /** Waits a microtask, so that requests made together share their first step. */
  #wake(): void {
    if (this.#woken) return;
    this.#woken = true;
    queueMicrotask(() => {
      this.#woken = false;
      this.#pump();
    });
  }

  #load(loading: Promise<Runner>): void {
    this.#loading = this.#adopt(loading);
  }

  async #adopt(loading: Promise<Runner>): Promise<void> {
    try {
      const runner = await loading;
      if (runner !== this.#run?.runner) this.#run = this.#runOf(runner);
    } catch (error) {
      this.failAll(error);
    }
    this.#loading = undefined;
    this.#wake();
  }

  #runOf(runner: Runner): Run {
    const batcher = new Batcher(this.#graph, runner);
    const speculator = new Speculator(runner, batcher.sequences, async (step, sequences) =>
      run === this.#run ? this.#outcome(run, { sequences }, () => runner.step(step)) : undefined,
    );
    const run: Run = { runner, batcher, speculator, gate: new Gate(runner, batcher), underWay: 0 };
    return run;
  }

  #pump(): void {
    if (this.#grace !== undefined && this.#jobs.some((job) => job.choosing)) return;
    if (this.#loading || this.#jobs.length === 0) return;
    const run = this.#run;
    if (!run) return void this.#load(this.#placement.runner());
    // An n-gram's rows follow from its tokens, so no step can start before the last one's are on the host.
    const depth = this.readNgrams ? 1 : run.runner.depth;
    while (run === this.#run && run.underWay < depth && !run.gate.isHolding) {
      if (!run.speculator.prepare(this.#jobs, run.underWay)) return;
      const mostSpans = this.#takingTurns ? 1 : Number.POSITIVE_INFINITY;
      const batch = run.batcher.next(this.#jobs, mostSpans, run.runner.mostRows?.());
      if (!batch) return;
      void this.#submit(run, batch);
    }
  }

  async #submit(run: Run, batch: Batch): Promise<void> {
    run.underWay++;
    const onDelivered = run.speculator.watch(batch);
    const step = this.readNgrams ? await this.#withNgrams(run, batch, this.readNgrams) : { spans: batch.spans };
    if (!step || run !== this.#run) return;
    const result = await this.#outcome(run, batch, () => run.gate.start(batch, step));
    // What follows a failed step was computed from its state, so it is dropped too.
    if (!result || run !== this.#run) return;
    run.underWay--;
    run.batcher.deliver(batch, result, (row) => this.#outcome(run, batch, () => run.gate.fetch(batch, row)));
    onDelivered(result);
    run.gate.settle(batch);
    if (batch.sequences.length > 1 && batch.sequences.some(({ job }) => job.choosing)) this.#holdNextStep();
    this.#removeEnded(batch);
  }

  /** What the runner gives for some of a step's work. If that fails, there is nothing, and the jobs are computed again. */
  async #outcome<T>(run: Run, batch: Pick<Batch, "sequences">, work: () => T | Promise<T>): Promise<T | undefined> {
    try {
      return await work();
    } catch (error) {
      if (run === this.#run) this.#recover(run, batch, error);
      return undefined;
    }
  }

  /** A file that cannot be read is no fault of the backend's. The step's requests fail, and any others replay. */
  async #withNgrams(run: Run, batch: Batch, read: NgramReader): Promise<Omit<Step, "read"> | undefined> {
    // A job that ends meanwhile gives up its block table.
    const spans = structuredClone(batch.spans);
    try {
      return {
        spans,
        given: await read(spans.map((span, i) => ({ ...span, history: batch.sequences[i].job.tokens }))),
      };
    } catch (error) {
      if (run !== this.#run) return undefined;
      this.#run = undefined;
      for (const { job } of batch.sequences) if (this.#jobs.includes(job)) job.fail(error);
      this.#removeEnded(batch);
      return undefined;
    }
  }

  /** A choice mostly takes far less than a step. Without this, those who wait for one would miss every other step. */
  #holdNextStep(): void {
    clearTimeout(this.#grace);
    this.#grace = setTimeout(() => {
      this.#grace = undefined;
      this.#wake();
    }, GRACE_MS);
  }

  #recover(run: Run, batch: Pick<Batch, "sequences">, error: unknown): void {
    this.#run = undefined;
    try {
      if (!this.#placement.recover(run.runner, error)) {
        this.#takingTurns = batch.sequences.length > 1;
        const { job } = batch.sequences[0];
        if (!this.#takingTurns && this.#jobs.includes(job)) job.fail(error);
      }
    } catch (fatal) {
      this.failAll(fatal);
    }
    this.#removeEnded(batch);
  }

  #removeEnded({ sequences }: Pick<Batch, "sequences">): void {
    for (const { job } of sequences) if (job.ended) this.#remove(job);
    this.#wake();
  }
}
