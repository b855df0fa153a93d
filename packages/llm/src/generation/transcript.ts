import type { Detokenizer } from "../text/detokenizer.js";
import type { Delta, ReplyReader } from "./reply.js";
import type { ChosenLogprob, Chunk, GenerationResult, ToolCall } from "./result.js";
import { type Opening, StopStrings } from "./stop-strings.js";

/** How a request's tokens are read. */
export interface Transcription {
  /** Absent if the model has no tokenizer; then every text is empty. */
  readonly detokenizer: Detokenizer | undefined;
  readonly reader: ReplyReader;
  readonly stop: readonly string[];
  /** Reads the value that the text opens with, which no stop string may cut. */
  readonly opening?: Opening;
  /** One for each token, by the time that it arrives. */
  readonly logprobs?: readonly ChosenLogprob[];
}

/** Turns tokens into chunks, and adds up those that the caller has been given. */
export class Transcript {
  readonly #source: Transcription;
  readonly #reader: ReplyReader;
  readonly #stops: StopStrings;
  readonly #toolCalls: ToolCall[] = [];
  #text = "";
  #reasoning = "";
  #tokens = 0;
  #reasoningTokens = 0;
  /** The latest token, which has not been released. */
  #pending: (Delta & { readonly token: number }) | undefined;

  constructor(source: Transcription) {
    this.#source = source;
    this.#reader = source.reader;
    this.#stops = new StopStrings(source.stop, source.opening);
  }

  /** Whether a stop string has ended the text. */
  get stopped(): boolean {
    return this.#stops.stopped;
  }

  /** Whether text is held back. That must leave with the last token, so a chunk waits to see if another follows. */
  get holding(): boolean {
    return this.#stops.holding || this.#reader.holding || (this.#source.detokenizer?.holding ?? false);
  }

  get hasPending(): boolean {
    return this.#pending !== undefined;
  }

  get usage(): Pick<GenerationResult["usage"], "completionTokens" | "reasoningTokens"> {
    return { completionTokens: this.#tokens, reasoningTokens: Math.min(this.#reasoningTokens, this.#tokens) };
  }

  get contents(): Pick<GenerationResult, "text" | "reasoning" | "toolCalls" | "logprobs" | "stopString"> {
    const logprobs = this.#source.logprobs?.slice(0, this.#tokens);
    const stopString = this.#stops.found;
    const written = { text: this.#text, reasoning: this.#reasoning, toolCalls: this.#toolCalls };
    return { ...written, ...(logprobs && { logprobs }), ...(stopString && { stopString }) };
  }

  push(token: number): void {
    const wasReasoning = this.#reader.isReasoning;
    const delta = this.#reader.push(this.#source.detokenizer?.push(token) ?? "");
    // Reasoning comes first, so every token up to here is part of it or of its marker.
    if (wasReasoning || this.#reader.isReasoning || delta.reasoning) this.#reasoningTokens = this.#tokens + 1;
    const text = this.#stops.push(delta.text) + (delta.toolCalls.length > 0 ? this.#stops.flush() : "");
    this.#pending = { token, text, reasoning: delta.reasoning, toolCalls: delta.toolCalls };
  }

  /** Adds all that is held back to the pending token. */
  end(): void {
    if (!this.#pending || this.stopped) return;
    const { token, text, reasoning, toolCalls } = this.#pending;
    const rest = this.#reader.push(this.#source.detokenizer?.flush() ?? "", { last: true });
    this.#pending = {
      token,
      text: text + this.#stops.push(rest.text) + this.#stops.flush(),
      reasoning: reasoning + rest.reasoning,
      toolCalls: [...toolCalls, ...rest.toolCalls],
    };
  }

  /** The pending token's chunk. */
  release(): Chunk {
    const { token, text, reasoning, toolCalls } = this.#pending as Delta & Chunk;
    const scores = this.#source.logprobs?.[this.#tokens];
    this.#pending = undefined;
    this.#tokens++;
    this.#text += text;
    this.#reasoning += reasoning;
    for (const { index, id = "", name = "", arguments: more } of toolCalls) {
      const call = this.#toolCalls[index] ?? { id, name, arguments: "" };
      this.#toolCalls[index] = { ...call, arguments: call.arguments + more };
    }
    return {
      token,
      text,
      ...(reasoning !== "" && { reasoning }),
      ...(toolCalls.length > 0 && { toolCalls }),
      ...(scores && { bytes: scores.bytes, logprob: scores.logprob, topLogprobs: scores.topLogprobs }),
    };
  }
}
