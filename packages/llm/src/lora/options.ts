import { isObject, type Rule } from "../base/checks.js";
import type { ModelSource } from "../checkpoint/checkpoint.js";

export interface LoraOption {
  /**
   * The LoRA adapter for this request: a name from the load's `adapters`, a source, or `false` for none. By default it
   * is the load's `lora`. The first use of a new source reloads the model.
   */
  readonly lora?: ModelSource | false;
}

export interface AdapterOptions {
  /** A LoRA adapter, as PEFT's folder or a GGUF, for every request that chooses no other. It may name one of `adapters`. */
  readonly lora?: ModelSource;
  /** More adapters, by the names that a request's `lora` chooses them by. */
  readonly adapters?: Readonly<Record<string, ModelSource>>;
}

export function isSource(value: unknown): boolean {
  const blobs = [value].flat();
  const isBlobs = blobs.length > 0 && blobs.every((blob) => blob instanceof Blob);
  return isBlobs || value instanceof URL || (typeof value === "string" && value !== "");
}

export const LORA: Rule = {
  expected: "an adapter's name or source, or false",
  accepts: (value) => value === false || isSource(value),
};

export const ADAPTER_RULES: Record<keyof AdapterOptions, Rule> = {
  lora: { expected: "an adapter's source", accepts: isSource },
  adapters: {
    expected: "an object of adapters' sources by name",
    accepts: (value) => isObject(value) && Object.values(value).every(isSource),
  },
};
