import type { Tokenizer } from "../text/tokenizer.js";
import type { ChosenLogprob, TokenLogprob } from "./result.js";

const utf8 = new TextDecoder("utf-8", { ignoreBOM: true });

type Spelling = Pick<TokenLogprob, "text" | "bytes">;

/** Long answers name the same tokens over and over, and sharing their spellings saves most of the memory. */
const spellings = new WeakMap<Tokenizer, Map<number, Spelling>>();

function spell(tokenizer: Tokenizer | undefined, token: number): Spelling {
  if (!tokenizer) return { text: "", bytes: [] };
  const known = spellings.get(tokenizer) ?? new Map<number, Spelling>();
  if (!known.has(token)) {
    const bytes = tokenizer.bytesOf(token);
    spellings.set(tokenizer, known.set(token, { text: utf8.decode(bytes), bytes: Object.freeze([...bytes]) }));
  }
  return known.get(token) as Spelling;
}

function insertionPlace(best: readonly number[], logits: Float32Array, token: number): number {
  return best.findLastIndex((other) => logits[other] >= logits[token]) + 1;
}

/** The `count` highest, highest first. */
function likeliest(logits: Float32Array, count: number): number[] {
  const best: number[] = [];
  let floor = Number.NEGATIVE_INFINITY;
  for (let token = 0; token < logits.length; token++) {
    if (logits[token] <= floor) continue;
    // A closure here would cost an allocation for every token.
    best.splice(insertionPlace(best, logits, token), 0, token);
    if (best.length > count) best.pop();
    if (best.length === count) floor = logits[best[count - 1]];
  }
  return best;
}

/** Logits further below the highest add under 10⁻⁹ to the total, even a million of them. */
const MAX_DEPTH = 36;
const BINS_PER_UNIT = 128;
const BIN_MASS = Float64Array.from({ length: MAX_DEPTH * BINS_PER_UNIT }, (_, bin) => Math.exp(-bin / BINS_PER_UNIT));

/** A table and a short series give each term to 9 digits. `Math.exp` would take longer than a GPU's whole step. */
function logSumExp(logits: Float32Array, highest: number): number {
  const [masses, perUnit, width] = [BIN_MASS, BINS_PER_UNIT, 1 / BINS_PER_UNIT];
  const bins = masses.length;
  let sum = 0;
  for (let token = 0; token < logits.length; token++) {
    const depth = (highest - logits[token]) * perUnit;
    if (!(depth < bins)) continue;
    const bin = depth | 0;
    const rest = (depth - bin) * width;
    sum += masses[bin] * (1 - rest * (1 - rest * (1 / 2 - rest * (1 / 6))));
  }
  return highest + Math.log(sum);
}

/** How likely these logits make a token, beside the likeliest few. */
export function logprobOf(
  logits: Float32Array,
  token: number,
  alternatives: number,
  tokenizer: Tokenizer | undefined,
): ChosenLogprob {
  const top = likeliest(logits, Math.max(1, alternatives));
  const normalizer = logSumExp(logits, logits[top[0]]);
  const describe = (each: number): TokenLogprob => {
    const { text, bytes } = spell(tokenizer, each);
    return { token: each, text, bytes, logprob: logits[each] - normalizer };
  };
  return { ...describe(token), topLogprobs: top.slice(0, alternatives).map(describe) };
}

/** The model's own probabilities: before any bias, penalty, grammar or temperature. */
export class Logprobs {
  /** One for each token chosen so far. */
  readonly chosen: ChosenLogprob[] = [];
  #logits: Float32Array | undefined;

  constructor(
    private readonly alternatives: number,
    private readonly tokenizer: Tokenizer | undefined,
  ) {}

  /** Keeps a copy of the logits that the next token will be chosen from. */
  observe(logits: Float32Array): void {
    this.#logits ??= new Float32Array(logits.length);
    this.#logits.set(logits);
  }

  choose(token: number, logits = this.#logits as Float32Array): void {
    this.chosen.push(logprobOf(logits, token, this.alternatives, this.tokenizer));
  }
}
