/** A token, and the natural logarithm of the probability that the model gave it. */
export interface TokenLogprob {
  readonly token: number;
  /** Its bytes as UTF-8, with U+FFFD for part of a character. */
  readonly text: string;
  readonly bytes: readonly number[];
  readonly logprob: number;
}

/** A generated token, with the likeliest tokens at its place, likeliest first. */
export interface ChosenLogprob extends TokenLogprob {
  readonly topLogprobs: readonly TokenLogprob[];
}

export interface ToolCall {
  readonly id: string;
  readonly name: string;
  /** A JSON object, as text. It is whole unless the answer was cut short. */
  readonly arguments: string;
}

/** A piece of a tool call. The first piece of each has its `id` and `name`. */
export interface ToolCallDelta {
  /** Which of the answer's calls this is. */
  readonly index: number;
  readonly id?: string;
  readonly name?: string;
  /** More of the arguments' JSON text. */
  readonly arguments: string;
}

/** What one token adds to an answer. That is nothing while a character, a stop string or a marker may be starting. */
export interface Chunk {
  readonly token: number;
  readonly text: string;
  readonly reasoning?: string;
  readonly toolCalls?: readonly ToolCallDelta[];
  /** The token's own bytes. This and the two below are set if `logprobs` is. */
  readonly bytes?: readonly number[];
  readonly logprob?: number;
  readonly topLogprobs?: readonly TokenLogprob[];
}

export interface GenerationResult<Output = unknown> {
  /** The chunks' texts, joined: the answer, without reasoning or tool calls. */
  readonly text: string;
  readonly reasoning: string;
  readonly toolCalls: readonly ToolCall[];
  /** The value that `schema` asked for. It is set when `finishReason` is `stop`. */
  readonly object?: Output;
  /** One for each chunk, if `logprobs` is set. */
  readonly logprobs?: readonly ChosenLogprob[];
  /**
   * `stop`: an end token or a stop string. `tool-calls`: an end token after calls. `length`: `maxTokens` or a full
   * context. `abort`: a signal or a `break`.
   */
  readonly finishReason: "stop" | "length" | "tool-calls" | "abort";
  /** Which of the `stop` strings ended the answer, if one did. */
  readonly stopString?: string;
  readonly usage: {
    readonly promptTokens: number;
    /** How many of the prompt's tokens were already in the cache. */
    readonly cachedTokens: number;
    readonly completionTokens: number;
    /** How many of the completion's tokens were reasoning. */
    readonly reasoningTokens: number;
  };
  readonly timings: {
    /** Until the first token. */
    readonly promptMs: number;
    /** From the first token to the last. */
    readonly decodeMs: number;
  };
}

/** An answer as it is generated. Work starts when it is first read, and errors are thrown from there. */
export interface Generation<Output = unknown> extends AsyncGenerator<Chunk, void, undefined> {
  /** Set when the stream ends, unless by an error. */
  readonly result: GenerationResult<Output> | undefined;
  /** Reads the rest of the stream, and gives its result. */
  collect(): Promise<GenerationResult<Output>>;
}
