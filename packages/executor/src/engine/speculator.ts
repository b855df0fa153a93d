import { MTP } from "@plumbline/ir/internal";
import type { Runner, StepResult } from "../backend/backend.js";
import type { Batch } from "./batcher.js";
import { type Choice, DraftTuner, type Offer, type Source } from "./draft-tuner.js";
import { LONGEST_DRAFT } from "./drafts.js";
import type { Job } from "./jobs.js";
import { draftWithHead, type RunStep } from "./mtp.js";
import { Repeats } from "./repeats.js";
import type { Sequence, Sequences } from "./sequences.js";

/** What a model drafts for a request that wants drafts whatever they cost. */
const UNTUNED_LENGTH = 3;
/** A drafter that has missed more tokens than this is catching up. */
const FEW_TOKENS = 32;

/** What is kept for a job that takes drafts. */
interface Notes {
  readonly repeats: Repeats;
  /** How many tokens its drafter has seen. */
  seen?: number;
  /** The model's hidden state at the position before `next`. */
  hidden?: { readonly next: number; readonly row: Float32Array };
}

/** The drafts of one step. */
interface Round extends Choice {
  readonly streams: readonly Sequence[];
  /** Absent if they are made whatever they cost. */
  readonly tuner?: DraftTuner;
  /** What making them took, once any have been asked for. */
  ms?: number;
}

/**
 * Speculative decoding on one runner: decides before each step whether to draft, from what and how many tokens. It
 * decides for all streams at once, since they share a step's cost. While it drafts, no step runs ahead.
 */
export class Speculator {
  readonly #tuners = new Map<string, DraftTuner>();
  readonly #notes = new WeakMap<Job, Notes>();
  /** Has the width of the hidden state, if the plan has an MTP head. */
  readonly #head: { readonly width: number } | undefined;
  /** Drafted, or being drafted, for the next step. */
  #next: Round | undefined;
  #isChecking = false;
  #wantsHidden = false;
  #lastDone = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly runner: Runner,
    private readonly sequences: Sequences,
    private readonly run: RunStep,
  ) {
    this.#head = runner.plan.outputs[MTP.hidden];
  }

  /** Makes any drafts for the next step, and says whether that can be built now. If not, a job or a step will wake it. */
  prepare(jobs: readonly Job[], stepsUnderWay: number): boolean {
    if (this.#isChecking) return false;
    if (!this.#next) {
      const round = this.#choose(jobs);
      // Repeats may end at any token, so the head keeps ready behind them.
      this.#wantsHidden = round !== undefined && this.#head !== undefined && round.source !== "drafter";
      if (!round) return true;
      if (stepsUnderWay > 0) return false;
      this.#next = round;
      this.#draft(round);
    }
    const { streams } = this.#next;
    const isNew = (job: Job): boolean => job.demand > 0 && !streams.some((stream) => stream.job === job);
    return !this.#isDrafting || jobs.some(isNew);
  }

  /** To be called as a step is submitted, and its result as soon as that has been delivered. */
  watch(batch: Batch): (result: StepResult) => void {
    const round = this.#isDrafting ? undefined : this.#next;
    if (round) [this.#next, this.#isChecking] = [undefined, true];
    const readsHidden = this.#wantsHidden && !batch.hasPrefill;
    if (readsHidden) batch.read.push(MTP.hidden);
    const submitted = performance.now();
    return ({ values }) => {
      // Steps queue up, and each starts when the one before it ends.
      const start = Math.max(submitted, this.#lastDone);
      this.#lastDone = performance.now();
      if (round) this.#isChecking = false;
      if (readsHidden) this.#keepHidden(batch, values[MTP.hidden]);
      if (!batch.hasPrefill) this.#learn(batch, round, this.#lastDone - start);
    };
  }

  get #isDrafting(): boolean {
    return this.#next?.streams.some(({ job }) => job.choosing) ?? false;
  }

  #notesOn(job: Job): Notes {
    const notes = this.#notes.get(job) ?? { repeats: new Repeats(job.tokens) };
    this.#notes.set(job, notes);
    return notes;
  }

  /** A step's cost depends on how many streams it has, and on how far they can run ahead of the host. */
  #tunerFor(streams: readonly Sequence[]): DraftTuner {
    const key = `${streams.length} ${Math.min(...streams.map(({ job }) => job.picker?.mostAhead ?? 1))}`;
    const tuner = this.#tuners.get(key) ?? new DraftTuner(this.runner.plan.backend);
    this.#tuners.set(key, tuner);
    return tuner;
  }

  /** The source other than its text that a job drafts with. */
  #modelOf({ speculation }: Job): Source | undefined {
    return speculation?.drafter ? "drafter" : speculation && this.#head && "head";
  }

  #choose(jobs: readonly Job[]): Round | undefined {
    if (!jobs.some((job) => job.speculation)) return undefined;
    const streams: Sequence[] = [];
    let hasPrompts = false;
    for (const job of jobs) {
      const sequence = this.sequences.running.get(job);
      if (job.demand <= 0 && !sequence?.awaited) continue;
      if (sequence && sequence.fed >= job.tokens.length - 1) streams.push(sequence);
      else hasPrompts = true;
    }
    const drafting = streams.map(({ job }) => job).filter((job) => job.speculation && job.mostDrafts > 0);
    if (drafting.length === 0) return undefined;
    const rows = Math.min(this.runner.plan.limits.outputs, this.runner.mostRows?.() ?? Number.POSITIVE_INFINITY);
    const most = Math.floor(Math.min(rows - streams.length, this.sequences.mostDrafts) / drafting.length);
    if (most < 1) return undefined;

    const insisting = drafting.filter((job) => job.speculation?.always);
    if (insisting.length > 0) return this.#insist(streams, insisting, Math.min(most, LONGEST_DRAFT));
    // A prompt's rows would hide what drafts cost.
    if (hasPrompts) return undefined;
    const tuner = this.#tunerFor(streams);
    const offers = (["text", "head", "drafter"] as const).flatMap(
      (source) => this.#offerOf(source, tuner, drafting, streams.length, most) ?? [],
    );
    const choice = tuner.choose(offers);
    return choice && { ...choice, streams, tuner };
  }

  #insist(streams: readonly Sequence[], jobs: readonly Job[], most: number): Round | undefined {
    const match = Math.max(...jobs.map((job) => this.#notesOn(job).repeats.length));
    const source = match >= LONGEST_DRAFT ? "text" : (this.#modelOf(jobs[0]) ?? "text");
    const length = Math.min(most, source === "text" ? match : UNTUNED_LENGTH);
    return length > 0 ? { source, length, isCatchingUp: false, streams } : undefined;
  }

  #offerOf(source: Source, tuner: DraftTuner, jobs: readonly Job[], streams: number, most: number): Offer | undefined {
    const served = jobs.filter((job) =>
      source === "text" ? this.#notesOn(job).repeats.length > 0 : this.#modelOf(job) === source,
    );
    if (served.length === 0) return undefined;
    const each = served.map((job) => (source === "text" ? this.#notesOn(job).repeats : tuner.accounts[source]).gains);
    const gains = each[0]
      .slice(0, 1 + most)
      .map((_, length) => 1 + each.reduce((sum, own) => sum + own[length] - 1, 0) / streams);
    const isBehind = (job: Job): boolean => job.tokens.length - (this.#notesOn(job).seen ?? -FEW_TOKENS) > FEW_TOKENS;
    if (source !== "drafter") return { source, gains, isCatchingUp: false };
    return { source, gains, isCatchingUp: served.some(isBehind), cost: served[0].speculation?.drafter?.cost };
  }

  #draft(round: Round): void {
    const { source, tuner } = round;
    const started = performance.now();
    const requests = round.streams.flatMap((sequence) => {
      const { job } = sequence;
      const isServed = (tuner || job.speculation?.always) && (source === "text" || this.#modelOf(job) === source);
      const length = Math.min(round.length, job.mostDrafts);
      if (!job.speculation || !isServed || length < 1) return [];
      return { ...job.speculation, sequence, job, length, notes: this.#notesOn(job) };
    });
    const timed = <T>(drafts: T): T => {
      round.ms = performance.now() - started;
      return drafts;
    };
    if (source === "head") {
      const ready = requests.flatMap(({ notes: { hidden }, ...request }) =>
        hidden?.next === request.sequence.fed ? { ...request, hidden: hidden.row } : [],
      );
      // The step that comes now will bring the hidden states.
      if (ready.length === 0) return;
      const drafts = draftWithHead(ready, this.sequences, this.run, this.runner.remote !== undefined).then(timed);
      for (const { job, sequence } of ready) job.propose(drafts.then((all) => all.get(sequence) ?? []));
      return;
    }
    for (const { job, length, notes, drafter } of requests) {
      if (source === "drafter") notes.seen = job.tokens.length;
      const ask = async (): Promise<readonly number[]> => timed((await drafter?.(job.tokens, length)) ?? []);
      job.propose(source === "text" ? timed(notes.repeats.draft(length)) : ask());
    }
  }

  #keepHidden({ spans, sequences }: Batch, rows: Float32Array): void {
    const width = this.#head?.width as number;
    let first = 0;
    for (const [index, { job, fed }] of sequences.entries()) {
      const { position, tokens } = spans[index];
      const kept = Math.min(tokens.length, fed - position);
      const row = rows.subarray((first + kept - 1) * width, (first + kept) * width);
      if (job.speculation && kept > 0) this.#notesOn(job).hidden = { next: position + kept, row };
      first += tokens.length;
    }
  }

  #learn({ spans, sequences }: Batch, round: Round | undefined, ms: number): void {
    const isPlain = spans.every(({ tokens }) => tokens.length === 1);
    if (!round && isPlain && sequences.some(({ job }) => job.speculation)) this.#tunerFor(sequences).addPlain(ms);
    if (!round?.tuner || round.ms === undefined || spans.length !== round.streams.length) return;
    let gained = 0;
    for (const [index, { fed, job }] of sequences.entries()) {
      const { position, tokens } = spans[index];
      gained += fed - position;
      // A request that has ended says nothing about the drafts past its end.
      const checked = Math.min(tokens.length - 1, fed - position - Number(job.ended));
      for (let draft = 1; draft <= checked; draft++)
        round.tuner.accounts[round.source].addGuess(position + draft < fed);
    }
    round.tuner.addDrafted(round, round.ms + ms, gained / spans.length);
  }
}
