// What the sampler's launches share: a row's settings, logits and scratch, and the noise.
import { type BufferRef, type Expr, type ProgramBuilder, wgsl } from "@plumbline/ir";
import type { Var } from "@plumbline/ir/internal";
import { MOST_LISTED } from "../../backend/survey.js";
import { ceilDiv, times } from "../../base/counting.js";
import { MIX } from "../../base/gumbel.js";
import { SURVEY } from "../layouts/results.js";
import type { Io } from "../site.js";
import { type Floats, inputRun } from "./activations.js";
import { type F32, LOWEST, type U32, wordAt } from "./arithmetic.js";
import { type OutputRow, outputRow, penaltiesOf, type Steering, steeringOf } from "./batch.js";
import { reduce } from "./loops.js";

const { bitcast, exp, f32, log, max, min, select, u32, vec2u } = wgsl;

export const THREADS = 256;
/** Logits that one workgroup scans. */
export const CHUNK = 4 * THREADS;
/** Words that the scan leaves for each chunk: the best draw's key and token; then the largest logit and its mass, or the free draw. */
const SUMMARY = 4;
/** Words that a survey's scan leaves in their place. */
export const SURVEY_WORDS = 8 * THREADS;
/** A tokenizer numbers its common tokens side by side. Dealt this many at a time, they land in different hands. */
export const DEALT = 8;

/** A survey deals the vocabulary out to a hand for each thread, and this is the most that one gets. */
export function handSizeOf(width: number): number {
  return DEALT * ceilDiv(width, DEALT * THREADS);
}

/** A draw's ordered key and its token. */
export type Draw = Expr<"vec2u">;

/** Bits that order as the floats do. Both zeros get the same. */
export function orderedKey(k: ProgramBuilder, value: F32): U32 {
  const bits = k.let("bits", bitcast("u32", value));
  return select(bits.or(0x80000000), bits.not(), bits.gt(0x80000000));
}

export function better(a: Draw, b: Draw): Draw {
  return select(a, b, b.x.gt(a.x).or(b.x.eq(a.x).and(b.y.lt(a.y))));
}

function mixed(k: ProgramBuilder, value: U32): U32 {
  const stir = (x: U32, shift: number): U32 => x.xor(x.shr(shift));
  const once = k.let("mixed", stir(k.let("word", value), 16).mul(MIX[0]));
  return stir(k.let("mixed", stir(once, 15).mul(MIX[1])), 16);
}

/** The noise of `gumbel.ts`. */
function gumbel(k: ProgramBuilder, drawKey: U32, token: U32): F32 {
  const uniform = k.let(
    "uniform",
    f32(mixed(k, mixed(k, token).xor(drawKey)).shr(9))
      .add(0.5)
      .mul(2 ** -23),
  );
  // Near 1, where the winners are, WGSL bounds only the logarithm's absolute error; so take its series there.
  const gap = k.let("gap", f32(1).sub(uniform));
  const series = [6, 5, 4, 3, 2, 1].reduce((sum, n) => sum.add(1 / n).mul(gap), f32(0));
  return log(select(log(uniform).neg(), series, gap.lt(1 / 16))).neg();
}

/** Enters a token in the draw. Logit plus temperature times noise ranks as the definition does, with no division. */
export function enter(
  k: ProgramBuilder,
  best: Var<"vec2u">,
  { temperature, drawKey }: OutputRow,
  token: U32,
  logit: F32,
): void {
  const score = k.var("score", logit);
  k.if(temperature.gt(0), () => score.addAssign(gumbel(k, drawKey, token).mul(temperature)));
  best.set(better(best, k.let("draw", vec2u(orderedKey(k, score), token))));
}

export function noDraw(k: ProgramBuilder): Var<"vec2u"> {
  return k.var("best", vec2u(0, 0));
}

/** One output row's logits and scratch: the chunks' summaries, room for a list of tokens, and any adjusted logits. */
export class Sampler {
  readonly k: ProgramBuilder;
  readonly settings: OutputRow;
  readonly logits: Floats;
  readonly chunks: number;
  readonly scratch: BufferRef<"u32">;
  readonly #start: U32;
  readonly #summaries: number;
  readonly #listWords: number;
  readonly #steering: Steering | undefined;
  /** Undefined where the op takes no penalties or biases, or the program has no use for their result. */
  readonly #isAdjusted: Expr<"bool"> | undefined;

  constructor(
    private readonly io: Io,
    access: "read" | "read_write",
    seesAdjusted = true,
  ) {
    const { k, site } = io;
    const [name] = site.group.inputs;
    const { width } = site.stage.slots[name];
    this.k = k;
    this.settings = outputRow(io, k.workgroupId.y);
    this.logits = inputRun(io, name, k.workgroupId.y, width);
    this.chunks = ceilDiv(width, CHUNK);
    const isSteered = site.group.nodes[0].op === "sample";
    this.#summaries = Math.max(SUMMARY * this.chunks, isSteered ? SURVEY_WORDS : 0);
    // Each of a survey's two lists may have a pair of words for every token of its hands.
    this.#listWords = Math.max(width, isSteered ? 4 * MOST_LISTED * handSizeOf(width) : 0);
    const words = this.#summaries + this.#listWords + (isSteered ? width : 0);
    this.scratch = io.scratch("u32", access, 4 * words * site.stage.maxRows);
    this.#start = k.let("scratchStart", k.workgroupId.y.mul(words));
    this.#steering = isSteered ? steeringOf(io, k.workgroupId.y) : undefined;
    this.#isAdjusted =
      isSteered && seesAdjusted
        ? k.let("isAdjusted", penaltiesOf(io, k.workgroupId.y).count.add(this.steering.biases).gt(0))
        : undefined;
  }

  get steering(): Steering {
    return this.#steering as Steering;
  }

  summary(chunk: U32, word: number): U32 {
    return this.#start.add(chunk.mul(SUMMARY).add(word));
  }

  listed(index: U32): U32 {
    return this.#start.add(index.add(this.#summaries));
  }

  adjusted(token: U32): U32 {
    return this.listed(token.add(this.#listWords));
  }

  logitAt(token: U32): F32 {
    const raw = this.logits.at(token);
    if (!this.#isAdjusted) return raw;
    // Without penalties or biases all threads load one word, which costs next to nothing.
    const word = this.scratch.at(this.adjusted(select(u32(0), token, this.#isAdjusted)));
    return select(raw, bitcast("f32", word), this.#isAdjusted);
  }

  /** The logit, or `LOWEST` if a mask leaves the token out: by default the row's own. */
  masked(token: U32, logit: F32, firstMaskWord = this.steering.firstMaskWord): F32 {
    const { k, io } = this;
    const isMasked = firstMaskWord.gt(0).and(token.lt(this.logits.length));
    const at = k.let("maskWord", select(u32(0), firstMaskWord.add(token.div(32)), isMasked));
    const isBanned = isMasked.and(wordAt(io.step, at).shr(token.mod(32)).and(1).eq(0));
    return k.let("logit", select(logit, f32(LOWEST), isBanned));
  }

  /** exp((logit − peak) / temperature), which stays finite at a temperature of 0. */
  odds(logit: F32, peak: F32): F32 {
    return exp(max(logit.sub(peak), LOWEST * 1e-25).div(max(this.settings.temperature, 1e-30)));
  }

  eachOf(name: string, count: U32 | number, body: (index: U32) => void): void {
    this.k.for(name, { from: this.k.localIndex, below: count, step: THREADS }, body);
  }

  /** This thread's tokens of a chunk, with their logits; `LOWEST` past the vocabulary. */
  ownOf(chunk: U32): { token: U32; logit: F32 }[] {
    const { k, logits } = this;
    return times(CHUNK / THREADS, (i) => {
      const token = k.let("token", chunk.mul(CHUNK).add(k.localIndex.add(i * THREADS)));
      const logit = select(f32(LOWEST), this.logitAt(min(token, logits.length - 1)), token.lt(logits.length));
      return { token, logit: k.let("logit", logit) };
    });
  }

  /** Writes a word of the row's survey. */
  report(word: U32, value: U32): void {
    const { k, io } = this;
    io.results.atomicStore(k.workgroupId.y.mul(SURVEY.words).add(io.site.results.surveys).add(word), value);
  }

  /** Publishes the best of the threads' draws, for the host and for the sequence's next step. */
  publish(best: Draw): void {
    const { k, io } = this;
    const token = reduce(io, "winner", THREADS, best, better).y;
    k.if(k.localIndex.eq(0), () => {
      io.results.atomicStore(k.workgroupId.y.add(io.site.results.tokens), token);
      io.results.atomicStore(this.settings.sequence.add(io.site.results.lastSampled), token);
    });
  }
}
