import { LAST_SAMPLED, type Span, type Step, type StepResult } from "../backend.js";
import type { Plan } from "../plan/plan.js";
import type { Job } from "./jobs.js";
import { type BlockTable, PagePool } from "./page-pool.js";

/** A job's hold on a sequence number and on pages. */
interface Seat {
  readonly job: Job;
  readonly sequence: number;
  readonly table: BlockTable;
  /** Positions submitted, or found in the cache. */
  fed: number;
  /** Spans under way that will bring a result. */
  awaited: number;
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

/** Decides what goes into each step of one runner, and who holds its cache. Jobs are always given oldest first. */
export class Batcher {
  readonly #plan: Plan;
  readonly #pool: PagePool;
  readonly #seats = new Map<Job, Seat>();
  readonly #freeSequences: number[];
  /** A second piece of a prompt is never queued behind the first, so an abort or a new token waits for one at most. */
  #pieceUnderWay = false;

  constructor(plan: Plan) {
    const { pages, sequences } = plan.limits;
    this.#plan = plan;
    this.#pool = new PagePool(pages);
    this.#freeSequences = Array.from({ length: sequences }, (_, index) => sequences - 1 - index);
  }

  /** The next step, which the caller must submit at once; undefined if no job can go on yet. */
  next(jobs: readonly Job[], mostSpans: number): Batch | undefined {
    const batch: Batch = { spans: [], read: [], seats: [], rows: 0, outputs: 0, hasPiece: false };
    const { tokens, outputs } = this.#plan.limits;
    const isFull = (): boolean => batch.spans.length >= mostSpans || batch.rows >= tokens || batch.outputs >= outputs;

    // Streams come first, a row each. Prompts share what is left.
    const streams = new Set<Seat>();
    for (const job of jobs) {
      if (isFull()) break;
      const seat = this.#seats.get(job);
      if (!seat || seat.fed < job.tokens.length - 1) continue;
      streams.add(seat);
      if (this.#canFeed(seat) && this.#makeRoom(seat, jobs)) {
        this.#feed(batch, seat, [job.tokens[seat.fed] ?? LAST_SAMPLED]);
      }
    }
    let admitting = true;
    for (const job of jobs) {
      if (this.#pieceUnderWay || isFull()) break;
      if (admitting && job.demand > 0 && !this.#seats.has(job)) admitting = this.#admit(job);
      const seat = this.#seats.get(job);
      if (!seat || streams.has(seat) || !this.#canFeed(seat)) continue;
      const silentRows = Math.max(0, job.nextOutput - seat.fed);
      const rows = Math.min(job.pieceRows, tokens - batch.rows, silentRows + outputs - batch.outputs);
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

      const own: Record<string, Float32Array> = {};
      for (const name of job.read) {
        const { rows: rowSet, width } = this.#plan.outputs[name];
        own[name] = values[name].subarray((ends[rowSet] - rows) * width, ends[rowSet] * width);
      }
      seat.awaited--;
      try {
        job.accept({ position: job.nextOutput, rows, values: own }, tokens[ends.outputs - 1]);
      } catch (error) {
        job.fail(error);
      }
    }
  }

  /** Frees what the job holds. If it is still to run, it will be admitted again and recomputed. */
  unseat(job: Job): void {
    const seat = this.#seats.get(job);
    if (!seat) return;
    this.#record(seat);
    this.#pool.release(seat.table);
    this.#freeSequences.push(seat.sequence);
    this.#seats.delete(job);
  }

  #canFeed({ job, fed, awaited }: Seat): boolean {
    return fed < job.totalRows && awaited < job.demand;
  }

  #record({ job, table, fed }: Seat): void {
    this.#pool.record(table, job.tokens, Math.min(fed, job.shareable));
  }

  #feed(batch: Batch, seat: Seat, tokens: readonly number[]): void {
    const { job, sequence, table, fed: position } = seat;
    seat.fed += tokens.length;
    const outputs = Math.max(0, seat.fed - Math.max(position, job.nextOutput));
    batch.spans.push({ sequence, tokens, position, pages: table.ids, outputs, sampling: job.sampling });
    batch.seats.push(seat);
    batch.rows += tokens.length;
    batch.outputs += outputs;
    if (outputs === 0) return;
    seat.awaited++;
    batch.read.push(...job.read.filter((name) => !batch.read.includes(name)));
  }

  /** A job whose consumer is not reading. It must be able to lose its seat, or it could hold others up for ever. */
  #stalledJob(): Job | undefined {
    for (const { job, awaited } of this.#seats.values()) if (awaited === 0 && job.demand <= 0) return job;
    return undefined;
  }

  /** Seats a job, with pages for all its known tokens, and says whether it could. */
  #admit(job: Job): boolean {
    // The last token is always computed, for its logits.
    const reusable = job.tokens.slice(0, Math.min(job.shareable, job.nextOutput));
    for (;;) {
      const table = this.#freeSequences.length > 0 && this.#pool.open(job.tokens.length, reusable);
      if (table) {
        const sequence = this.#freeSequences.pop() as number;
        this.#seats.set(job, { job, sequence, table, fed: table.recorded, awaited: 0 });
        job.cachedTokens ??= table.recorded;
        return true;
      }
      const stalled = this.#stalledJob();
      if (!stalled) return false;
      this.unseat(stalled);
    }
  }

  /** Finds a page for one more row. Younger jobs give way, so the oldest always finishes. */
  #makeRoom(seat: Seat, jobs: readonly Job[]): boolean {
    while (!this.#pool.grow(seat.table, seat.fed + 1)) {
      const victim = this.#stalledJob() ?? jobs.findLast((job) => this.#seats.has(job));
      if (!victim || victim === seat.job) return false;
      this.unseat(victim);
    }
    return true;
  }
}
