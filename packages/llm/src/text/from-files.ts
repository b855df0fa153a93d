import { isObject } from "../base/checks.js";
import { quote } from "../base/errors.js";
import { eachOf, inSlices, type Work } from "../base/slices.js";
import { Settings } from "../formats/settings.js";
import type { TextSource } from "../formats/source.js";
import { textConfig } from "../formats/source.js";
import { turnEnds } from "./end-tokens.js";
import { portableStages, unsupportedTokenizer } from "./pre-tokenizers.js";
import { samplingInConfig } from "./sampling.js";
import type { AddedToken, Stage, TextSpec, TokenizerSpec } from "./spec.js";
import { CONTINUES, MAX_WORD_CHARACTERS, WORDPIECE } from "./wordpiece.js";

type Files = Extract<TextSource, { kind: "files" }>;
type Json = Record<string, unknown>;

/** Unigram's vocabulary. */
type ScoredTokens = readonly (readonly [token: string, score: number])[];

interface TokenizerFile {
  readonly added_tokens?: readonly AddedToken[];
  readonly normalizer?: Stage | null;
  readonly pre_tokenizer?: Stage | null;
  readonly post_processor?: Stage | null;
  readonly decoder?: Stage | null;
  readonly model: {
    readonly type?: string;
    readonly vocab: Readonly<Record<string, number>> | ScoredTokens;
    readonly unk_id?: number | null;
    readonly byte_fallback?: boolean;
    readonly merges: readonly (string | [string, string])[];
    readonly unk_token?: string | null;
    readonly max_input_chars_per_word?: number;
    readonly ignore_merges?: boolean;
    readonly end_of_word_suffix?: string | null;
    readonly continuing_subword_prefix?: string | null;
  };
}

/** Some models leave their role markers unflagged; llama.cpp's converter knows them by this shape too. */
const LOOKS_SPECIAL = /^<[|｜].+[|｜]>$/;

/** Reads the files that transformers saves beside a model's weights. */
export async function textFromFiles(files: Files, withTokenizer: boolean): Promise<TextSpec> {
  const [model, generation, specialTokens, tokenizerConfig, jinja, toolUse, file] = await Promise.all([
    files.readJson("config.json"),
    files.readJson("generation_config.json"),
    files.readJson("special_tokens_map.json"),
    files.readJson("tokenizer_config.json"),
    files.read("chat_template.jinja"),
    // Not every folder can be listed, and this is the one named template that a chat chooses.
    files.read("additional_chat_templates/tool_use.jinja"),
    withTokenizer ? files.readJson("tokenizer.json") : undefined,
  ]);
  const config = { ...specialTokens, ...tokenizerConfig };
  const namedTokens = namedTokensOf(config);
  const tokenizer =
    file && (await inSlices(readTokenizer(file as unknown as TokenizerFile, config, namedTokens.bos_token)));
  const templates: Record<string, string> = {
    ...savedTemplates(config.chat_template),
    ...(toolUse && { tool_use: toolUse }),
  };
  const { default: chatTemplate, ...namedTemplates } = { ...templates, ...(jinja !== undefined && { default: jinja }) };
  const listed = [
    idsIn("config.json", textConfig(model ?? {}), "eos_token_id"),
    idsIn("generation_config.json", generation ?? {}, "eos_token_id"),
    tokenizer?.tokens.indexOf(namedTokens.eos_token ?? ""),
    turnEnds(tokenizer?.added ?? [], [chatTemplate, ...Object.values(namedTemplates)].join()),
  ];
  return {
    tokenizer,
    chatTemplate,
    namedTemplates,
    sampling: samplingInConfig(generation ?? {}),
    namedTokens,
    suppressed: idsIn("generation_config.json", generation ?? {}, "suppress_tokens"),
    endTokens: listed.flat().filter((id): id is number => typeof id === "number" && id >= 0),
  };
}

function idsIn(label: string, json: Json, key: string): number[] {
  const ids = [json[key]].flat().filter((id) => id !== undefined && id !== null);
  if (ids.every(Number.isInteger)) return ids as number[];
  throw Settings.of(label, json).invalid(key, "a token's id, or a list of them");
}

/** A token is saved as its text, or as an object that holds it. */
function namedTokensOf(config: Json): Record<string, string> {
  const entries = Object.entries(config).map(([name, value]) => [name, (value as Json | null)?.content ?? value]);
  return Object.fromEntries(entries.filter(([name, text]) => `${name}`.endsWith("_token") && typeof text === "string"));
}

/** `tokenizer_config.json` has one template, a list of named ones, or an object of them. */
function savedTemplates(saved: unknown): Record<string, string> {
  const named = isObject(saved) ? Object.entries(saved) : [["default", saved]];
  const entries = Array.isArray(saved) ? saved.map((each) => [each?.name, each?.template]) : named;
  return Object.fromEntries(entries.filter(([, template]) => typeof template === "string"));
}

/** Old files do not state their model's type. */
function isWordPiece({ model }: TokenizerFile): boolean {
  const { type = "WordPiece", merges, continuing_subword_prefix: prefix, max_input_chars_per_word: longest } = model;
  return type === "WordPiece" && !merges && prefix === CONTINUES && longest === MAX_WORD_CHARACTERS;
}

type Kind = Pick<TokenizerSpec, keyof typeof WORDPIECE>;

function addsSpace({ decoder }: TokenizerFile): boolean {
  return flatten(decoder, "decoders").some(
    (stage) => stage.type === "Strip" || (stage.type === "Metaspace" && stage.prepend_scheme !== "never"),
  );
}

function isListed(vocabulary: object): vocabulary is ScoredTokens {
  return Array.isArray(vocabulary);
}

function unigramOf(file: TokenizerFile, vocabulary: ScoredTokens): Kind {
  if (file.model.byte_fallback || !vocabulary[file.model.unk_id ?? -1]) {
    throw unsupportedTokenizer(
      "tokenizer.json has a Unigram model with byte_fallback or no unk_id, which is not supported.",
    );
  }
  const order = { logProbabilities: vocabulary.map(([, score]) => score) };
  return { alphabet: "sentencepiece", order, wholeWords: false, addsSpace: addsSpace(file) };
}

function* bpeOf(file: TokenizerFile, preTokenizers: readonly Stage[]): Work<Kind> {
  const { model } = file;
  if ((model.type ?? "BPE") !== "BPE" || model.end_of_word_suffix || model.continuing_subword_prefix) {
    const found = `tokenizer.json has a model of type ${quote(model.type)}`;
    throw unsupportedTokenizer(
      `${found}; supported: BPE with no word prefix or suffix, Unigram, and BERT's WordPiece.`,
    );
  }
  const merges: string[] = [];
  yield* eachOf(model.merges, (merge) => merges.push(typeof merge === "string" ? merge : merge.join(" ")));
  return {
    alphabet: preTokenizers.some(({ type }) => type === "ByteLevel") ? "byte-level" : "sentencepiece",
    order: { merges },
    wholeWords: model.ignore_merges ?? false,
    addsSpace: addsSpace(file),
  };
}

/** A token, or a text, in a post-processor's template. */
type Piece = Partial<Record<"SpecialToken" | "Sequence", { readonly id: string; readonly type_id: number }>>;

interface Framing {
  readonly leading?: string;
  readonly trailing?: string;
  readonly between?: readonly string[];
  readonly isTyped?: boolean;
}

/** The tokens that the post-processor puts before and after a text, and between the two of a pair. */
function framingOf(file: TokenizerFile): Framing {
  const processors = flatten(file.post_processor, "processors");
  const bert = processors.find(({ type }) => type === "BertProcessing" || type === "RobertaProcessing");
  if (bert) {
    const [leading, trailing] = [bert.cls, bert.sep].map((token) => (token as [string, number])[0]);
    const isTyped = bert.type === "BertProcessing";
    return { leading, trailing, between: isTyped ? [trailing] : [trailing, trailing], isTyped };
  }
  const template = processors.find(({ type }) => type === "TemplateProcessing");
  const { single = [], pair = [] } = (template ?? {}) as Partial<Record<"single" | "pair", Piece[]>>;
  const [first, second] = ["A", "B"].map((id) => pair.findIndex(({ Sequence }) => Sequence?.id === id));
  return {
    leading: single.at(0)?.SpecialToken?.id,
    trailing: single.at(-1)?.SpecialToken?.id,
    between:
      second > first ? pair.slice(first + 1, second).flatMap(({ SpecialToken }) => SpecialToken?.id ?? []) : undefined,
    isTyped: pair[second]?.Sequence?.type_id === 1,
  };
}

function* readTokenizer(file: TokenizerFile, config: Json, bosToken: string | undefined): Work<TokenizerSpec> {
  const { model } = file;
  const { vocab } = model;
  const preTokenizers = file.pre_tokenizer ? portableStages(file.pre_tokenizer) : [];
  const kind = isListed(vocab)
    ? unigramOf(file, vocab)
    : isWordPiece(file)
      ? WORDPIECE
      : yield* bpeOf(file, preTokenizers);
  const tokens: string[] = isListed(vocab) ? vocab.map(([token]) => token) : [];
  const put = (token: string, id: number): void => {
    if (!Number.isInteger(id) || id < 0) throw new TypeError(`The id of ${token} is ${JSON.stringify(id)}`);
    tokens[id] = token;
  };
  if (!isListed(vocab)) yield* eachOf(Object.keys(vocab ?? {}), (token) => put(token, vocab[token]));
  const added = addedTokens(file, config);
  for (const { id, content } of added) put(content, id);

  const { leading, trailing, between, isTyped = false } = framingOf(file);
  const bos = (config.add_bos_token ?? leading) ? tokens.indexOf(leading ?? bosToken ?? "") : -1;
  return {
    ...kind,
    tokens,
    added,
    normalizer: file.normalizer ?? null,
    preTokenizers,
    bos: bos < 0 ? undefined : bos,
    closing: trailing === undefined ? undefined : tokens.indexOf(trailing),
    pair: between && { between: between.map((token) => tokens.indexOf(token)), isTyped },
    unknown: model.unk_token ?? tokens[model.unk_id ?? -1],
  };
}

/** A fine-tune may list the tokens that it added in `tokenizer_config.json` alone. */
function addedTokens(file: TokenizerFile, config: Json): AddedToken[] {
  const configured = Object.entries((config.added_tokens_decoder ?? {}) as Record<string, AddedToken>);
  const listed = [...(file.added_tokens ?? []), ...configured.map(([id, token]) => ({ ...token, id: Number(id) }))];
  const distinct = new Map(listed.map((token) => [token.id, token]));
  return [...distinct.values()].map((token) => ({
    ...token,
    special: token.special || LOOKS_SPECIAL.test(token.content),
  }));
}

function flatten(stage: Stage | null | undefined, children: string): Stage[] {
  if (!stage) return [];
  return stage.type === "Sequence" ? (stage[children] as Stage[]) : [stage];
}
