import type { Weight } from "@plumbline/ir";
import type { Plan } from "../plan/plan.js";
import type { Target } from "../plan/target.js";
import type { Penalties } from "./penalties.js";
import type { BriefSurvey, Survey, SurveyRequest } from "./survey.js";

/** Positions in a page of the key-value cache. */
export const PAGE_TOKENS = 32;

export function pagesFor(positions: number): number {
  return Math.ceil(positions / PAGE_TOKENS);
}

/** In place of a span's only token: the one that an earlier step last sampled for the same `sequence`. */
export const LAST_SAMPLED = -1;

/**
 * Gives the stored bytes of some rows of a weight. It can be asked again, so nobody keeps a copy. It may put them at
 * the start of `spare`, which has room for them, in place of new memory.
 */
export type WeightReader = (
  weight: Weight,
  firstRow: number,
  rowCount: number,
  spare?: ArrayBuffer,
) => Promise<Uint8Array>;

/**
 * Top-k, then top-p over what is left, then min-p, all on the logits divided by the temperature; tokens that tie
 * with the last one kept are kept too. The token is the kept one with the highest logit / temperature +
 * the noise of `gumbel.ts`. A temperature of 0 takes the lowest index of the maximum.
 */
export interface Sampling {
  readonly temperature: number;
  /** 0 keeps all. */
  readonly topK: number;
  readonly topP: number;
  readonly minP: number;
  /** An unsigned 32-bit integer. */
  readonly seed: number;
}

export const GREEDY: Sampling = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0 };

/** Rows that the host supplies: an image's embeddings, or a network's input. */
export interface Embeddings {
  /** The `embed` or `receive` node whose result they are. Any other `embed` still looks up the tokens at these positions. */
  readonly node: string;
  /** Of the first row. */
  readonly position: number;
  /** Side by side, and within the span. The node's `scale` does not apply to them. */
  readonly rows: Float32Array;
}

/** Consecutive rows of one sequence. */
export interface Span {
  /** Which live sequence this is, below `Limits.sequences`. A step has at most one span of each. */
  readonly sequence: number;
  readonly tokens: readonly number[];
  /** The position of the first token. */
  readonly position: number;
  /** The block table: position p lives in page `pages[⌊p / PAGE_TOKENS⌋]`, below `Limits.pages`. */
  readonly pages: readonly number[];
  /**
   * A block table for each pool of `Limits.windows`, by its `keep`. Pages that end more than `keep` positions before
   * this span are neither read nor written, so their entries may be any page of the pool.
   */
  readonly windowPages?: Readonly<Record<number, readonly number[]>>;
  readonly embeddings?: readonly Embeddings[];
  /** For each row, where rope takes it to be: one number, or one for each of `Rope.axes`. By default its position. */
  readonly ropePositions?: readonly (readonly number[])[];
  /** The same for the last rows before the span, as far back as any `Rope.offset` reaches. */
  readonly earlierRopePositions?: readonly (readonly number[])[];
  /** The row that an `embed` by "adapter" reads: by default 0. */
  readonly adapter?: number;
  /**
   * The position at which the second part of the input starts: a document after its query, or a text after its prompt.
   * An `embed` by "part" and `pool` read it. By default 0.
   */
  readonly secondPart?: number;
  /** Whether its step is to take the kernels for more than `Runner.fewRows` rows, however few it has. */
  readonly prefill?: boolean;
  /** Whether each row also sees the span's later ones, in the attention that has `imageRows`. */
  readonly bidirectional?: boolean;
  /** How many of the last rows are output rows. */
  readonly outputs: number;
  readonly sampling: Sampling;
  readonly penalties?: Penalties;
  /** Added to the logits of its output rows, after any penalties: up to `MOST_BIASES` tokens, each named once. */
  readonly biases?: readonly (readonly [token: number, bias: number])[];
  /** The tokens that its last row may draw, before top-k, top-p and min-p: token t is bit t % 32 of word ⌊t / 32⌋. */
  readonly allowed?: Uint32Array;
  /** Only a runner that has `remote` answers it. */
  readonly survey?: SurveyRequest;
  /**
   * Another sequence, which gets a copy of this one's recurrent state as it is before these rows, and so can go on
   * from `position`. No other span of the step may use it.
   */
  readonly snapshot?: number;
  /** Likewise for each of the first rows but never the last, with the state after that row. They undo wrong drafts. */
  readonly rowSnapshots?: readonly number[];
}

/** A ragged batch, within the plan's limits. Its rows are those of the spans, in order. */
export interface Step {
  readonly spans: readonly Span[];
  /** Which f32 values of `Plan.outputs` to read back. */
  readonly read: readonly string[];
  /** The rows of each `receive` node that the spans do not supply, side by side. */
  readonly given?: Readonly<Record<string, Float32Array>>;
  /** Which of the plan's segments to run, if it has any. A step's segments come in order, with one `spans` array. */
  readonly segment?: number;
  /** A slot, below the runner's depth, in which a `Remote` keeps a copy of "logits". */
  readonly keep?: number;
}

export interface StepResult {
  /** The token sampled for each output row; empty if the graph has no `sample`. */
  readonly tokens: Int32Array;
  readonly values: Readonly<Record<string, Float32Array>>;
  /** For each output row, the survey that its span asked for. */
  readonly surveys?: readonly (Survey | BriefSurvey | undefined)[];
}

/**
 * What a runner offers if its logits are far from the host, so that a step seldom has to wait for them. Such a runner
 * also leaves the buffer of a `receive` node as it is, in a step that does not supply its rows.
 */
export interface Remote {
  /**
   * Starts a step as far as its output rows. The function that it returns runs the rest, and takes the same spans, with
   * any `allowed` and `survey` that they have gained. No step may be started in between.
   */
  begin(step: Step): (spans: readonly Span[]) => Promise<StepResult>;
  /** An output row of "logits": as a step kept it in a slot, or else as the last step that was started in full left it. */
  fetch(row: number, slot?: number): Promise<Float32Array>;
}

/** A plan with its weights resident and a cache of its own. */
export interface Runner {
  /** The plan that runs: the one given to `load`. */
  readonly plan: Plan;
  /** How many steps are worth having under way at once. */
  readonly depth: number;
  /** A step of more token rows takes other kernels, which round differently. Absent where all give the same bits. */
  readonly fewRows?: number;
  /** How many token rows a step should have at most, if the device has proved too slow for the plan's limit. */
  mostRows?(): number;
  /**
   * Steps run, and settle, in the order of the calls. One that meets a non-finite value rejects. The step is read
   * before the call returns, so the caller may then change its arrays.
   */
  step(step: Step): Promise<StepResult>;
  readonly remote?: Remote;
  /** Runs a step with no other under way, and gives the milliseconds of each of its groups, in order. */
  time?(step: Step): Promise<number[]>;
  /** Rejects the steps under way. It never waits for a hung device. */
  dispose(): Promise<void>;
}

export interface LoadOptions {
  readonly signal?: AbortSignal;
  /** Counts stored bytes of weights. */
  onProgress?(loaded: number, total: number): void;
}

export interface BackendLoadOptions extends LoadOptions {
  /** Called as each kernel is ready, which tells a slow compiler from a hung one. */
  onCompiled?(): void;
}

export interface Backend extends Target {
  readonly name: "gpu" | "cpu" | "reference";
  /** The most token rows and output rows that suit one step. */
  readonly stepRows: { readonly tokens: number; readonly outputs: number };
  /** Frees what it allocated if it fails. */
  load(plan: Plan, read: WeightReader, options?: BackendLoadOptions): Promise<Runner>;
}
