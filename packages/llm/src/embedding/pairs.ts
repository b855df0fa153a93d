// How a query and a document become one input of a reranker. All their texts have been through the tokenizer's guard.
import { LlmError } from "../base/errors.js";
import { inSlices } from "../base/slices.js";
import { Tally, toValue } from "../chat/data.js";
import type { Dict } from "../chat/jinja/values.js";
import type { ChatFormat } from "../chat/prompt.js";
import { unsupported } from "../formats/settings.js";
import type { ScoringConfig } from "../models/parts/head.js";
import { NO_GUARD } from "../text/control-guard.js";
import type { Tokenizer } from "../text/tokenizer.js";
import type { Input } from "./last-rows.js";

interface Request {
  readonly tokenizer: Tokenizer;
  readonly query: string;
  readonly prompt: string | undefined;
  /** How far a text is tokenized. */
  readonly most: number;
  readonly signal: AbortSignal | undefined;
}

interface Pair {
  /** In tokens, counted no further than `most`. */
  readonly length: number;
  /** The pair, cut to this many tokens if it has more; undefined if that would leave nothing of the document. */
  within(limit: number): Input | undefined;
}

type PairWith = (document: string) => Promise<Pair>;

function encode({ tokenizer, most, signal }: Request, text: string): Promise<number[]> {
  return inSlices(tokenizer.encoding(text, { guarded: true, frame: "none", most }), signal);
}

/** How many tokens each of two texts keeps. As in transformers, the longer one is cut first. */
function shares(query: number, document: number, room: number): [query: number, document: number] {
  const shorter = Math.min(query, document, Math.floor(room / 2));
  return query > document ? [room - shorter, shorter] : [shorter, room - shorter];
}

/** The two texts side by side, between the tokenizer's markers. */
export async function crossEncoderPairs(request: Request): Promise<PairWith> {
  const { bos, closing, pair } = request.tokenizer;
  if (bos === undefined || closing === undefined || !pair) {
    throw unsupported("The reranker's tokenizer does not say how to join a query and a document.");
  }
  const markers = 2 + pair.between.length;
  const query = await encode(request, (request.prompt ?? "") + request.query);
  return async (text) => {
    const document = await encode(request, text);
    const length = markers + query.length + document.length;
    function within(limit: number): Input | undefined {
      if (length > limit && limit < markers + 2) return undefined;
      const [first, second] = length > limit ? shares(query.length, document.length, limit - markers) : [];
      const start = [bos as number, ...query.slice(0, first), ...(pair?.between ?? [])];
      const tokens = [...start, ...document.slice(0, second), closing as number];
      return { tokens, secondPart: pair?.isTyped ? start.length : tokens.length };
    }
    return { length, within };
  };
}

/** A noncharacter, which stands for the document to show what a template puts around one. */
const DOCUMENT = "\uFDD2";
const INSTRUCTION = /(?<=<Instruct>: ).*|\{query\}|\{document\}/g;

/** A GGUF has a prompt with two blanks. A folder has a chat template, which takes the texts as messages. */
function writerOf(
  { query, prompt }: Request,
  { namedTemplates, chatTemplate, namedTokens }: ChatFormat,
  { answers, templateVariables }: ScoringConfig,
): (document: string) => Promise<string> {
  const blanks = namedTemplates?.rerank;
  if (blanks !== undefined) {
    if (prompt !== undefined && !blanks.includes("<Instruct>: ")) {
      throw new LlmError(
        "bad-option",
        "This reranker's prompt has no place for an instruction.",
        "leave `prompt` out.",
      );
    }
    return async (document) =>
      blanks.replace(INSTRUCTION, (found) =>
        found === "{query}" ? query : found === "{document}" ? document : (prompt ?? found),
      );
  }
  if (chatTemplate === undefined || !answers) {
    throw unsupported("The reranker has no template for its prompt.", "convert or download it again.");
  }
  return async (document) => {
    const [{ render }, { templateError }] = await Promise.all([
      import("../chat/render.js"),
      import("../chat/template.js"),
    ]);
    const said = Object.entries({ ...(prompt && { system: prompt }), query, document });
    const messages = said.map(([role, content]) => ({ role, content }));
    const variables = { ...namedTokens, add_generation_prompt: false, ...templateVariables, messages };
    const outcome = await render(chatTemplate, toValue(variables, NO_GUARD, new Tally()) as Dict);
    if (typeof outcome === "string") return outcome;
    throw templateError("failed", Object.values(outcome).join());
  };
}

/** A question for a language model. When it is cut, the document loses its end, and the words after it stay. */
export async function promptedPairs(request: Request, format: ChatFormat, config: ScoringConfig): Promise<PairWith> {
  const write = writerOf(request, format, config);
  const outline = await write(DOCUMENT);
  const at = outline.lastIndexOf(DOCUMENT);
  if (at < 0) throw unsupported("The reranker's template leaves out the document.", "convert or download it again.");
  const [opening, ending] = [await encode(request, outline.slice(0, at)), await encode(request, outline.slice(at + 1))];
  return async (document) => {
    const tokens = await encode(request, await write(document));
    function within(limit: number): Input | undefined {
      if (tokens.length <= limit) return { tokens };
      const kept = limit - ending.length;
      return kept > opening.length ? { tokens: [...tokens.slice(0, kept), ...ending] } : undefined;
    }
    return { length: tokens.length, within };
  };
}
