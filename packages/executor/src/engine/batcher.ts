import type { Graph, Node } from "@plumbline/ir";
import { LAST_SAMPLED, PAGE_TOKENS, pagesFor, type Span, type Step, type StepResult } from "../backend/backend.js";
import { isEncoder } from "../cascade/sizing.js";
import type { Limits } from "../plan/plan.js";
import type { Job } from "./jobs.js";
import { type BlockTable, PagePool, PROMPT_TAIL } from "./page-pool.js";
import { SequencePool } from "./sequences.js";

/** A sequence number that holds a seat's recurrent state as it was before a position. */
interface Mark {
  readonly sequence: number;
  readonly position: number;
}

/** A job's hold on a sequence number and on pages. */
interface Seat {
  readonly job: Job;
  sequence: number;
  readonly table: BlockTable;
  /** Positions submitted, or found in the cache. */
  fed: number;
  /** Spans under way that will bring a result. */
  awaited: number;
  /** Where its state is first copied: the start of a page near the end of its prompt. Never, if it is infinite. */
  readonly markFrom: number;
  /** That copy, and the one at the start of the latest page since. */
  readonly marks: Mark[];
  /** Holds its state as it was before its latest guesses. */
  spare?: number;
  /** Whether the span under way ends in guesses. */
  guessing: boolean;
}

/** A step, and whose each span is. */
export interface Batch extends Step {
  readonly spans: Span[];
  readonly read: string[];
  readonly seats: Seat[];
  rows: number;
  outputs: number;
  hasPiece: boolean;
}

/** Only whole pages can be shared with a prompt that then goes another way. */
function lastPageStart({ tokens }: Job): number {
  return Math.floor((tokens.length - PROMPT_TAIL) / PAGE_TOKENS) * PAGE_TOKENS;
}

/** Decides what goes into each step of one runner, and who holds its cache. Jobs are given in their order of service. */
export class Batcher {
  readonly #limits: Limits;
  readonly #nodes: ReadonlyMap<string, Node>;
  readonly #isEncoder: boolean;
  readonly #pool: PagePool;
  readonly #seats = new Map<Job, Seat>();
  readonly #sequences: SequencePool;
  /** A recurrent model can go on from cached pages only where it has the state that goes with them. */
  readonly #isRecurrent: boolean;
  /** A second piece of a prompt is never queued behind the first, so an abort or a new token waits for one at most. */
  #pieceUnderWay = false;

  constructor({ nodes }: Graph, limits: Limits) {
    const { pages, sequences } = limits;
    this.#limits = limits;
    this.#nodes = new Map(nodes.map((node) => [node.name, node]));
    this.#isEncoder = isEncoder(nodes);
    this.#pool = new PagePool(pages);
    this.#sequences = new SequencePool(sequences);
    this.#isRecurrent = nodes.some((node) => node.op === "state_snapshot");
  }

  /** How many jobs have a seat, and how many pages they hold. */
  get held(): { readonly running: number; readonly pagesUsed: number } {
    return { running: this.#seats.size, pagesUsed: this.#limits.pages - this.#pool.available };
  }

  /** The next step, which the caller must submit at once; undefined if no job can go on yet. */
  next(jobs: readonly Job[], mostSpans: number): Batch | undefined {
    const batch: Batch = { spans: [], read: [], seats: [], rows: 0, outputs: 0, hasPiece: false };
    const { tokens, outputs } = this.#limits;
    const isFull = (): boolean => batch.spans.length >= mostSpans || batch.rows >= tokens || batch.outputs >= outputs;

    // This comes before any span is added, since a job that is preempted must have none in the step.
    if (!this.#pieceUnderWay) this.#preempt(jobs);

    // Streams come first, a row each. Prompts share what is left.
    const streams = new Set<Seat>();
    for (const job of jobs) {
      if (isFull()) break;
      const seat = this.#seats.get(job);
      if (!seat || seat.fed < job.tokens.length - 1) continue;
      streams.add(seat);
      if (this.#canFeed(seat) && this.#makeRoom(seat, jobs)) {
        const guesses = this.#guesses(seat, Math.min(tokens - batch.rows, outputs - batch.outputs) - 1);
        seat.guessing = guesses.length > 0;
        this.#feed(batch, seat, [job.tokens[seat.fed] ?? LAST_SAMPLED, ...guesses]);
      }
    }
    let isShortOfRoom = false;
    for (const job of this.#shortPromptsFirst(jobs, (tokens - batch.rows) / 2)) {
      if (this.#pieceUnderWay || isFull()) break;
      if (this.#isEncoder && job.tokens.length > tokens - batch.rows) break;
      // A job that fits passes one that does not. That one loses nothing, since it preempts those behind it.
      const mayFit = this.#isWaiting(job) && (!isShortOfRoom || this.#hasRoom(job));
      if (mayFit && !this.#admit(job)) isShortOfRoom = true;
      const seat = this.#seats.get(job);
      if (!seat || streams.has(seat) || !this.#canFeed(seat)) continue;
      const silentRows = Math.max(0, job.nextOutput - seat.fed);
      const toMark = seat.fed < seat.markFrom ? seat.markFrom - seat.fed : Number.POSITIVE_INFINITY;
      const rows = Math.min(job.pieceRows, toMark, tokens - batch.rows, silentRows + outputs - batch.outputs);
      this.#feed(batch, seat, job.tokens.slice(seat.fed, seat.fed + rows));
      batch.hasPiece = true;
    }

    if (batch.hasPiece) this.#pieceUnderWay = true;
    for (const seat of batch.seats) this.#record(seat);
    return batch.spans.length > 0 ? batch : undefined;
  }

  /** Hands each job its part of a step's result. A job that has lost its seat since gets nothing. */
  deliver({ spans, seats, hasPiece }: Batch, { tokens, values }: StepResult): void {
    if (hasPiece) this.#pieceUnderWay = false;
    const ends = { tokens: 0, outputs: 0 };
    for (const [index, seat] of seats.entries()) {
      const { job } = seat;
      const { outputs: rows, tokens: fed } = spans[index];
      ends.tokens += fed.length;
      ends.outputs += rows;
      if (rows === 0 || this.#seats.get(job) !== seat) continue;

      /** Hands over `count` rows, starting `back` rows before the span's end. */
      const handOver = (back: number, count: number): void => {
        const own = job.read.map((name) => {
          const { rows: rowSet, width } = this.#nodes.get(name) as Node;
          const first = ends[rowSet] - back;
          return [name, values[name].subarray(first * width, (first + count) * width)];
        });
        const evaluation = { position: job.nextOutput, rows: count, values: Object.fromEntries(own) };
        job.accept(evaluation, tokens[ends.outputs - back + count - 1]);
      };
      seat.awaited--;
      try {
        if (seat.guessing) this.#checkGuesses(seat, spans[index], (row) => handOver(rows - row, 1));
        else handOver(rows, rows);
      } catch (error) {
        job.fail(error);
      }
    }
  }

  /** Takes each row's result while the row's token was the right one, and undoes the rest. */
  #checkGuesses(seat: Seat, { tokens, position }: Span, take: (row: number) => void): void {
    const { job } = seat;
    let right = 0;
    seat.guessing = false;
    try {
      while (right < tokens.length && !job.ended && job.tokens[position + right] === tokens[right]) take(right++);
    } finally {
      if (right < tokens.length) this.#undo(seat, position, right);
    }
  }

  /** A cache's wrong rows are simply written over. A state goes back to before the span, whose right rows run again. */
  #undo(seat: Seat, position: number, right: number): void {
    if (seat.spare === undefined) seat.fed = position + right;
    else [seat.fed, seat.sequence, seat.spare] = [position, seat.spare, seat.sequence];
  }

  /** Up to `most` of the job's guesses, if there are pages for them and a way to undo them. */
  #guesses(seat: Seat, most: number): number[] {
    const guesses = seat.job.guess().slice(0, most);
    if (guesses.length === 0 || !this.#pool.grow(seat.table, seat.fed + 1 + guesses.length)) return [];
    if (!this.#isRecurrent) return guesses;
    seat.spare ??= this.#sequences.spare();
    return seat.spare === undefined ? [] : guesses;
  }

  /** Frees what the job holds. If it is still to run, it will be admitted again and recomputed. */
  unseat(job: Job): void {
    const seat = this.#seats.get(job);
    if (!seat) return;
    this.#record(seat);
    this.#pool.release(seat.table);
    for (const { sequence, position } of [...seat.marks, { sequence: seat.sequence, position: seat.fed }]) {
      // Steps in flight may have taken a state past the last token that the job kept.
      const isKnown = this.#isRecurrent && position > 0 && position <= seat.table.recorded;
      if (isKnown) this.#sequences.keep({ sequence, tokens: job.tokens.slice(0, position) });
      else this.#sequences.release(sequence);
    }
    if (seat.spare !== undefined) this.#sequences.release(seat.spare);
    this.#seats.delete(job);
  }

  #canFeed({ job, fed, awaited }: Seat): boolean {
    return fed < job.totalRows && awaited < job.demand;
  }

  #record({ job, table, fed }: Seat): void {
    this.#pool.record(table, job.tokens, Math.min(fed, job.shareable));
  }

  /** The sequence to copy the seat's state to before its next row, if that is due. */
  #mark({ fed: position, markFrom, marks }: Seat): number | undefined {
    if (position === 0 || position < markFrom || position % PAGE_TOKENS !== 0) return undefined;
    const sequence = marks.length < 2 ? this.#sequences.spare() : marks.pop()?.sequence;
    if (sequence !== undefined) marks.push({ sequence, position });
    return sequence;
  }

  #feed(batch: Batch, seat: Seat, tokens: readonly number[]): void {
    const { job, sequence, table, fed: position } = seat;
    const snapshot = seat.guessing ? seat.spare : this.#mark(seat);
    seat.fed += tokens.length;
    const outputs = Math.max(0, seat.fed - Math.max(position, job.nextOutput));
    batch.spans.push({ sequence, tokens, position, pages: table.ids, outputs, sampling: job.sampling, snapshot });
    batch.seats.push(seat);
    batch.rows += tokens.length;
    batch.outputs += outputs;
    if (outputs === 0) return;
    seat.awaited++;
    batch.read.push(...job.read.filter((name) => !batch.read.includes(name)));
  }

  /** A job whose consumer is not reading. It must be able to lose its seat, or it could hold others up for ever. */
  #stalledJob(): Job | undefined {
    for (const { job, awaited } of this.#seats.values())
      if (awaited === 0 && job.demand <= 0 && !job.choosing) return job;
    return undefined;
  }

  /** Seats a job, with pages for all its known tokens, and says whether it could. */
  #admit(job: Job): boolean {
    // The last token is always computed, for its logits.
    const reusable = job.tokens.slice(0, Math.min(job.shareable, job.nextOutput));
    for (;;) {
      const snapshot = this.#sequences.within(reusable).find(({ tokens }) => this.#pool.holds(tokens));
      const prefix = this.#isRecurrent ? (snapshot?.tokens ?? []) : reusable;
      const table = this.#sequences.available > 0 && this.#pool.open(job.tokens.length, prefix);
      if (table) {
        const sequence = snapshot ? this.#sequences.resume(snapshot) : this.#sequences.take();
        const markFrom = this.#isRecurrent && job.shareable > 0 ? lastPageStart(job) : Number.POSITIVE_INFINITY;
        this.#seats.set(job, {
          job,
          sequence,
          table,
          fed: table.recorded,
          awaited: 0,
          markFrom,
          marks: [],
          guessing: false,
        });
        job.cachedTokens ??= table.recorded;
        return true;
      }
      const stalled = this.#stalledJob();
      if (!stalled) return false;
      this.unseat(stalled);
    }
  }

  #isWaiting(job: Job): boolean {
    return job.demand > 0 && !this.#seats.has(job);
  }

  /** Whether the job would fit, even with no prefix to share, if these others gave up their seats. */
  #hasRoom(job: Job, leaving: readonly Seat[] = []): boolean {
    const pages = this.#pool.availableWithout(leaving.map(({ table }) => table));
    return this.#sequences.available + leaving.length > 0 && pagesFor(job.tokens.length) <= pages;
  }

  /** Seats each waiting job that only later ones keep out, in their place. They are recomputed when there is room. */
  #preempt(jobs: readonly Job[]): void {
    if (this.#seats.size === jobs.length) return;
    const later = jobs.flatMap((job) => this.#seats.get(job) ?? []);
    for (const job of jobs) {
      if (later.length === 0) return;
      if (later[0].job === job) later.shift();
      else if (this.#isWaiting(job) && !this.#hasRoom(job) && this.#hasRoom(job, later)) {
        while (!this.#admit(job) && later.length > 0) this.unseat((later.pop() as Seat).job);
      }
    }
  }

  /** Prompts that end within these rows go first, so that none waits for the whole prefill of a long one. */
  #shortPromptsFirst(jobs: readonly Job[], rows: number): Iterable<Job> {
    // An encoder's longest input needs a whole step.
    if (this.#isEncoder) return jobs;
    let left = rows;
    const short = jobs.filter((job) => {
      const isShort = job.tokens.length <= left && this.#isWaiting(job) && this.#hasRoom(job);
      if (isShort) left -= job.tokens.length;
      return isShort;
    });
    return new Set([...short, ...jobs]);
  }

  /** Finds a page for one more row. Later jobs give way, so the first always finishes. */
  #makeRoom(seat: Seat, jobs: readonly Job[]): boolean {
    while (!this.#pool.grow(seat.table, seat.fed + 1)) {
      const victim = this.#stalledJob() ?? jobs.findLast((job) => this.#seats.has(job));
      if (!victim || victim === seat.job) return false;
      this.unseat(victim);
    }
    return true;
  }
}
