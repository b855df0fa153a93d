import { quote } from "../../base/errors.js";
import { corrupt } from "../../hub/files.js";
import type { GgufMetadata } from "../source.js";
import { Cursor } from "./cursor.js";

/** Keeps a header's bytes, and decodes a value only when it is asked for. */
export class Metadata implements GgufMetadata {
  /** `places` says where each key's type and value start. */
  constructor(
    private readonly file: { readonly label: string },
    private readonly bytes: Uint8Array,
    private readonly places: ReadonlyMap<string, number>,
  ) {}

  keys(): string[] {
    return [...this.places.keys()];
  }

  get(key: string): unknown {
    const place = this.places.get(key);
    if (place === undefined) return undefined;
    const cursor = new Cursor(this.file, this.bytes, place);
    return cursor.value(cursor.u32());
  }

  /** A value's type and contents as the file has them, for copying into another. */
  stored(key: string): Uint8Array {
    const place = this.places.get(key) as number;
    const cursor = new Cursor(this.file, this.bytes, place);
    cursor.skip(cursor.u32());
    return this.bytes.subarray(place, cursor.at);
  }

  string(key: string): string | undefined {
    return this.#typed(key, "a string", (value) => typeof value === "string");
  }

  number(key: string): number | undefined {
    return this.#typed(key, "a number", (value) => typeof value === "number");
  }

  boolean(key: string): boolean | undefined {
    return this.#typed(key, "true or false", (value) => typeof value === "boolean");
  }

  strings(key: string): string[] | undefined {
    return this.#typed(key, "an array of strings", (value) => isArrayOf("string", value));
  }

  numbers(key: string): number[] | undefined {
    return this.#typed(key, "an array of numbers", (value) => isArrayOf("number", value));
  }

  #typed<T>(key: string, expected: string, fits: (value: unknown) => boolean): T | undefined {
    const value = this.get(key);
    if (value === undefined || fits(value)) return value as T | undefined;
    throw corrupt(this.file, `has ${quote(value)} for ${quote(key)}; expected ${expected}.`);
  }
}

/** A GGUF array's items are all of one type. */
function isArrayOf(type: "string" | "number", value: unknown): boolean {
  return Array.isArray(value) && (value.length === 0 || typeof value[0] === type);
}
