import { SequenceNormalizer } from "@huggingface/tokenizers";
import { LlmError } from "../base/errors.js";
import type { Work } from "../base/slices.js";
import { CharacterMap } from "./character-map.js";
import { partsOf } from "./patterns.js";
import type { Stage } from "./spec.js";
import { checkRun } from "./words.js";

/** Putting a run of combining marks in order takes time that grows with its square. Real text has under 30. */
const MAX_MARKS = 1000;

const MARK = String.raw`\p{M}\uFF9E\uFF9F`;
const MARKS = new RegExp(`[${MARK}]{1,${MAX_MARKS + 1}}`, "gu");
/** The vowels and final consonants of Hangul and Kirat Rai, which a normal form joins to a letter or two before. */
const SYLLABLE_END = String.raw`[\u1161-\u11FF\u3131-\u318E\uFFA0-\uFFDC\u{16D67}\u{16D68}]`;
/** Where a normal form neither moves a character nor joins it to the one before. */
const STARTER = new RegExp(`(?!${SYLLABLE_END})[^${MARK}]`, "gu");

/** These change no character for the sake of one past a starter, so a text can go through them in parts. */
const LOCAL = new Set(["BertNormalizer", "Precompiled", "NFC", "NFD", "NFKC", "NFKD", "StripAccents"]);

const ASTRAL_HAN = "[\u{20000}-\u{2A6DF}\u{2A700}-\u{2B81F}\u{2B920}-\u{2CEAF}\u{2F800}-\u{2FA1F}]";
const ANY = /./gsu;

/**
 * Flattens a normalizer into stages that the JavaScript library runs as the Rust one does. Its BERT normalizer would
 * not set apart the ideographs past U+FFFF, and would give a word's last sigma its final form.
 */
function portableStages(stage: Stage | null): Stage[] {
  if (stage?.type === "Sequence") return ((stage.normalizers ?? []) as Stage[]).flatMap(portableStages);
  if (stage?.type !== "BertNormalizer") return stage ? [stage] : [];
  return [
    ...(stage.handle_chinese_chars ? [{ type: "Replace", pattern: { Regex: ASTRAL_HAN }, content: " $& " }] : []),
    ...(stage.lowercase ? [{ type: "Replace", pattern: { String: "Σ" }, content: "σ" }] : []),
    stage,
  ];
}

function replacesCharacters({ type, pattern }: Stage): boolean {
  const { String: literal, Regex } = (pattern ?? {}) as { String?: string; Regex?: string };
  return type === "Replace" && (literal?.length === 1 || Regex === ASTRAL_HAN);
}

function checkMarks(text: string): void {
  if (text.length <= MAX_MARKS) return;
  for (const [run] of text.matchAll(MARKS)) {
    if (run.length <= MAX_MARKS) continue;
    const problem = `The text has a run of more than the limit of ${MAX_MARKS} combining marks.`;
    throw new LlmError("bad-prompt", problem, "take the marks out.");
  }
  checkRun(text.length);
}

/** The library's normalizer, given a long text in parts. */
export class Normalizer {
  readonly #stages: readonly { readonly run: Pick<CharacterMap, "normalize">; readonly cutAt: RegExp | undefined }[];

  constructor(stage: Stage | null) {
    this.#stages = portableStages(stage).map((each) => ({
      run:
        each.type === "Precompiled"
          ? new CharacterMap((each.precompiled_charsmap ?? []) as string | number[])
          : new SequenceNormalizer({ type: "Sequence", normalizers: [each] } as never),
      cutAt: LOCAL.has(each.type) ? STARTER : replacesCharacters(each) ? ANY : undefined,
    }));
  }

  get isEmpty(): boolean {
    return this.#stages.length === 0;
  }

  *normalize(text: string): Work<string> {
    let normalized = text;
    for (const { run, cutAt } of this.#stages) {
      const parts = cutAt ? partsOf(normalized, cutAt) : [normalized];
      normalized = "";
      for (const part of parts) {
        if (cutAt === STARTER) checkMarks(part);
        normalized += run.normalize(part);
        yield;
      }
    }
    return normalized;
  }
}
