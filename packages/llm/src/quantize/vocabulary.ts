import { SequencePreTokenizer } from "@huggingface/tokenizers";
import { LlmError, quote } from "../base/errors.js";
import type { MetadataValues } from "../formats/gguf/writer.js";
import { unsupported } from "../formats/settings.js";
import { CHAT_TEMPLATE, NAMED_TOKENS, STRIPPING, TOKEN_TYPE } from "../text/from-gguf.js";
import { BYTES, isolate, NAMED } from "../text/pre-tokenizers.js";
import { samplingMetadata } from "../text/sampling.js";
import type { Stage, TextSpec, TokenizerSpec } from "../text/spec.js";
import { BYTE_PIECE } from "../text/tokenizer.js";

/** No two of the named pre-tokenizers with different patterns split this alike. */
const SAMPLE = [
  "He's sure THEY'RE don'T camelCase HTTPServer x_y (a)/b //c\n/d $e",
  "1 22 333 4444 1234567 3.14 a1b ٣٤٥٦  two   three\t\ttab \n\n  line;\r\n\r\n!?\n",
  "naïve cafe\u0301s हिन्दी 漢字かなカナabc 한국어 😀😀 —… end  ",
].join(" ");

/** llama.cpp finds reasoning and tool calls only by markers that are not control tokens. */
const GEMMA4_SHOWN = /^<\|?(channel|tool_call|tool_response|")\|?>$/;

function unwritable(problem: string): LlmError {
  return new LlmError("unsupported-tokenizer", problem, "quantize a GGUF of this model, which has its own tokenizer.");
}

function splitSample(stages: readonly Stage[]): string {
  const splitter = new SequencePreTokenizer({ type: "Sequence", pretokenizers: stages as never });
  return JSON.stringify(splitter.pre_tokenize_text(SAMPLE, {}));
}

function normalizersOf(stage: Stage | null): string[] {
  if (!stage) return [];
  return stage.type === "Sequence" ? (stage.normalizers as Stage[]).flatMap(normalizersOf) : [stage.type];
}

/** One pattern has many spellings, so a pre-tokenizer is known by what it does. */
function preTokenizerKeys(spec: TokenizerSpec, warn: (message: string) => void): MetadataValues {
  const normalizers = normalizersOf(spec.normalizer);
  const other = normalizers.find((type) => type !== "NFC");
  if (other) throw unwritable(`tokenizer.json has the normalizer ${quote(other)}; a GGUF can have only NFC.`);

  const pieces = splitSample(spec.preTokenizers);
  const alike = NAMED.filter(({ patterns }) => splitSample([...patterns.map(isolate), BYTES]) === pieces);
  if (alike.length === 0) {
    throw unwritable("tokenizer.json splits text in a way that no supported name for tokenizer.ggml.pre stands for.");
  }
  const nfc = normalizers.includes("NFC");
  const same = alike.filter(({ wholeWords = false }) => wholeWords === spec.wholeWords);
  const [pre] = (same.find((each) => Boolean(each.nfc) === nfc) ?? same[0] ?? alike[0]).names;
  if (same.length === 0)
    warn(`The nearest pre-tokenizer, ${pre}, differs in ignore_merges: rare text may get other ids.`);
  return { pre, "normalizer.nfc": nfc };
}

/** SentencePiece first joins the pair that makes the best-scored token, so a token scores by its earliest merge. */
function scoresOf(tokens: readonly string[], merges: readonly string[]): Float32Array {
  const ranks = new Map(merges.map((merge, rank) => [merge.replace(" ", ""), rank] as const).reverse());
  return Float32Array.from(tokens, (token) => -(ranks.get(token) ?? merges.length));
}

function typesOf({ tokens, added, alphabet, unknown }: TokenizerSpec, size: number): Int32Array {
  const types = Int32Array.from({ length: size }, (_, id) => {
    if (tokens[id] === undefined) return TOKEN_TYPE.unused;
    return alphabet === "sentencepiece" && BYTE_PIECE.test(tokens[id]) ? TOKEN_TYPE.byte : TOKEN_TYPE.normal;
  });
  for (const { id, special } of added) types[id] = special ? TOKEN_TYPE.control : TOKEN_TYPE.userDefined;
  if (alphabet === "sentencepiece" && unknown) types[tokens.indexOf(unknown)] = TOKEN_TYPE.unknown;
  return types;
}

function specialIds({ namedTokens, endTokens }: TextSpec, { tokens, bos }: TokenizerSpec): MetadataValues {
  const ids: Record<string, number | undefined> = {};
  for (const [name, role] of Object.entries(NAMED_TOKENS)) {
    if (tokens.includes(namedTokens[name] ?? "")) ids[role] = tokens.indexOf(namedTokens[name]);
  }
  ids.bos = bos ?? ids.bos;
  ids.eos ??= endTokens[0];
  [ids.eot, ids.eom] = endTokens.filter((id) => id !== ids.eos);
  return {
    ...Object.fromEntries(Object.entries(ids).map(([role, id]) => [`${role}_token_id`, id])),
    // The roles hold three.
    eos_token_ids: endTokens.some((id) => ![ids.eos, ids.eot, ids.eom].includes(id))
      ? Int32Array.from(endTokens)
      : undefined,
  };
}

function tokenizerMetadata(
  text: TextSpec,
  size: number,
  warn: (message: string) => void,
  own?: string,
): MetadataValues {
  const spec = text.tokenizer;
  if (!spec) {
    warn("The model has no tokenizer.json, so the GGUF has no tokenizer and takes only token ids.");
    return { model: "no_vocab" };
  }
  if (spec.tokens.length > size) {
    const problem = `The tokenizer has ${spec.tokens.length} tokens, but token_embd.weight has only ${size} rows.`;
    throw new LlmError("corrupt-model", problem, "use the tokenizer that belongs to these weights.");
  }
  if ("logProbabilities" in spec.order)
    throw unsupported(
      "Writing a Unigram tokenizer to a GGUF is not supported.",
      "run the model from its safetensors, quantized as it loads.",
    );
  // llama.cpp wants a token for each row of the table.
  const tokens = Array.from({ length: size }, (_, id) => spec.tokens[id] ?? `[PAD${id}]`);
  const merges = "merges" in spec.order ? spec.order.merges : [];
  const model =
    spec.alphabet === "byte-level"
      ? { model: "gpt2", ...preTokenizerKeys(spec, warn), merges: [...merges] }
      : {
          model: own ?? "llama",
          merges: own && [...merges],
          scores: scoresOf(tokens, merges),
          add_space_prefix: spec.addsSpace,
        };
  const types = typesOf(spec, size);
  for (const { id, content } of own ? spec.added : [])
    if (GEMMA4_SHOWN.test(content)) types[id] = TOKEN_TYPE.userDefined;
  return { ...model, tokens, token_type: types, ...specialIds(text, spec), add_bos_token: spec.bos !== undefined };
}

/** The one way to tell llama.cpp that role markers strip the white space after them. */
function strippingName({ tokenizer }: TextSpec): string | undefined {
  const hasAll = [...STRIPPING.except, "</s>"].every((text) => tokenizer?.tokens.includes(text));
  return hasAll && tokenizer?.added.some(({ rstrip }) => rstrip) ? "Phi-3" : undefined;
}

/** The keys that hold a tokenizer, the chat templates and the sampling settings. `size` is the rows of the token table. */
export function textMetadata(
  text: TextSpec,
  size: number,
  warn: (message: string) => void,
  model?: string,
): MetadataValues {
  const entries = Object.entries(tokenizerMetadata(text, size, warn, model));
  const named = Object.entries(text.namedTemplates);
  return {
    ...Object.fromEntries(entries.map(([key, value]) => [`tokenizer.ggml.${key}`, value])),
    "tokenizer.ggml.suppress_tokens": text.suppressed?.length ? Int32Array.from(text.suppressed) : undefined,
    [CHAT_TEMPLATE]: text.chatTemplate,
    ...Object.fromEntries(named.map(([name, template]) => [`${CHAT_TEMPLATE}.${name}`, template])),
    "tokenizer.chat_templates": named.length > 0 ? named.map(([name]) => name) : undefined,
    "general.name": strippingName(text),
    ...samplingMetadata(text.sampling),
  };
}
