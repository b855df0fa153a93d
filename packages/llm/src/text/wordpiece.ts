import type { Stage, TokenizerSpec } from "./spec.js";

/** Starts a piece that continues a word. */
export const CONTINUES = "##";
/** A longer word is unknown. */
export const MAX_WORD_CHARACTERS = 100;

const ASTRAL_HAN = "[\u{20000}-\u{2A6DF}\u{2A700}-\u{2B81F}\u{2B920}-\u{2CEAF}\u{2F800}-\u{2FA1F}]";

/** What every WordPiece tokenizer has in common. */
export const WORDPIECE = {
  alphabet: "wordpiece",
  order: { merges: [] },
  wholeWords: true,
  addsSpace: true,
} satisfies Partial<TokenizerSpec>;

/**
 * Makes the JavaScript library run BERT's normalizer as the Rust one does. It would not set apart the ideographs
 * past U+FFFF, and would give a word's last sigma its final form.
 */
export function portableNormalizer(stage: Stage | null): Stage | null {
  if (stage?.type !== "BertNormalizer") return stage;
  const normalizers = [
    ...(stage.handle_chinese_chars ? [{ type: "Replace", pattern: { Regex: ASTRAL_HAN }, content: " $& " }] : []),
    ...(stage.lowercase ? [{ type: "Replace", pattern: { String: "Σ" }, content: "σ" }] : []),
    stage,
  ];
  return { type: "Sequence", normalizers };
}
