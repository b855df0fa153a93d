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

/** The `count` highest, highest first. */
function likeliest(logits: Float32Array, count: number): number[] {
  const best: number[] = [];
  let floor = Number.NEGATIVE_INFINITY;
  for (let token = 0; token < logits.length; token++) {
    if (logits[token] <= floor) continue;
    best.splice(best.findLastIndex((other) => logits[other] >= logits[token]) + 1, 0, token);
    if (best.length > count) best.pop();
    if (best.length === count) floor = logits[best[count - 1]];
  }
  return best;
}

function logSumExp(logits: Float32Array, highest: number): number {
  let sum = 0;
  for (let token = 0; token < logits.length; token++) sum += Math.exp(logits[token] - highest);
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

  choose(token: number): void {
    this.chosen.push(logprobOf(this.#logits as Float32Array, token, this.alternatives, this.tokenizer));
  }
}
