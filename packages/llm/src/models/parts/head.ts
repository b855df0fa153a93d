/** How the rows of a text become one. */
export type Pooling = "mean" | "first" | "last" | "max";

/** How a checkpoint turns a text into a vector. */
export interface EmbeddingConfig {
  readonly pooling: Pooling;
  readonly normalize: boolean;
  /** What goes before a text, by the kind of text: `query`, `document` and the like. */
  readonly prompts: Readonly<Record<string, string>>;
  readonly defaultPrompt?: string;
  /** Whether a mean or a maximum leaves out the prompt's rows. */
  readonly skipsPrompt?: boolean;
  readonly lowercase?: boolean;
  /** The length that it was trained for, which may be less than its context. */
  readonly maxTokens?: number;
}

/** What a model gives: the next token's logits, a vector for a text, or a score for a pair of texts. */
export type Head =
  { readonly task: "generate" | "score" } | { readonly task: "embed"; readonly embedding: EmbeddingConfig };
