import { quote } from "../base/errors.js";
import type { GgufMetadata } from "../formats/source.js";
import { ggufEnds } from "./end-tokens.js";
import { BYTES, isolate, portableStages, preTokenizerNamed, unsupportedTokenizer } from "./pre-tokenizers.js";
import { samplingInGguf } from "./sampling.js";
import type { AddedToken, Stage, TextSpec, TokenizerSpec } from "./spec.js";
import { CONTINUES, WORDPIECE } from "./wordpiece.js";

export const TOKEN_TYPE = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 } as const;

/** What each kind of tokenizer's ids are in a file that does not say. */
const USUAL_IDS = new Map<string | undefined, Readonly<Record<string, number>>>([
  ["llama", { unknown: 0, bos: 1, eos: 2 }],
  ["bert", { unknown: 100, bos: 101, seperator: 102 }],
  ["t5", { unknown: 2, eos: 1 }],
]);

/** A template's name for each token that a GGUF gives an id. */
export const NAMED_TOKENS = { bos_token: "bos", eos_token: "eos", unk_token: "unknown", pad_token: "padding" } as const;

export const CHAT_TEMPLATE = "tokenizer.chat_template";

/** A GGUF cannot say that a token strips white space. llama.cpp has it so for all but these, in a model of this name. */
export const STRIPPING = { name: /phi-?3/i, except: ["<unk>", "<s>", "<|endoftext|>"] };

export function textFromGguf(metadata: GgufMetadata, withTokenizer: boolean): TextSpec {
  const chatTemplate = metadata.string(CHAT_TEMPLATE);
  const namedTemplates = metadata
    .keys()
    .filter((key) => key.startsWith(`${CHAT_TEMPLATE}.`))
    .map((key) => [key.slice(CHAT_TEMPLATE.length + 1), metadata.string(key)]);
  const tokenizer = withTokenizer ? readTokenizer(metadata) : undefined;
  const tokens = tokenizer?.tokens ?? metadata.strings("tokenizer.ggml.tokens") ?? [];
  // Ollama lists all that `generation_config.json` has.
  const listed = metadata.numbers("tokenizer.ggml.eos_token_ids") ?? [];
  const endTokens = [...ggufEnds(tokens, (role) => idOf(metadata, role)), ...listed];
  const namedTokens = Object.entries(NAMED_TOKENS).flatMap(([name, role]) => {
    const token = tokenizer?.tokens[idOf(metadata, role) ?? -1];
    return token === undefined ? [] : [[name, token]];
  });
  return {
    tokenizer: tokenizer && { ...tokenizer, added: mended(tokenizer, endTokens, metadata), pair: pairOf(tokenizer) },
    chatTemplate,
    namedTemplates: Object.fromEntries(namedTemplates),
    namedTokens: Object.fromEntries(namedTokens),
    endTokens,
    suppressed: metadata.numbers("tokenizer.ggml.suppress_tokens") ?? [],
    sampling: samplingInGguf((key) => metadata.number(key)),
  };
}

/** The added tokens, with what converters lose. An end token that the template writes is a control token. */
function mended({ tokens, added }: TokenizerSpec, endTokens: readonly number[], metadata: GgufMetadata): AddedToken[] {
  const template = metadata.string(CHAT_TEMPLATE) ?? "";
  const ends = endTokens
    .filter((id) => tokens[id]?.startsWith("<") && template.includes(tokens[id]))
    .map((id) => ({ id, content: tokens[id], special: true, normalized: false }));
  const all = [...new Map([...added, ...ends].map((token) => [token.id, token])).values()];
  if (!STRIPPING.name.test(metadata.string("general.name") ?? "")) return all;
  return all.map((token) => ({ ...token, rstrip: !STRIPPING.except.includes(token.content) }));
}

/** A GGUF does not store how two texts are joined. RoBERTa and XLM-R double their `</s>`, and only BERT has types. */
function pairOf({ tokens, closing, alphabet }: TokenizerSpec): TokenizerSpec["pair"] {
  if (closing === undefined) return undefined;
  return { between: tokens[closing] === "</s>" ? [closing, closing] : [closing], isTyped: alphabet === "wordpiece" };
}

function idOf(metadata: GgufMetadata, role: string): number | undefined {
  const usual = USUAL_IDS.get(metadata.string("tokenizer.ggml.model"))?.[role];
  return metadata.number(`tokenizer.ggml.${role}_token_id`) ?? usual;
}

function readTokenizer(metadata: GgufMetadata): TokenizerSpec | undefined {
  const model = metadata.string("tokenizer.ggml.model");
  if (model === undefined || model === "none" || model === "no_vocab") return undefined;
  if (model === "gpt2") return byteLevel(metadata);
  if (model === "llama") return sentencePiece(metadata);
  if (model === "gemma4") return gemma4(metadata);
  if (model === "bert") return wordPiece(metadata);
  if (model === "t5") return unigram(metadata);
  throw unsupportedTokenizer(
    `The tokenizer (tokenizer.ggml.model) is ${quote(model)}; supported: gpt2, llama, gemma4, bert, t5.`,
  );
}

function byteLevel(metadata: GgufMetadata): TokenizerSpec {
  const stated = metadata.string("tokenizer.ggml.pre");
  // The first Llama 3 files, and Ollama's, are older than the name of its pre-tokenizer.
  const isLlama3 =
    (stated || "default") === "default" && metadata.strings("tokenizer.ggml.tokens")?.includes("<|eot_id|>");
  const named = preTokenizerNamed(isLlama3 ? "llama-bpe" : stated);
  return {
    ...readVocabulary(metadata, named.addsBos ?? false),
    alphabet: "byte-level",
    order: { merges: metadata.strings("tokenizer.ggml.merges") ?? missing("merges") },
    normalizer: (metadata.boolean("tokenizer.ggml.normalizer.nfc") ?? named.nfc) ? { type: "NFC" } : null,
    preTokenizers: [...named.patterns.map(isolate), BYTES],
    wholeWords: named.wholeWords ?? false,
    addsSpace: false,
  };
}

function sentencePiece(metadata: GgufMetadata, merges?: string[]): TokenizerSpec {
  const vocabulary = readVocabulary(metadata, true);
  const addsSpace = metadata.boolean("tokenizer.ggml.add_space_prefix") ?? !merges;
  const normalizers: Stage[] = [{ type: "Replace", pattern: { String: " " }, content: "▁" }];
  if (addsSpace) normalizers.push({ type: "Prepend", prepend: "▁" });
  return {
    ...vocabulary,
    alphabet: "sentencepiece",
    order: merges ? { merges } : { scores: metadata.numbers("tokenizer.ggml.scores") ?? missing("scores") },
    normalizer: { type: "Sequence", normalizers },
    preTokenizers: [],
    wholeWords: false,
    addsSpace,
    unknown: vocabulary.tokens[idOf(metadata, "unknown") ?? -1],
  };
}

/** Gemma 4's markers, such as `<|turn>` and `<turn|>`. Converters give some of them the type of plain text. */
const GEMMA4_MARKER = /^<(\|[\w"]+\|?|\w+\|)>$/;

/** SentencePiece's alphabet, with a list of merges in place of scores. The first files say wrongly that it adds no BOS. */
function gemma4(metadata: GgufMetadata): TokenizerSpec {
  const spec = sentencePiece(metadata, metadata.strings("tokenizer.ggml.merges") ?? missing("merges"));
  const added = new Map(spec.added.map((token) => [token.id, token]));
  spec.tokens.forEach((content, id) => {
    if (GEMMA4_MARKER.test(content)) added.set(id, { id, content, special: true, normalized: false });
  });
  return { ...spec, added: [...added.values()], bos: idOf(metadata, "bos") };
}

function unigram(metadata: GgufMetadata): TokenizerSpec {
  const vocabulary = readVocabulary(metadata, false);
  const addsSpace = metadata.boolean("tokenizer.ggml.add_space_prefix") ?? false;
  const stages: Stage[] = [{ type: "Metaspace", prepend_scheme: addsSpace ? "always" : "never" }];
  if (metadata.boolean("tokenizer.ggml.remove_extra_whitespaces")) stages.unshift({ type: "WhitespaceSplit" });
  return {
    ...vocabulary,
    alphabet: "sentencepiece",
    order: { logProbabilities: metadata.numbers("tokenizer.ggml.scores") ?? missing("scores") },
    normalizer: { type: "Precompiled", precompiled_charsmap: metadata.numbers("tokenizer.ggml.precompiled_charsmap") },
    preTokenizers: stages.flatMap(portableStages),
    wholeWords: false,
    addsSpace,
    closing: metadata.boolean("tokenizer.ggml.add_eos_token") === false ? undefined : idOf(metadata, "eos"),
    unknown: vocabulary.tokens[idOf(metadata, "unknown") ?? -1] ?? missing("unknown_token_id"),
  };
}

/** A GGUF marks the pieces that start a word, with `▁`, where BERT marks those that continue one. */
function wordPiece(metadata: GgufMetadata): TokenizerSpec {
  const { tokens: stored, added } = readVocabulary(metadata, true);
  const addedIds = new Set(added.map(({ id }) => id));
  const tokens = stored.map((token, id) => {
    if (token.startsWith("▁")) return token.slice(1);
    return addedIds.has(id) || /^(\[.+\])?$/.test(token) ? token : CONTINUES + token;
  });
  const normalizer = {
    type: "BertNormalizer",
    clean_text: true,
    handle_chinese_chars: true,
    lowercase: metadata.boolean("tokenizer.ggml.normalizer.lowercase") ?? true,
    strip_accents: metadata.boolean("tokenizer.ggml.normalizer.strip_accents") ?? null,
  };
  return {
    ...WORDPIECE,
    tokens,
    added,
    normalizer,
    preTokenizers: [{ type: "BertPreTokenizer" }],
    bos: idOf(metadata, "bos"),
    // The format spells the key so.
    closing: idOf(metadata, "seperator"),
    unknown: tokens[idOf(metadata, "unknown") ?? -1],
  };
}

function readVocabulary(
  metadata: GgufMetadata,
  addsBos: boolean,
): Pick<TokenizerSpec, "tokens" | "added" | "bos" | "closing"> {
  const tokens = metadata.strings("tokenizer.ggml.tokens") ?? missing("tokens");
  const types = metadata.numbers("tokenizer.ggml.token_type") ?? [];
  const added: AddedToken[] = [];
  tokens.forEach((content, id) => {
    const special = types[id] === TOKEN_TYPE.control || types[id] === TOKEN_TYPE.unknown;
    if (special || types[id] === TOKEN_TYPE.userDefined) added.push({ id, content, special, normalized: false });
    // The converter pads a vocabulary to the size of the embedding table, with names that stand for no text.
    if (types[id] === TOKEN_TYPE.unused) tokens[id] = "";
  });
  const wantsBos = metadata.boolean("tokenizer.ggml.add_bos_token") ?? addsBos;
  const closing = metadata.boolean("tokenizer.ggml.add_eos_token") ? idOf(metadata, "eos") : undefined;
  return { tokens, added, bos: wantsBos ? idOf(metadata, "bos") : undefined, closing };
}

function missing(part: string): never {
  throw unsupportedTokenizer(`The GGUF names a tokenizer, but has no tokenizer.ggml.${part}.`);
}
