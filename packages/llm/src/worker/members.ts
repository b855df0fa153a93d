import type { ModelSource } from "../checkpoint/checkpoint.js";
import type { Generation } from "../generation/result.js";
import type { StandardSchema } from "../grammar/schema.js";
import type { LoadOptions } from "../runtime/load.js";
import type { Model } from "../runtime/model.js";

/** What `loadModel` takes, but for `gpu`: an object that cannot be sent to a worker. */
export type WorkerLoadOptions = Omit<LoadOptions, "gpu">;

/** Holds `false` if `T` has a part that no message can carry. An argument's signal and listeners are sent apart. */
type Crosses<T, Depth extends unknown[] = []> = Depth["length"] extends 6
  ? true
  : T extends StandardSchema | Blob | URL | ArrayBuffer | ArrayBufferView
    ? true
    : T extends CallableFunction
      ? false
      : T extends readonly unknown[]
        ? Crosses<T[number], [...Depth, 0]>
        : T extends object
          ? Crosses<T[Exclude<keyof T, Depth extends [] ? "signal" | `on${string}` : never>], [...Depth, 0]>
          : true;

type IfCrosses<T, Kind> = false extends Crosses<T> ? never : Kind;

type KindOf<Member> = Member extends (...args: infer Args) => infer Result
  ? Result extends Generation
    ? IfCrosses<Args[number], "generation">
    : Result extends AsyncGenerator<infer Item>
      ? IfCrosses<Args[number] | Item, "stream">
      : Result extends Promise<infer Value>
        ? IfCrosses<Args[number] | Value, "promise">
        : never
  : IfCrosses<Member, "value">;

/** The worker's end of the model, which a page reaches by name. */
export interface Members extends Omit<Model, "executor" | "prepare"> {
  /** Gives only the tokens. */
  prepare(...args: Parameters<Model["prepare"]>): Promise<readonly number[]>;
  load(source: ModelSource | undefined, options: WorkerLoadOptions): Promise<void>;
  destroyDevice(): Promise<void>;
}

/**
 * How each member crosses. A new member of `Model` does not compile until it has a line here. If its kind is `never`,
 * it cannot cross as it is: make it asynchronous, and its arguments and result plain data.
 */
export const MEMBERS: { readonly [Name in keyof Members]-?: KindOf<Members[Name]> } = {
  name: "value",
  backend: "value",
  contextLength: "value",
  occupancy: "value",
  memoryBytes: "value",
  vocabularySize: "value",
  embeds: "value",
  reranks: "value",
  hasChatTemplate: "value",
  recommendedSampling: "value",
  tokenize: "promise",
  detokenize: "promise",
  tokenBytes: "promise",
  generate: "generation",
  chat: "generation",
  logits: "stream",
  logprobs: "stream",
  prepare: "promise",
  embed: "promise",
  rerank: "promise",
  dispose: "promise",
  load: "promise",
  destroyDevice: "promise",
};
