import type { Schema } from "../../grammar/schema.js";

/** A function that the model may call. */
export interface Tool {
  /** Up to 128 letters, digits, `_`, `-` and `.`. */
  readonly name: string;
  readonly description?: string;
  /** The schema of its arguments, an object. By default it takes none. */
  readonly parameters?: Schema;
  /** `false` passes over the keywords of `parameters` that cannot be enforced. By default they are refused. */
  readonly strict?: boolean;
}

export interface ToolOptions {
  readonly tools?: readonly Tool[];
  /** Whether the model may call tools (`auto`, the default), may not, must, or must call this one. */
  readonly toolChoice?: "auto" | "none" | "required" | { readonly name: string };
  /** `false` allows one call in an answer. By default there may be several, if the model's syntax has room. */
  readonly parallelToolCalls?: boolean;
}
