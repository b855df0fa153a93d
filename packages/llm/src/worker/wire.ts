import { CodecError } from "@plumbline/codecs/internal";
import { ExecutorError, GpuError } from "@plumbline/executor/internal";
import { PlumblineError, VocabError } from "@plumbline/vocab";
import { LlmError } from "../base/errors.js";
import type { GenerationResult } from "../generation/result.js";
import type { Members } from "./members.js";

/** A call of a member. Its options' signal and listeners stay on the page, and are named in `live`. */
export interface Call {
  readonly name: keyof Members;
  readonly args: unknown[];
  readonly live: { readonly at: number; readonly key: string; readonly listener?: number }[];
  readonly aborted: boolean;
  /** What a relative URL is relative to. */
  readonly base: string;
}

/** What a page asks of its worker. Each call that starts is ended. */
export interface WorkerSide {
  start(id: number, call: Call): Promise<unknown>;
  next(id: number): Promise<IteratorResult<unknown>>;
  abort(id: number): void;
  end(id: number): Promise<GenerationResult | undefined>;
}

export interface PageSide {
  tell(listener: number, args: unknown[]): void;
  /** Data that the worker's script leaves out, or nothing if it cannot be fetched. */
  piece(name: string): Promise<string | undefined>;
  /** The load is about to fail for want of this code, which only a new worker can be given. */
  lacksCode(name: string): void;
}

/** A message from the worker, with the model's values as they were when it was sent. */
export interface Envelope {
  readonly message: unknown;
  readonly values: Partial<Members>;
  /** The errors within `message`, whose class and fields a structured clone drops. */
  readonly errors: { readonly error: Error; readonly type: number; readonly fields: object }[];
}

/** Subclasses first. They go by their place, since a minifier changes their names. */
const ERROR_TYPES = [LlmError, GpuError, ExecutorError, CodecError, VocabError, PlumblineError];

/**
 * A deep copy of arrays and plain objects, after `replace` has seen each value. A structured clone refuses a `Proxy`,
 * and that is what Vue, MobX and Svelte keep a list of messages in.
 */
export function copyOf(original: unknown, replace: (value: unknown) => unknown, seen = new Map()): unknown {
  const value = replace(original);
  if (typeof value !== "object" || value === null) return value;
  if (seen.has(value)) return seen.get(value);
  if (!Array.isArray(value) && Object.prototype.toString.call(value) !== "[object Object]") return value;
  // With no prototype, a key named __proto__ is a key like any other.
  const copy = Array.isArray(value) ? [] : Object.create(null);
  seen.set(value, copy);
  for (const [key, each] of Object.entries(value)) copy[key] = copyOf(each, replace, seen);
  return copy;
}

export function scriptNotFetched(cause?: unknown): LlmError {
  const problem = "A script of the model's worker could not be fetched.";
  return new LlmError("download-failed", problem, "check the connection, and reload the page.", { cause });
}

export function seal(original: unknown, values: Envelope["values"]): Envelope {
  const errors: Envelope["errors"] = [];
  function replace(value: unknown): unknown {
    // A clone takes a view's whole buffer, which for one row of logits is all the rows of a step.
    if (ArrayBuffer.isView(value) && value.byteLength < value.buffer.byteLength) return (value as Uint8Array).slice();
    if (!(value instanceof PlumblineError)) return value;
    const error = Object.assign(new Error(value.message), { stack: value.stack });
    const type = ERROR_TYPES.findIndex((each) => value instanceof each);
    const fields = { ...value, ...(value.cause instanceof Error && { cause: replace(value.cause) }) };
    errors.push({ error, type, fields });
    return error;
  }
  return { message: copyOf(original, replace), values, errors };
}

export function unseal({ message, errors }: Envelope): unknown {
  for (const { error, type, fields } of errors) {
    const { prototype, name } = ERROR_TYPES[type];
    Object.assign(Object.setPrototypeOf(error, prototype), fields, { name });
  }
  return message;
}
