import { ByteLevelPreTokenizer, WordPiece } from "@huggingface/tokenizers";
import { LlmError } from "../base/errors.js";
import { atOnce, eachOf, type Work } from "../base/slices.js";
import { AddedTokens } from "./added-tokens.js";
import { Bpe } from "./bpe.js";
import { ControlGuard, reveal } from "./control-guard.js";
import { MAX_TEXT_LENGTH } from "./limits.js";
import { Normalizer } from "./normalizer.js";
import { partsOf } from "./patterns.js";
import type { AddedToken, TokenizerSpec } from "./spec.js";
import { Unigram } from "./unigram.js";
import { CONTINUES, MAX_WORD_CHARACTERS } from "./wordpiece.js";
import { wordSplitter } from "./words.js";

export const BYTE_PIECE = /^<0x([0-9A-F]{2})>$/;
const BYTE_OF_CHARACTER = new Map(
  Object.entries(new ByteLevelPreTokenizer({ type: "ByteLevel" }).byte_encoder).map(([byte, character]) => [
    character,
    Number(byte),
  ]),
);
const TOOL_TAG = /^<\/?(tool_\w+|think)>$/;
/** BERT ends a word at each of these. */
const WORD_BREAK = /[ \n\t\u4E00-\u9FFF]/g;
const utf8 = new TextEncoder();

export interface EncodeOptions {
  /** Whether the text's parts have been through a guard. If not, each control token in it is read as one. */
  readonly guarded?: boolean;
  /**
   * What goes around the text's own ids. A `prompt`, the default, gets BOS once, whether or not the text has it. A
   * `whole` text, which nothing will follow, gets all that the model wants around one.
   */
  readonly frame?: "prompt" | "whole" | "none";
  /** The work stops at the first word that makes more ids than this. They are then the start of the text's. */
  readonly most?: number;
}

export class Tokenizer {
  /** The token that starts every prompt, if the model wants one. */
  readonly bos: number | undefined;
  /** The token that ends every text that is embedded, if the model wants one. */
  readonly closing: number | undefined;
  readonly pair: TokenizerSpec["pair"];
  /** Whether encoding puts a space before the text. */
  readonly addsSpace: boolean;
  /** Hides this tokenizer's control tokens from `encodeGuarded`. */
  readonly guard: ControlGuard;
  /** Also hides the tags that some tokenizers leave unflagged, with which a tool's result could end itself. */
  readonly toolGuard: ControlGuard;
  /** The text of each control token, by id. */
  readonly controls: ReadonlyMap<number, string>;
  readonly #normalizer: Normalizer;
  /** Those that are looked for in the text as it is, and those that are looked for once it is normalized. */
  readonly #added: readonly [AddedTokens, AddedTokens];
  /** Whether a text can be cut at white space before it is normalized, so that only its start need be. */
  readonly #isWordwise: boolean;
  readonly #words: ReturnType<typeof wordSplitter>;
  readonly #model: Pick<Bpe, "encode">;
  readonly #tokens: readonly string[];
  readonly #alphabet: TokenizerSpec["alphabet"];
  readonly #addedIds: ReadonlySet<number>;

  static *building(spec: TokenizerSpec): Work<Tokenizer> {
    return new Tokenizer(spec, yield* modelOf(spec));
  }

  private constructor(spec: TokenizerSpec, model: Pick<Bpe, "encode">) {
    this.bos = spec.bos;
    this.closing = spec.closing;
    this.pair = spec.pair;
    this.addsSpace = spec.addsSpace;
    this.controls = new Map(spec.added.filter(({ special }) => special).map(({ id, content }) => [id, content]));
    const tags = spec.added.map(({ content }) => content).filter((content) => TOOL_TAG.test(content));
    this.guard = new ControlGuard([...this.controls.values()]);
    this.toolGuard = new ControlGuard([...this.controls.values(), ...tags]);
    const normalizer = new Normalizer(spec.normalizer);
    const isNormalized = ({ special, normalized = !special }: AddedToken): boolean => normalized && !normalizer.isEmpty;
    const normalized = spec.added.filter(isNormalized);
    this.#normalizer = normalizer;
    this.#added = [
      new AddedTokens(spec.added.filter((token) => !isNormalized(token)).map((token) => [token.content, token])),
      new AddedTokens(normalized.map((token) => [atOnce(normalizer.normalize(token.content)), token])),
    ];
    this.#isWordwise = isBert(spec) && normalized.every(({ content }) => content.search(WORD_BREAK) < 0);
    this.#words = wordSplitter(spec);
    this.#model = model;
    this.#tokens = spec.tokens;
    this.#alphabet = spec.alphabet;
    this.#addedIds = new Set(spec.added.map(({ id }) => id));
  }

  /** The ids of a short prompt, control tokens included. */
  encode(text: string): number[] {
    return atOnce(this.encoding(text));
  }

  /** The ids of a short prompt whose parts have been through a guard. */
  encodeGuarded(text: string): number[] {
    return atOnce(this.encoding(text, { guarded: true }));
  }

  /** Makes the ids of a text of any length, a word at a time. */
  *encoding(text: string, { guarded = false, frame = "prompt", most = Infinity }: EncodeOptions = {}): Work<number[]> {
    if (text.length > MAX_TEXT_LENGTH) {
      const problem = `The text has ${text.length} characters; the limit is ${MAX_TEXT_LENGTH}.`;
      throw new LlmError("bad-prompt", problem, "pass it in shorter parts.");
    }
    const ids: number[] = [];
    for (const more of this.#idsByWord(text, guarded)) {
      for (const id of more ?? []) ids.push(id);
      if (ids.length > most) break;
      yield;
    }
    if (frame === "none") return ids;
    const whole = frame === "whole";
    if (this.bos !== undefined && (whole || ids[0] !== this.bos)) ids.unshift(this.bos);
    if (this.closing !== undefined && whole) ids.push(this.closing);
    return ids;
  }

  /** Also yields nothing, where the work on one word or section can pause. */
  *#idsByWord(text: string, guarded: boolean): Generator<readonly number[] | undefined, void, undefined> {
    let index = -1;
    for (const section of this.#added[0].split(text)) {
      index++;
      if (typeof section === "number") yield [section];
      if (typeof section === "number" || section === "") continue;
      for (const part of this.#isWordwise ? partsOf(section, WORD_BREAK) : [section]) {
        for (const piece of this.#added[1].split(yield* this.#normalizer.normalize(part))) {
          if (typeof piece === "number") yield [piece];
          if (typeof piece === "number" || piece === "") continue;
          const plain = guarded ? yield* reveal(piece) : piece;
          for (const word of this.#words(plain, index)) yield yield* this.#model.encode(word);
        }
      }
    }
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
    if (this.#addedIds.has(id)) return utf8.encode(token);
    const bytes = new Uint8Array(token.length);
    for (let index = 0; index < token.length; index++) {
      const byte = BYTE_OF_CHARACTER.get(token[index]);
      if (byte === undefined) return utf8.encode(token);
      bytes[index] = byte;
    }
    return bytes;
  }
}

function isBert({ normalizer, preTokenizers }: TokenizerSpec): boolean {
  const splitsAtIdeographs = normalizer?.type === "BertNormalizer" && normalizer.handle_chinese_chars === true;
  return splitsAtIdeographs && preTokenizers[0]?.type === "BertPreTokenizer";
}

function* modelOf(spec: TokenizerSpec): Work<Pick<Bpe, "encode">> {
  const { alphabet, order } = spec;
  if ("logProbabilities" in order) return yield* Unigram.building(spec, order.logProbabilities);
  return yield* alphabet === "wordpiece" ? wordPieceOf(spec) : Bpe.building(spec, order);
}

function* wordPieceOf({ tokens, unknown = "" }: TokenizerSpec): Work<Pick<Bpe, "encode">> {
  const model = new WordPiece({
    type: "WordPiece",
    vocab: {},
    unk_token: unknown,
    continuing_subword_prefix: CONTINUES,
    max_input_chars_per_word: MAX_WORD_CHARACTERS,
  });
  yield* eachOf(tokens, (token, id) => model.tokens_to_ids.set(token, id));
  return {
    *encode(word) {
      yield;
      return model.encode([word]).flatMap((piece) => model.tokens_to_ids.get(piece) ?? []);
    },
  };
}
