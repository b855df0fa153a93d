import type { TokenizerSpec } from "./spec.js";

/** Starts a piece that continues a word. */
export const CONTINUES = "##";
/** A longer word is unknown. */
export const MAX_WORD_CHARACTERS = 100;

/** What every WordPiece tokenizer has in common. */
export const WORDPIECE = {
  alphabet: "wordpiece",
  order: { merges: [] },
  wholeWords: true,
  addsSpace: true,
} satisfies Partial<TokenizerSpec>;
