import type { RecommendedSampling } from "./sampling.js";

/** A normalizer or pre-tokenizer, as `tokenizer.json` spells it. */
export type Stage = { readonly type: string } & Readonly<Record<string, unknown>>;

/** A token that is matched whole, before the rest of the text is split. */
export interface AddedToken {
  readonly id: number;
  readonly content: string;
  /** Whether it is a control token: one that marks a chat's structure, which a message must not be able to forge. */
  readonly special: boolean;
  readonly normalized?: boolean;
  readonly lstrip?: boolean;
  readonly rstrip?: boolean;
}

/** A BPE, WordPiece or Unigram tokenizer, the same from every container. */
export interface TokenizerSpec {
  /**
   * How tokens spell bytes: each as a printable character; as text with `▁` for a space and `<0xNN>` pieces; or as
   * text with `##` before a piece that continues a word.
   */
  readonly alphabet: "byte-level" | "sentencepiece" | "wordpiece";
  /** By id. */
  readonly tokens: readonly string[];
  readonly added: readonly AddedToken[];
  /**
   * Which neighbours join first: those earliest in a list of `"left right"`, or those that make the best score.
   * WordPiece has none to list: it takes the longest piece that fits. Unigram takes the likeliest cut of a whole word.
   */
  readonly order:
    | { readonly merges: readonly string[] }
    | { readonly scores: readonly number[] }
    | { readonly logProbabilities: readonly number[] };
  readonly normalizer: Stage | null;
  readonly preTokenizers: readonly Stage[];
  /** Whether a word that is a token is taken whole, whatever the merges would make of it. */
  readonly wholeWords: boolean;
  /** Whether encoding puts a space before the text, which decoding then drops. */
  readonly addsSpace: boolean;
  /** The token that starts every prompt, if the model wants one. */
  readonly bos?: number;
  /** The token that ends every text that is embedded, if the model wants one. */
  readonly closing?: number;
  /** The tokens between the two texts of a pair, and whether the second text has a token type of its own. */
  readonly pair?: { readonly between: readonly number[]; readonly isTyped: boolean };
  readonly unknown?: string;
}

/** What a checkpoint says about text. */
export interface TextSpec {
  readonly tokenizer?: TokenizerSpec;
  readonly chatTemplate?: string;
  /** The templates for other uses than plain chat, such as `tool_use`. */
  readonly namedTemplates: Readonly<Record<string, string>>;
  /** `bos_token` and the like, which chat templates read. */
  readonly namedTokens: Readonly<Record<string, string>>;
  readonly endTokens: readonly number[];
  /** Tokens that the model is never to write, such as the end of an image. */
  readonly suppressed?: readonly number[];
  readonly sampling: RecommendedSampling;
}
