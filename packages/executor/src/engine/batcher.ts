import type { Graph, Node } from "@plumbline/ir";
import { GREEDY, LAST_SAMPLED, type Runner, type Span, type Step, type StepResult } from "../backend/backend.js";
import { isEncoder } from "../cascade/sizing.js";
import type { Limits } from "../plan/plan.js";
import type { Job } from "./jobs.js";
import { type Sequence, Sequences } from "./sequences.js";

/** A step, and whose each span is. */
export interface Batch extends Step {
  readonly spans: Span[];
  readonly read: string[];
  readonly sequences: Sequence[];
  rows: number;
  outputs: number;
  hasPrefill: boolean;
  /** Whether any of its tokens will be a guess. */
  guesses: boolean;
  /** Its spans as they ran, if they were given masks. */
  masked?: readonly Span[];
}

/** Reads the logits of one of a step's output rows. */
type Fetch = (row: number) => Promise<Float32Array | undefined>;

/** Continuous batching: decides what goes into each step of one runner. Jobs are given in their order of service. */
export class Batcher {
  readonly #limits: Limits;
  readonly #nodes: ReadonlyMap<string, Node>;
  readonly #isEncoder: boolean;
  readonly #sequences: Sequences;
  /** A second chunk of a prompt is never queued behind the first, so an abort or a new token waits for one at most. */
  #prefilling = false;
  /** If the runner has two sets of kernels, the most rows of a step on the decode kernels. */
  readonly #fewRows: number | undefined;
  readonly #isRemote: boolean;
  /** Of the steps that had room for prompts. */
  #lastWasPrefill = false;

  constructor({ nodes }: Graph, { plan: { limits }, fewRows, remote }: Pick<Runner, "plan" | "fewRows" | "remote">) {
    this.#isRemote = remote !== undefined;
    this.#fewRows = fewRows !== undefined && fewRows < limits.tokens ? fewRows : undefined;
    const isRecurrent = nodes.some((node) => node.op === "state_snapshot");
    this.#limits = limits;
    this.#nodes = new Map(nodes.map((node) => [node.name, node]));
    this.#isEncoder = isEncoder(nodes);
    this.#sequences = new Sequences(limits, isRecurrent);
  }

  /** How many jobs are running, and how many pages they hold. */
  get held(): { readonly running: number; readonly pagesUsed: number } {
    return { running: this.#running.size, pagesUsed: this.#limits.pages - this.#sequences.freePages };
  }

  get sequences(): Sequences {
    return this.#sequences;
  }

  get #running(): ReadonlyMap<Job, Sequence> {
    return this.#sequences.running;
  }

  /** The next step, which the caller must submit at once; undefined if no job can go on yet. */
  next(jobs: readonly Job[], mostSpans: number, mostRows = Number.POSITIVE_INFINITY): Batch | undefined {
    // This comes before any span is added, since a job that is preempted must have none in the step.
    if (!this.#prefilling) this.#preempt(jobs);
    // This is asked after each step and each token that is read, mostly with every stream as far ahead as it may be.
    if (jobs.every((job) => this.#running.has(job) && !this.#canFeed(this.#running.get(job) as Sequence)))
      return undefined;
    const fill = (prefill: boolean): Batch | undefined => this.#fill(jobs, prefill, mostSpans, mostRows);
    // A row's kernels must not depend on its neighbours, so the two kinds of row take turns, each in steps of its own.
    const takesPrompts = !this.#prefilling;
    const prefillsFirst = this.#fewRows !== undefined && !this.#lastWasPrefill;
    const batch = fill(prefillsFirst) ?? (this.#fewRows === undefined ? undefined : fill(!prefillsFirst));
    if (batch && takesPrompts) this.#lastWasPrefill = batch.spans[0].prefill === true;
    return batch;
  }

  /** How many more of a sequence's rows are for the prefill kernels. */
  #prefillLeft({ job, fed }: Sequence): number {
    return this.#fewRows === undefined ? 0 : Math.max(0, job.prefillRows(this.#fewRows) - fed);
  }

  #fill(jobs: readonly Job[], prefill: boolean, mostSpans: number, mostRows: number): Batch | undefined {
    const batch: Batch = { spans: [], read: [], sequences: [], rows: 0, outputs: 0, hasPrefill: false, guesses: false };
    const { outputs } = this.#limits;
    const tokens = (prefill ? undefined : this.#fewRows) ?? this.#limits.tokens;
    const isFull = (): boolean => batch.spans.length >= mostSpans || batch.rows >= tokens || batch.outputs >= outputs;

    // Decoding comes first, a row for each stream. Prompts share what is left.
    const streams = new Set<Sequence>();
    for (const job of prefill ? [] : jobs) {
      if (isFull()) break;
      const sequence = this.#running.get(job);
      if (!sequence || sequence.fed < job.tokens.length - 1 || this.#prefillLeft(sequence) > 0) continue;
      streams.add(sequence);
      if (!this.#canFeed(sequence) || !this.#makeRoom(sequence, 1, jobs)) continue;
      if (sequence.awaited > 0 && job.picker?.guesses && !this.#sequences.reserveGuess(sequence)) continue;
      const room = Math.min(tokens - batch.rows, outputs - batch.outputs) - 1;
      const drafts = this.#sequences.reserveDrafts(sequence, Math.min(job.drafts.length, room));
      this.#feed(batch, sequence, [job.tokens[sequence.fed] ?? LAST_SAMPLED, ...job.drafts.slice(0, drafts)]);
    }
    // However many streams a slow device has, prompts go on. An encoder's cannot be cut.
    const usual = Math.min(tokens, this.#limits.chunk ?? tokens);
    const end = this.#isEncoder ? tokens : Math.min(usual, Math.max(mostRows, batch.rows + Math.ceil(mostRows / 2)));
    let isShortOfRoom = false;
    for (const job of streams.size < jobs.length ? this.#shortPromptsFirst(jobs, (end - batch.rows) / 2) : []) {
      if (this.#prefilling || isFull() || batch.rows >= end) break;
      if (this.#isEncoder && batch.rows + job.tokens.length > (batch.rows > 0 ? Math.min(tokens, mostRows) : tokens))
        break;
      // A job that fits passes one that does not. That one loses nothing, since it preempts those behind it.
      const mayFit = this.#isWaiting(job) && (!isShortOfRoom || this.#sequences.hasRoom(job));
      if (mayFit && !this.#admit(job)) isShortOfRoom = true;
      const sequence = this.#running.get(job);
      if (!sequence || streams.has(sequence) || !this.#canFeed(sequence)) continue;
      const prefillLeft = this.#prefillLeft(sequence);
      if (prefill !== prefillLeft > 0) continue;
      const { fed } = sequence;
      const silentRows = Math.max(0, job.nextOutput - fed);
      const roomUpTo = (rows: number): number => Math.min(rows - batch.rows, silentRows + outputs - batch.outputs);
      // An image that attends both ways has a span to itself, and cannot be cut.
      const image = job.inputs.imageRowsFrom(fed);
      if (image > roomUpTo(tokens)) continue;
      const stops = [job.chunkRows, job.inputs.rowsBeforeImage(fed), this.#sequences.rowsBeforeSnapshot(sequence)];
      const chunk = job.tokens.slice(fed, fed + (image || Math.min(roomUpTo(end), prefillLeft || tokens, ...stops)));
      // Only a window pool can be short here. Nobody gives way once the step has a span, which might be theirs.
      const fits = this.#sequences.reserve(sequence, chunk.length);
      if (!fits && (batch.rows > 0 || !this.#makeRoom(sequence, chunk.length, jobs))) continue;
      this.#feed(batch, sequence, chunk);
      batch.hasPrefill = true;
    }

    if (batch.hasPrefill) this.#prefilling = true;
    for (const sequence of batch.sequences) this.#sequences.commit(sequence);
    return batch.spans.length > 0 ? batch : undefined;
  }

  /** A step's spans with their masks, which are known once every earlier guess has been settled. */
  masked(batch: Batch, spans: readonly Span[]): readonly Span[] {
    const { sequences } = batch;
    batch.masked = spans.map((span, index) => {
      const { job, isStale } = sequences[index];
      const isWanted = span.outputs === 1 && !isStale && this.#running.get(job) === sequences[index];
      return isWanted && job.picker ? job.picker.masked(span) : span;
    });
    return batch.masked;
  }

  /** Hands each job its part of a step's result. A job that has been preempted since gets nothing. */
  deliver(
    { spans, masked = spans, sequences, hasPrefill }: Batch,
    { tokens, values, surveys }: StepResult,
    fetch: Fetch,
  ): void {
    if (hasPrefill) this.#prefilling = false;
    const ends = { tokens: 0, outputs: 0 };
    for (const [index, sequence] of sequences.entries()) {
      const { job } = sequence;
      const { outputs: rows, tokens: fed } = spans[index];
      ends.tokens += fed.length;
      ends.outputs += rows;
      if (rows === 0 || this.#running.get(job) !== sequence) continue;
      if (sequence.isStale) {
        sequence.isStale = false;
        continue;
      }

      /** Hands over `count` rows, starting `back` rows before the span's end. */
      const handOver = (back: number, count: number): void => {
        const own = job.read.map((name) => {
          const { rows: rowSet, width } = this.#nodes.get(name) as Node;
          const first = ends[rowSet] - back;
          return [name, values[name].subarray(first * width, (first + count) * width)];
        });
        const evaluation = { position: job.nextOutput, rows: count, values: Object.fromEntries(own) };
        const last = ends.outputs - back + count - 1;
        job.accept(evaluation, {
          span: masked[index],
          sampled: tokens[last],
          survey: surveys?.[last],
          fetch: () => fetch(last),
        });
      };
      sequence.awaited--;
      try {
        if (sequence.draftedFrom === undefined) handOver(rows, rows);
        else this.#verify(sequence, spans[index], (row) => handOver(rows - row, 1));
        this.#sequences.settleGuess(sequence, job.tokens[sequence.fed - 1] === tokens[ends.outputs - 1]);
        if (sequence.awaited === 0) job.requestDrafts();
      } catch (error) {
        job.fail(error);
      }
    }
  }

  release(job: Job): void {
    this.#sequences.release(job);
  }

  /** Takes each row's result for as long as the row's token was the right one. */
  #verify(sequence: Sequence, { tokens, position }: Span, take: (row: number) => void): void {
    const { job } = sequence;
    let right = 0;
    try {
      while (right < tokens.length && !job.ended && job.tokens[position + right] === tokens[right]) take(right++);
    } finally {
      this.#sequences.settleDrafts(sequence, Math.max(1, right));
    }
  }

  #canFeed({ job, fed, awaited, draftedFrom }: Sequence): boolean {
    return draftedFrom === undefined && fed < job.totalRows && awaited < job.demand;
  }

  #feed(batch: Batch, sequence: Sequence, tokens: readonly number[]): void {
    const { job, fed: position } = sequence;
    const outputs = Math.max(0, position + tokens.length - Math.max(position, job.nextOutput));
    const steering =
      outputs > 0 && job.picker?.steeringAt(position + tokens.length - 1, tokens.slice(tokens.length - outputs + 1));
    const prefill = this.#prefillLeft(sequence) > 0;
    const memory = this.#sequences.advance(sequence, tokens.length);
    batch.spans.push({
      tokens,
      outputs,
      sampling: GREEDY,
      ...steering,
      ...(prefill && { prefill }),
      ...memory,
      ...job.inputs.within(position, tokens.length),
      // A copy that gains a key is slow to make, and so is all that reads it.
      allowed: undefined,
    });
    batch.sequences.push(sequence);
    batch.rows += tokens.length;
    batch.outputs += outputs;
    if (outputs === 0) return;
    sequence.awaited++;
    batch.guesses ||= job.picker?.guesses ?? false;
    batch.read.push(...job.read.filter((name) => !batch.read.includes(name)));
  }

  /** A job whose consumer is not reading. It must give way to any other, or it could hold them up for ever. */
  #stalledJob(): Job | undefined {
    for (const { job, awaited } of this.#running.values())
      if (awaited === 0 && job.demand <= 0 && !job.choosing) return job;
    return undefined;
  }

  #admit(job: Job): boolean {
    if (job.picker) job.picker.isRemote = this.#isRemote;
    while (!this.#sequences.admit(job)) {
      const stalled = this.#stalledJob();
      if (!stalled) return false;
      this.release(stalled);
    }
    return true;
  }

  #isWaiting(job: Job): boolean {
    return job.demand > 0 && !this.#running.has(job);
  }

  /** Admits each waiting job that only later ones keep out, in their place. They are recomputed when there is room. */
  #preempt(jobs: readonly Job[]): void {
    if (this.#running.size === jobs.length) return;
    const later = jobs.flatMap((job) => this.#running.get(job) ?? []);
    for (const job of jobs) {
      if (later.length === 0) return;
      if (later[0].job === job) later.shift();
      else if (this.#isWaiting(job) && !this.#sequences.hasRoom(job) && this.#sequences.hasRoom(job, later)) {
        while (!this.#admit(job) && later.length > 0) this.release((later.pop() as Sequence).job);
      }
    }
  }

  /** Prompts that end within these rows go first, so that none waits for the whole prefill of a long one. */
  #shortPromptsFirst(jobs: readonly Job[], rows: number): Iterable<Job> {
    // An encoder's longest input needs a whole step.
    if (this.#isEncoder) return jobs;
    let left = rows;
    const short = jobs.filter((job) => {
      const isShort = job.tokens.length <= left && this.#isWaiting(job) && this.#sequences.hasRoom(job);
      if (isShort) left -= job.tokens.length;
      return isShort;
    });
    return new Set([...short, ...jobs]);
  }

  /** Finds pages for more rows. Later jobs give way, so the first always finishes. */
  #makeRoom(sequence: Sequence, rows: number, jobs: readonly Job[]): boolean {
    while (!this.#sequences.reserve(sequence, rows)) {
      const victim = this.#stalledJob() ?? jobs.findLast((job) => this.#running.has(job));
      if (!victim || victim === sequence.job) return false;
      this.release(victim);
    }
    return true;
  }
}
