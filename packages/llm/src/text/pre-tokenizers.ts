import { LlmError, quote } from "../base/errors.js";
import type { Stage } from "./spec.js";

const CONTRACTION = "'s|'t|'re|'ve|'m|'ll|'d";
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`;
const UPPER = String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`;
const LOWER = String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;
const SYMBOLS = String.raw` ?[^\s\p{L}\p{N}]+`;
const SPACES = String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const CASED_WORD = `(?:${LEAD}${UPPER}*${LOWER}+|${LEAD}${UPPER}+${LOWER}*)`;

const GPT2 = String.raw`${CONTRACTION}| ?\p{L}+| ?\p{N}+|${SYMBOLS}|\s+(?!\S)|\s+`;
const GPT4 = String.raw`(?i:${CONTRACTION})|${LEAD}\p{L}+|\p{N}{1,3}|${SYMBOLS}[\r\n]*|${SPACES}`;
const GPT4O = String.raw`${CASED_WORD}(?i:${CONTRACTION})?|\p{N}{1,3}|${SYMBOLS}[\r\n/]*|${SPACES}`;
const QWEN2 = String.raw`(?i:${CONTRACTION})|${LEAD}\p{L}+|\p{N}|${SYMBOLS}[\r\n]*|${SPACES}`;
const QWEN35 = String.raw`(?i:${CONTRACTION})|${LEAD}[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|${SPACES}`;
const TEKKEN = String.raw`${CASED_WORD}|\p{N}|${SYMBOLS}[\r\n/]*|${SPACES}`;
const DIGIT = String.raw`\p{N}`;
const DEEPSEEK_CODER = [String.raw`[\r\n]`, String.raw`\s?\p{L}+`, String.raw`\s?\p{P}+`, "[一-龥ࠀ-一가-퟿]+", DIGIT];
const DEEPSEEK_V3 = [
  String.raw`\p{N}{1,3}`,
  "[一-龥぀-ゟ゠-ヿ]+",
  String.raw`[!-/:-@\[-\x60{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|${SPACES}`,
];

/** What a GGUF leaves out of its tokenizer, and stands for with a name. */
export interface NamedPreTokenizer {
  readonly names: readonly string[];
  /** Each pattern splits the pieces that the one before it made. */
  readonly patterns: readonly string[];
  readonly nfc?: boolean;
  readonly wholeWords?: boolean;
  /** Whether a prompt starts with BOS, in a file too old to say. */
  readonly addsBos?: boolean;
}

export const NAMED: readonly NamedPreTokenizer[] = [
  { names: ["gpt-2", "phi-2", "gigachat", "mellum", "jais", "trillion", "granite-docling"], patterns: [GPT2] },
  { names: ["mpt", "olmo"], patterns: [GPT2], nfc: true },
  { names: ["smollm", "starcoder", "refact", "codeshell", "command-r", "minerva-7b"], patterns: [DIGIT, GPT2] },
  { names: ["llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2"], patterns: [GPT4], wholeWords: true, addsBos: true },
  { names: ["dbrx", "smaug-bpe", "glm4", "chatglm-bpe"], patterns: [GPT4] },
  { names: ["gpt-4o", "llama4"], patterns: [GPT4O] },
  { names: ["qwen2", "deepseek-r1-qwen"], patterns: [QWEN2], nfc: true },
  { names: ["stablelm2", "hunyuan"], patterns: [QWEN2] },
  { names: ["qwen35"], patterns: [QWEN35], nfc: true },
  { names: ["tekken"], patterns: [TEKKEN], wholeWords: true, addsBos: true },
  { names: ["deepseek-coder"], patterns: DEEPSEEK_CODER },
  { names: ["deepseek-v3"], patterns: DEEPSEEK_V3 },
];

export const BYTES: Stage = { type: "ByteLevel", use_regex: false };

export function unsupportedTokenizer(problem: string): LlmError {
  const fix = "use another copy of the model, or load it with `tokenizer: false` and pass token ids.";
  return new LlmError("unsupported-tokenizer", problem, fix);
}

/** Guessing at an unknown name would split text in a way that the model never saw, with nothing to show for it. */
export function preTokenizerNamed(name: string | undefined): NamedPreTokenizer {
  const found = NAMED.find(({ names }) => name !== undefined && names.includes(name));
  if (found) return found;
  const known = NAMED.flatMap(({ names }) => names).join(", ");
  throw unsupportedTokenizer(`The pre-tokenizer (tokenizer.ggml.pre) is ${quote(name)}; supported: ${known}.`);
}

export function isolate(pattern: string): Stage {
  // The models were trained with Unicode case folding, under which the long s is an s; the library folds only ASCII.
  const folded = pattern.replaceAll("(?i:'s|", "(?i:'s|'ſ|");
  return { type: "Split", pattern: { Regex: folded }, behavior: "Isolated", invert: false };
}

/**
 * Flattens a pre-tokenizer of `tokenizer.json` into stages that the JavaScript library runs as the Rust one does.
 * Its built-in patterns know only ASCII digits and JavaScript's white space, and it never splits at `▁`.
 */
export function portableStages(stage: Stage): Stage[] {
  switch (stage.type) {
    case "Sequence":
      return (stage.pretokenizers as Stage[]).flatMap(portableStages);
    case "Digits":
      return [isolate(stage.individual_digits ? DIGIT : `${DIGIT}+`)];
    case "ByteLevel": {
      const addSpace = { type: "Replace", pattern: { Regex: String.raw`\A[^ ]` }, content: " $&" };
      return [
        ...(stage.add_prefix_space ? [addSpace] : []),
        ...(stage.use_regex === false ? [] : [isolate(GPT2)]),
        BYTES,
      ];
    }
    case "Metaspace":
      return stage.split === false ? [stage] : [stage, isolate("▁[^▁]*")];
    case "Split": {
      if (stage.behavior === "Removed") return [stage];
      const { Regex, String: literal } = stage.pattern as { Regex?: string; String?: string };
      // Gemma's. The look-behind keeps the search linear in a text with no space.
      if (stage.behavior === "MergedWithPrevious" && literal === " ") return [isolate("(?<![^ ])[^ ]* ")];
      if (stage.behavior !== "Isolated") {
        throw unsupportedTokenizer(`tokenizer.json splits as ${quote(stage.behavior)}; supported: Isolated, Removed.`);
      }
      return [Regex === undefined ? { ...stage, invert: false } : isolate(Regex)];
    }
    default:
      return [stage];
  }
}
