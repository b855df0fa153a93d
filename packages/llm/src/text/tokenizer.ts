import { ByteLevelPreTokenizer, Tokenizer as Pipeline, WordPiece } from "@huggingface/tokenizers";
import { LlmError } from "../base/errors.js";
import { createBpe } from "./bpe.js";
import { ControlGuard, NO_GUARD, reveal } from "./control-guard.js";
import { isolate } from "./pre-tokenizers.js";
import type { Stage, TokenizerSpec } from "./spec.js";
import { CONTINUES, MAX_WORD_CHARACTERS, portableNormalizer } from "./wordpiece.js";

/** The longest text, in UTF-16 code units, that is tokenized or that a chat template may build. */
export const MAX_TEXT_LENGTH = 2_000_000;
/** Merging within one word of `MAX_TEXT_LENGTH` would block the thread for 20 seconds. */
const MAX_WORD_LENGTH = 200_000;

export const BYTE_PIECE = /^<0x([0-9A-F]{2})>$/;
const BYTE_OF_CHARACTER = new Map(
  Object.entries(new ByteLevelPreTokenizer({ type: "ByteLevel" }).byte_encoder).map(([byte, character]) => [
    character,
    Number(byte),
  ]),
);
const TOOL_TAG = /^<\/?(tool_\w+|think)>$/;
const utf8 = new TextEncoder();

export class Tokenizer {
  /** The token that starts every prompt, if the model wants one. */
  readonly bos: number | undefined;
  /** The token that ends every text that is embedded, if the model wants one. */
  readonly closing: number | undefined;
  /** Whether encoding puts a space before the text. */
  readonly addsSpace: boolean;
  /** Hides this tokenizer's control tokens from `encodeGuarded`. */
  readonly guard: ControlGuard;
  /** Also hides the tags that some tokenizers leave unflagged, with which a tool's result could end itself. */
  readonly toolGuard: ControlGuard;
  /** The text of each control token, by id. */
  readonly controls: ReadonlyMap<number, string>;
  readonly #pipeline: Pipeline;
  readonly #tokens: readonly string[];
  readonly #alphabet: TokenizerSpec["alphabet"];
  readonly #addedIds: ReadonlySet<number>;

  constructor(spec: TokenizerSpec) {
    this.bos = spec.bos;
    this.closing = spec.closing;
    this.addsSpace = spec.addsSpace;
    this.controls = new Map(spec.added.filter(({ special }) => special).map(({ id, content }) => [id, content]));
    const tags = spec.added.map(({ content }) => content).filter((content) => TOOL_TAG.test(content));
    this.guard = new ControlGuard([...this.controls.values()]);
    this.toolGuard = new ControlGuard([...this.controls.values(), ...tags]);
    this.#pipeline = createPipeline(spec);
    this.#tokens = spec.tokens;
    this.#alphabet = spec.alphabet;
    this.#addedIds = new Set(spec.added.map(({ id }) => id));
  }

  /** The ids of a prompt, control tokens included. */
  encode(text: string): number[] {
    return this.encodeGuarded(NO_GUARD.hide(text));
  }

  /** The ids of a prompt whose parts have been through a guard. BOS comes once, whether or not the text has it. */
  encodeGuarded(text: string): number[] {
    const ids = this.#split(text);
    return this.bos === undefined || ids[0] === this.bos ? ids : [this.bos, ...ids];
  }

  /** The ids of a text that nothing will follow, between the tokens that the model wants around one. */
  encodeWhole(text: string): number[] {
    return [this.bos ?? [], this.#split(NO_GUARD.hide(text)), this.closing ?? []].flat();
  }

  #split(text: string): number[] {
    if (text.length > MAX_TEXT_LENGTH) {
      const problem = `The text has ${text.length} characters; the limit is ${MAX_TEXT_LENGTH}.`;
      throw new LlmError("bad-prompt", problem, "pass it in shorter parts.");
    }
    return this.#pipeline.encode(text).ids;
  }

  /** What a token stands for, which may be part of a character. Ids that pad the vocabulary stand for nothing. */
  bytesOf(id: number): Uint8Array {
    const token = this.#tokens[id] ?? "";
    if (this.#alphabet === "wordpiece") {
      return utf8.encode(token.startsWith(CONTINUES) ? token.slice(CONTINUES.length) : ` ${token}`);
    }
    if (this.#alphabet === "sentencepiece") {
      const byte = BYTE_PIECE.exec(token)?.[1];
      return byte ? Uint8Array.of(Number.parseInt(byte, 16)) : utf8.encode(token.replaceAll("▁", " "));
    }
    const bytes = Array.from(token, (character) => BYTE_OF_CHARACTER.get(character) ?? -1);
    return this.#addedIds.has(id) || bytes.includes(-1) ? utf8.encode(token) : Uint8Array.from(bytes);
  }
}

function createPipeline(spec: TokenizerSpec): Pipeline {
  const stages = {
    added_tokens: spec.added,
    normalizer: portableNormalizer(spec.normalizer),
    pre_tokenizer: { type: "Sequence", pretokenizers: [...spec.preTokenizers, ...wordSplit(spec)] },
    model: { type: "BPE", vocab: {}, merges: [] },
    post_processor: null,
    decoder: null,
  };
  const pipeline = new Pipeline(stages, {});
  pipeline.model = spec.alphabet === "wordpiece" ? createWordPiece(spec) : createBpe(spec);
  // The pre-tokenizer is the first stage after the search for control tokens.
  const splitter = pipeline.pre_tokenizer as NonNullable<Pipeline["pre_tokenizer"]>;
  const split = splitter.pre_tokenize_text.bind(splitter);
  splitter.pre_tokenize_text = (text, options) => split(reveal(text), options).map(checkWord);
  return pipeline;
}

function createWordPiece({ tokens, unknown = "" }: TokenizerSpec): WordPiece {
  return new WordPiece({
    type: "WordPiece",
    vocab: Object.fromEntries(tokens.flatMap((token, id) => [[token, id]])),
    unk_token: unknown,
    continuing_subword_prefix: CONTINUES,
    max_input_chars_per_word: MAX_WORD_CHARACTERS,
  });
}

/** SentencePiece merges over the whole text. Where no token spans two words, each word alone gives the same ids. */
function wordSplit({ alphabet, wholeWords, tokens }: TokenizerSpec): Stage[] {
  const separable = alphabet === "sentencepiece" && !wholeWords && !tokens.some((token) => /[^▁]▁/.test(token));
  return separable ? [isolate("▁+[^▁]*")] : [];
}

function checkWord(word: string): string {
  if (word.length <= MAX_WORD_LENGTH) return word;
  const problem = `The text has an unbroken run of length ${word.length}; the limit is ${MAX_WORD_LENGTH}.`;
  throw new LlmError("bad-prompt", problem, "break it into lines, or leave it out.");
}
