/** How the rows of a text become one. */
export type Pooling = "mean" | "first" | "last" | "max";

/** How a checkpoint wants its texts. */
export interface InputConfig {
  /** What goes before a text, by the kind of text: `query`, `document` and the like. */
  readonly prompts: Readonly<Record<string, string>>;
  readonly defaultPrompt?: string;
  readonly lowercase?: boolean;
  /** The length that it was trained for, which may be less than its context. */
  readonly maxTokens?: number;
}

/** A matmul of the pooled row: sentence-transformers' Dense module. */
export interface Dense {
  readonly module: string;
  readonly tanh: boolean;
}

/** How a checkpoint turns a text into a vector. */
export interface EmbeddingConfig extends InputConfig {
  readonly pooling: Pooling;
  readonly dense?: readonly Dense[];
  readonly normalize: boolean;
  /** Whether a mean or a maximum leaves out the prompt's rows. */
  readonly skipsPrompt?: boolean;
}

/** How a checkpoint scores a document for a query. */
export interface ScoringConfig extends InputConfig {
  /** A language model's tokens for "yes" and perhaps "no", whose rows of its head become `cls.output`. */
  readonly answers?: readonly number[];
  /** More variables for the chat template with which a language model is asked. */
  readonly templateVariables?: Readonly<Record<string, unknown>>;
}

/** What a model gives: the next token's logits, a vector for a text, or a score for a pair of texts. */
export type Head =
  | { readonly task: "generate" }
  | { readonly task: "embed"; readonly embedding: EmbeddingConfig }
  | { readonly task: "score"; readonly scoring: ScoringConfig };
