import { hasTrait } from "@plumbline/ir";
import type { Plan, Stage } from "../plan/plan.js";
import type { Capabilities } from "./device.js";

/** Windows resets a GPU that spends two seconds on one submission, and a desktop stutters long before that. */
const LIMIT_MS = 500;
const AIM_MS = 400;

// Rates are multiply-adds a millisecond.
/** What is assumed until a step has been timed: an old laptop's GPU, or a processor's few cores. */
const FIRST_RATE = { hardware: 1e8, software: 2e6 };
/** A step that seems slower than this was waiting for something else, such as a compiler. */
const SLOWEST_RATE = 2e5;

/** The prefill kernels take as long over fewer rows. */
const TILE_ROWS = 32;

function workPerRow({ groups }: Stage): number {
  let work = 0;
  for (const node of groups.flatMap(({ nodes }) => nodes)) {
    if (!hasTrait(node, "matmul")) continue;
    work += node.weight.rows * node.weight.columns * (hasTrait(node, "routed") ? node.used / node.experts : 1);
  }
  return work;
}

/** A step that has been submitted. */
export interface Paced {
  /** How many submissions to cut it into. */
  readonly pieces: number;
  /** To be called as soon as its result has come. */
  done(): void;
}

/**
 * Keeps submissions short by timing the steps. A slow device gets fewer of a prompt's rows at once. A step that may still
 * be long, such as the first, goes in several submissions: that changes no result, and costs a fast device next to nothing.
 */
export class Pace {
  readonly #workPerRow: ReadonlyMap<Stage, number>;
  /** For each token row, in the heaviest of the plan's segments. */
  readonly #mostWork: number;
  #rate: number;
  #mostRows = Number.POSITIVE_INFINITY;
  #lastDone = Number.NEGATIVE_INFINITY;
  #wasSlow = false;

  constructor(
    { stages }: Plan,
    { compact }: Capabilities,
    private readonly now: () => number = () => performance.now(),
  ) {
    this.#workPerRow = new Map(stages.map((stage) => [stage, workPerRow(stage)]));
    this.#rate = FIRST_RATE[compact ? "software" : "hardware"];
    this.#mostWork = Math.max(0, ...stages.filter(({ rows }) => rows === "tokens").map(workPerRow));
    if (compact) this.#mostRows = rowsWithin(this.#mostWork / this.#rate);
  }

  /** How many token rows a step should have at most. */
  get mostRows(): number {
    return this.#mostRows;
  }

  begin(stages: readonly Stage[], rows: Readonly<Record<Stage["rows"], number>>): Paced {
    const paidRows = (stage: Stage): number => Math.max(rows[stage.rows], Math.min(stage.minRows, TILE_ROWS));
    const work = stages.reduce((sum, stage) => sum + paidRows(stage) * (this.#workPerRow.get(stage) as number), 0);
    const tokens = Math.max(rows.tokens, ...stages.filter((stage) => stage.rows === "tokens").map(paidRows));
    const submitted = this.now();
    return {
      pieces: Math.max(1, Math.ceil(work / this.#rate / LIMIT_MS)),
      done: () => {
        // Steps queue up, and each starts when the one before it ends.
        const start = Math.max(submitted, this.#lastDone);
        this.#lastDone = this.now();
        const ms = Math.min(this.#lastDone - start, work / SLOWEST_RATE);
        if (ms > 0) this.#record(work, tokens, ms);
      },
    };
  }

  #record(work: number, rows: number, ms: number): void {
    const isSlow = ms > LIMIT_MS;
    // One slow step among quick ones of a few rows is more likely a stalled host than a slow device.
    const isBelieved = !isSlow || this.#wasSlow || rows > TILE_ROWS || rows >= this.#mostRows;
    this.#wasSlow = isSlow;
    if (!isBelieved) return;
    this.#rate = work / ms;
    // The limit is for every segment, so a light one is judged by the heaviest.
    const msPerRow = Math.max(ms / rows, this.#mostWork / this.#rate);
    // A small step's fixed costs make its rows seem dear, so a quick step never lowers the limit.
    this.#mostRows = Math.max(rowsWithin(msPerRow), isSlow ? 0 : this.#mostRows);
  }
}

/** In whole tiles. A device that has no time for one gets it in several submissions. */
function rowsWithin(msPerRow: number): number {
  return TILE_ROWS * Math.max(1, Math.floor(AIM_MS / msPerRow / TILE_ROWS));
}
