// Decides whether drafts pay, and how long they should be. Costs and credit are counted in plain steps.
import { Chance, expectedTokens, LONGEST_DRAFT } from "./drafts.js";

/** Steps that run ahead end in bursts, so plain ones are timed this many together. */
const TIMED_STEPS = 8;
/** Plain steps are timed again after this many with drafts: soon while the code warms up, and then seldom. */
const RETIME_AFTER = { first: 8, most: 128 };
/** Costs are medians of this many steps, so that a stalled host does not sway them. */
const SAMPLES = 5;
/** What checking a drafted token is taken to add to a step, until one has been timed. A CPU has little time to spare. */
const FIRST_COST = { cpu: 0.45, other: 0.1 };
const FIRST_CHANCE = 0.75;
/** A gain that is smaller may be noise. */
const LEAST_GAIN = 1.03;
/** The share of plain decoding's time that may go to finding out that drafts do not pay. */
const TRIAL_SHARE = 0.005;
const CREDIT = { least: -8, most: 64, mostAdvanced: 512 };
/** After this many steps without it, a source that has credit left is tried afresh. */
const FORGET_AFTER = 128;

/** What is known of one source of drafts. */
export class Account {
  #chance = new Chance(FIRST_CHANCE);
  /** By the length of the draft. */
  readonly #costs = new Map<number, number[]>();
  #credit = 0;
  /** What it spent on last catching up. That is gone whether or not it goes on, so it stops only another such start. */
  #advanced = 0;
  #idle = 0;
  #lastLength = 0;
  /** The longest draft to try. It starts short, so that a failure costs little, and grows with each right guess. */
  #longest = 2;
  /** Whether its last guess was right, and one of the first few. */
  #isPromising = false;
  /** What a drafted token is taken to add to a step, until one has been timed. */
  firstCost = 0;

  /** As `expectedTokens` gives them, for a source that cannot tell beforehand which drafts are good. */
  get gains(): number[] {
    return expectedTokens(() => this.#chance.value).slice(0, 1 + this.#longest);
  }

  addGuess(isRight: boolean): void {
    this.#chance.add(isRight);
    this.#longest += Number(isRight);
    this.#isPromising = isRight && this.#longest <= 2 * LONGEST_DRAFT;
  }

  /** A trial's first steps are dear and its drafts short, so it goes on at a loss while it is right. */
  canAfford(isCatchingUp: boolean): boolean {
    if (this.#isPromising && !isCatchingUp) return true;
    return this.#credit >= CREDIT.least - (isCatchingUp ? 0 : this.#advanced);
  }

  /** A length that has not been timed is taken to be cheap, so that it gets tried. */
  costOf(length: number): number {
    const timed = [...this.#costs.keys()].sort((a, b) => a - b);
    const nearest = timed.find((each) => each >= length) ?? timed.at(-1);
    if (nearest === undefined) return 1 + this.firstCost * length;
    const samples = (this.#costs.get(nearest) as number[]).toSorted((a, b) => a - b);
    const extra = Math.max(0, samples[(samples.length - 1) >> 1] - 1);
    return 1 + (extra / nearest) * Math.min(length, (length + nearest) / 2);
  }

  addStep(length: number, cost: number, gained: number, isCatchingUp: boolean): void {
    // One step may be slow for any reason, such as a buffer that had to grow.
    const loss = Math.min(cost - gained, isCatchingUp ? CREDIT.mostAdvanced : length + 1);
    this.#credit = Math.min(CREDIT.most, this.#credit - loss);
    this.#idle = 0;
    this.#lastLength = length;
    if (isCatchingUp) this.#advanced = Math.max(0, loss);
    // For the same reason, the first sample can only lower the estimate.
    else this.#costs.set(length, [...(this.#costs.get(length) ?? [this.costOf(length)]), cost].slice(-SAMPLES));
  }

  addIdleStep(): void {
    this.#credit += TRIAL_SHARE;
    if (++this.#idle < FORGET_AFTER || !this.canAfford(true)) return;
    // One wrong guess is enough to end this trial.
    this.#chance = new Chance(FIRST_CHANCE, 1);
    this.#costs.clear();
    [this.#credit, this.#advanced, this.#idle, this.#longest] = [Math.min(this.#credit, 0), 0, 0, 1];
  }

  /** Lets lengths that once seemed dear be tried again. */
  forgetOtherLengths(): void {
    for (const length of this.#costs.keys()) if (length !== this.#lastLength) this.#costs.delete(length);
  }
}

export type Source = "text" | "head" | "drafter";

/** What a source could do for the next step. */
export interface Offer {
  readonly source: Source;
  /** For each length of draft that fits, the tokens that a stream should get, on average. */
  readonly gains: readonly number[];
  /** Whether it must first read many tokens, which is no part of what a draft costs. */
  readonly isCatchingUp: boolean;
  /** As a `Drafter` gives it. */
  readonly cost?: number;
}

export interface Choice extends Pick<Offer, "source" | "isCatchingUp"> {
  readonly length: number;
}

/** For the steps of one runner that have one number of streams. */
export class DraftTuner {
  readonly accounts: Readonly<Record<Source, Account>> = {
    text: new Account(),
    head: new Account(),
    drafter: new Account(),
  };
  /** A plain step's time, at the last two timings. */
  #plainMs: number[] = [];
  #timing = { steps: 0, ms: 0 };
  #wasPlain = false;
  #retimeAfter = RETIME_AFTER.first;
  /** Since the last timing; infinite if another is due. */
  #draftedSteps = Number.POSITIVE_INFINITY;

  readonly #checkCost: number;

  constructor(backend: string) {
    this.#checkCost = FIRST_COST[backend === "cpu" ? "cpu" : "other"];
  }

  /** The offer and the length with the most tokens for their cost, if that beats a plain step. */
  choose(offers: readonly Offer[]): Choice | undefined {
    if (this.#draftedSteps === Number.POSITIVE_INFINITY) return undefined;
    let best: { rate: number; choice?: Choice } = { rate: LEAST_GAIN };
    for (const { source, gains, isCatchingUp, cost = 0 } of offers) {
      const account = this.accounts[source];
      account.firstCost = this.#checkCost + cost;
      if (!account.canAfford(isCatchingUp)) continue;
      for (let length = 1; length < gains.length; length++) {
        const rate = gains[length] / account.costOf(length);
        if (rate > best.rate) best = { rate, choice: { source, length, isCatchingUp } };
      }
    }
    return best.choice;
  }

  addPlain(ms: number): void {
    for (const account of Object.values(this.accounts)) account.addIdleStep();
    // The first has had no other to run ahead of it.
    if (this.#wasPlain) this.#timing = { steps: this.#timing.steps + 1, ms: this.#timing.ms + ms };
    this.#wasPlain = true;
    if (this.#timing.steps < TIMED_STEPS) return;
    this.#plainMs = [...this.#plainMs.slice(-1), this.#timing.ms / TIMED_STEPS];
    this.#timing = { steps: 0, ms: 0 };
    this.#draftedSteps = 0;
  }

  /** `gained` is the tokens that a stream got, on average. */
  addDrafted({ source, length, isCatchingUp }: Choice, ms: number, gained: number): void {
    // A coarse clock can say that no time has passed.
    const cost = ms / Math.max(Math.min(...this.#plainMs), Number.EPSILON);
    for (const [name, account] of Object.entries(this.accounts)) {
      if (name === source) account.addStep(length, cost, gained, isCatchingUp);
      else account.addIdleStep();
    }
    this.#wasPlain = false;
    if (++this.#draftedSteps < this.#retimeAfter) return;
    this.#draftedSteps = Number.POSITIVE_INFINITY;
    this.#retimeAfter = Math.min(4 * this.#retimeAfter, RETIME_AFTER.most);
    this.accounts[source].forgetOtherLengths();
  }
}
