import type { Ranking } from "@plumbline/executor/internal";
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

/** A token's log-probability, beside those of the likeliest few. */
export function logprobOf(
  token: number,
  { logit, logSum, tokens, logits }: Ranking,
  alternatives: number,
  tokenizer: Tokenizer | undefined,
): ChosenLogprob {
  const describe = (each: number, own: number): TokenLogprob => {
    const { text, bytes } = spell(tokenizer, each);
    return { token: each, text, bytes, logprob: own - logSum };
  };
  const topLogprobs = tokens.slice(0, alternatives).map((each, rank) => describe(each, logits[rank]));
  return Object.assign(describe(token, logit), { topLogprobs });
}

/** The model's own probabilities: before any bias, penalty, grammar or temperature. */
export class Logprobs {
  /** One for each token chosen so far. */
  readonly chosen: ChosenLogprob[] = [];

  constructor(
    readonly count: number,
    private readonly tokenizer: Tokenizer | undefined,
  ) {}

  onToken(token: number, ranking: Ranking): void {
    this.chosen.push(logprobOf(token, ranking, this.count, this.tokenizer));
  }
}
