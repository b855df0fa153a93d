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
/** The letters that have a case, as of the Unicode version that DeepSeek listed. */
const CASED =
  "A-Za-zµÀ-ÖØ-öø-ƺƼ-ƿǄ-ʓʕ-ʯͰ-ͳͶͷͻ-ͽͿΆΈ-ΊΌΎ-ΡΣ-ϵϷ-ҁҊ-ԯԱ-ՖႠ-ჅᎠ-Ᏽᏸ-ᏽᲐ-ᲺᲽ-Ჿᴀ-ᴫᵫ-ᵷᵹ-ᶚḀ-ἕἘ-Ἕἠ-ὅὈ-Ὅὐ-ὗὙὛὝὟ-\u{1f7d}ᾀ-ᾴᾶ-ᾼ\u{1fbe}ῂ-ῄῆ-ῌῐ-\u{1fd3}ῖ-\u{1fdb}ῠ-Ῥῲ-ῴῶ-ῼℂℇℊ-ℓℕℙ-ℝℤ\u{2126}ℨ\u{212a}-ℭℯ-ℴℹℼ-ℿⅅ-ⅉⅎↃↄⰀ-ⱻⱾ-ⳤⳫ-ⳮⳲⳳꙀ-ꙭꚀ-ꚛꜢ-ꝯꝱ-ꞇꞋ-ꞎꭰ-ꮿﬀ-ﬆﬓ-ﬗＡ-Ｚａ-ｚ𐐀-𐑏𐒰-𐓓𐓘-𐓻\u{10c80}-\u{10cb2}\u{10cc0}-\u{10cf2}𑢠-𑣟\u{1e900}-\u{1e943}";
const DEEPSEEK_LLM = [
  String.raw`[\r\n]`,
  String.raw`\s?[${CASED}]+`,
  "\\s?[!-/:-~！-／：-～‘-‟\u3000-。]+",
  // Here and below, a look-behind keeps the search linear in a long run.
  String.raw`(?<!\s)\s+$`,
  "[一-龥ࠀ-一가-퟿]+",
  `${DIGIT}+`,
];
const THOUSANDS = String.raw`(?<!\p{N})\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{3}`;
const BLOOM = " ?[^(\\s|.,!?…。，、।\u06d4\u060c)]+";
const MINICPM5 = [String.raw`\p{N}{1,3}`, GPT4];
const FALCON = [String.raw`[\p{P}$+<=>^~|\x60]+`, GPT2, "[0-9]{3}"];
const LLAMA_CPP_DEFAULT = [String.raw`[\p{P}$+<=>^~|]+`, GPT2, `${DIGIT}+`, "[0-9]{3}"];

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

function named(names: string, patterns: readonly string[], more: Partial<NamedPreTokenizer> = {}): NamedPreTokenizer {
  return { names: names.split(" "), patterns, ...more };
}

const WHOLE = { wholeWords: true };
const WHOLE_AFTER_BOS = { wholeWords: true, addsBos: true };

/** A new GGUF takes the first name that splits as its tokenizer does. */
export const NAMED: readonly NamedPreTokenizer[] = [
  named("gpt-2 phi-2 gigachat mellum jais trillion granite-docling a.x-4.0 exaone4 modern-bert", [GPT2]),
  named("roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code", [GPT2]),
  named("mpt olmo", [GPT2], { nfc: true }),
  named("smollm starcoder refact codeshell command-r minerva-7b exaone mellum2", [DIGIT, GPT2]),
  named("llama-bpe llama3 llama-v3 falcon3 falcon-h1 lfm2 midm-2.0 jina-v5-nano", [GPT4], WHOLE_AFTER_BOS),
  named("dbrx smaug-bpe chatglm-bpe", [GPT4]),
  named("glm4 glm5", [GPT4], WHOLE),
  named("gpt-4o llama4 kanana2 talkie minimax-m2", [GPT4O]),
  named("granite-embed-multi-97m", [GPT4O], WHOLE),
  named("qwen2 deepseek-r1-qwen f2llmv2", [QWEN2], { nfc: true }),
  named("stablelm2 hunyuan kormo megrez solar-open grok-2 bailingmoe bailingmoe2 llada-moe", [QWEN2]),
  named("qwen35", [QWEN35], { nfc: true }),
  named("tekken pixtral nemotron-3.5-embed", [TEKKEN], WHOLE_AFTER_BOS),
  named("tekken-num3", [`${THOUSANDS}|${TEKKEN}`], WHOLE_AFTER_BOS),
  named("deepseek-coder", DEEPSEEK_CODER),
  named("deepseek-llm", DEEPSEEK_LLM),
  named("deepseek-v3 hunyuan-dense joyai-llm hy_v4", DEEPSEEK_V3),
  named("minicpm5", MINICPM5, WHOLE),
  named("seed-coder", [String.raw`(?i:${CONTRACTION})|${LEAD}\p{L}+|\p{N}|${SYMBOLS}|${SPACES}`]),
  named("ufakzeka", [String.raw`${LEAD}\p{L}+|\p{N}|${SYMBOLS}[\r\n]*|${SPACES}`]),
  named("bloom poro-chat gpt3-finnish", [BLOOM]),
  named("viking", [BLOOM, DIGIT]),
  named("falcon", FALCON),
  named("default", LLAMA_CPP_DEFAULT),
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
  const known = NAMED.map(({ names }) => names[0]).join(", ");
  const stated = `The pre-tokenizer (tokenizer.ggml.pre) is ${quote(name)}`;
  throw unsupportedTokenizer(`${stated}; supported: ${known} and their other names.`);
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
    case "WhitespaceSplit":
      return [{ type: "Split", pattern: { Regex: String.raw`\S+` }, behavior: "Removed", invert: true }];
    case "Metaspace": {
      // Older files say only whether a space goes first.
      const own = stage.add_prefix_space === false ? { prepend_scheme: "never", ...stage } : stage;
      return stage.split === false ? [own] : [own, isolate("▁[^▁]*")];
    }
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
