import type { ChosenLogprob, TokenLogprob } from "./result.js";

const utf8 = new TextDecoder("utf-8", { ignoreBOM: true });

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

/** The model's own probabilities: before any bias, penalty, grammar or temperature. */
export class Logprobs {
  /** One for each token chosen so far. */
  readonly chosen: ChosenLogprob[] = [];
  readonly #alternatives: number;
  readonly #bytesOf: (token: number) => Uint8Array;
  #logits: Float32Array | undefined;

  constructor(alternatives: number, bytesOf: (token: number) => Uint8Array) {
    this.#alternatives = alternatives;
    this.#bytesOf = bytesOf;
  }

  /** Keeps a copy of the logits that the next token will be chosen from. */
  observe(logits: Float32Array): void {
    this.#logits ??= new Float32Array(logits.length);
    this.#logits.set(logits);
  }

  choose(token: number): void {
    const logits = this.#logits as Float32Array;
    const top = likeliest(logits, Math.max(1, this.#alternatives));
    const normalizer = logSumExp(logits, logits[top[0]]);
    const describe = (each: number): TokenLogprob => {
      const bytes = this.#bytesOf(each);
      return { token: each, text: utf8.decode(bytes), bytes: [...bytes], logprob: logits[each] - normalizer };
    };
    this.chosen.push({ ...describe(token), topLogprobs: top.slice(0, this.#alternatives).map(describe) });
  }
}
