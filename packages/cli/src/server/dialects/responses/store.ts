import type { ChatMessage } from "@plumbline/llm";
import { LRUCache } from "lru-cache";
import { partsOf } from "../../core/messages.js";
import { ApiError, quote } from "../../http/api-error.js";
import { jsonText } from "../../http/json-text.js";
import type { GivenTool } from "./tools.js";

const MAX_RESPONSES = 1000;
const MAX_ITEMS = 20_000;
/** Of the responses with their conversations, and as many again of the items. */
const MAX_CHARACTERS = 2 ** 24;
/** A byte of an image counts for this much of a character, which leaves room for 128 MiB of them. */
const IMAGE_WEIGHT = 1 / 8;
/** What a message or a call counts for beside its text. */
const OVERHEAD = 64;

/** An item of a response's output, as it was sent. */
export interface OutputItem {
  readonly id: string;
  readonly [field: string]: unknown;
}

export interface Conversation {
  /** Without the instructions, which a later request does not inherit. */
  readonly turns: readonly ChatMessage[];
  /** The tools that its items have brought. */
  readonly tools: readonly GivenTool[];
}

interface Stored {
  /** As JSON. */
  readonly response: string;
  readonly itemIds: readonly string[];
  /** Its own answer included. */
  readonly conversation: Conversation;
}

function lengthOf({ content, reasoning = "", toolCallId = "", toolCalls = [] }: ChatMessage): number {
  const lengths = partsOf(content).map((part) =>
    part.type === "text" ? part.text.length : Math.ceil((part.image as Uint8Array).length * IMAGE_WEIGHT),
  );
  const own = lengths.reduce((sum, length) => sum + length, OVERHEAD) + reasoning.length + toolCallId.length;
  return toolCalls.reduce((sum, call) => sum + OVERHEAD + `${call.id}${call.name}${call.arguments}`.length, own);
}

function missing(what: string, id: string, param: string): ApiError {
  const problem = `There is no ${what} ${quote(id)}; this server keeps only its latest, in memory.`;
  return new ApiError(
    "response_not_found",
    problem,
    "send the whole conversation as input, with store set to false.",
    param,
  );
}

/** Keeps the latest responses, for the requests that go on from one or refer to its items. The least used go first. */
export class ResponseStore {
  readonly #responses = new LRUCache<string, Stored>({
    max: MAX_RESPONSES,
    maxSize: MAX_CHARACTERS,
    sizeCalculation: ({ response, conversation: { turns, tools } }) =>
      turns.reduce((sum, each) => sum + lengthOf(each), response.length + jsonText(tools).length),
  });
  readonly #items = new LRUCache<string, string>({
    max: MAX_ITEMS,
    maxSize: MAX_CHARACTERS,
    sizeCalculation: ({ length }) => length,
  });

  keep(response: { readonly id: string; readonly output: readonly OutputItem[] }, conversation: Conversation): void {
    const { id, output } = response;
    this.#responses.set(id, { response: jsonText(response), itemIds: output.map((item) => item.id), conversation });
    for (const item of output) this.#items.set(item.id, jsonText(item));
  }

  response(id: string, param: string): Stored {
    const found = this.#responses.get(id);
    if (found) return found;
    throw missing("response", id, param);
  }

  /** As JSON. */
  item(id: string, param: string): string {
    const found = this.#items.get(id);
    if (found) return found;
    throw missing("item", id, param);
  }

  delete(id: string): void {
    for (const itemId of this.response(id, "response_id").itemIds) this.#items.delete(itemId);
    this.#responses.delete(id);
  }
}
