import { quote } from "../../base/errors.js";
import type { Work } from "../../base/slices.js";
import { corrupt } from "../../hub/files.js";
import type { GgufMetadata } from "../source.js";
import { Cursor } from "./cursor.js";
import { ARRAY, STRING } from "./types.js";
import { type MetadataValue, type MetadataValues, plainValue } from "./writer.js";

/** Keeps a header's bytes, and decodes a value only when it is asked for. */
export class Metadata implements GgufMetadata {
  /** `places` says where each key's type and value start. */
  constructor(
    private readonly file: { readonly label: string },
    private readonly bytes: Uint8Array,
    private readonly places: ReadonlyMap<string, number>,
    private readonly changes: ReadonlyMap<string, MetadataValue | undefined> = new Map(),
  ) {}

  /** A copy with these values. `undefined` removes a key. */
  with(changes: MetadataValues): Metadata {
    return new Metadata(this.file, this.bytes, this.places, new Map([...this.changes, ...Object.entries(changes)]));
  }

  /** A copy for another `general.architecture`, with the stored keys moved under its name. */
  asArchitecture(name: string): Metadata {
    const prefix = `${this.string("general.architecture")}.`;
    const moved = (key: string): string => (key.startsWith(prefix) ? `${name}.${key.slice(prefix.length)}` : key);
    const places = new Map([...this.places].map(([key, place]) => [moved(key), place]));
    return new Metadata(this.file, this.bytes, places, this.changes).with({ "general.architecture": name });
  }

  keys(): string[] {
    const all = new Set([...this.places.keys(), ...this.changes.keys()]);
    return [...all].filter((key) => !this.changes.has(key) || this.changes.get(key) !== undefined);
  }

  get(key: string): unknown {
    if (this.changes.has(key)) return plainValue(this.changes.get(key));
    const place = this.places.get(key);
    if (place === undefined) return undefined;
    const cursor = new Cursor(this.file, this.bytes, place);
    return cursor.value(cursor.u32());
  }

  *decoding(keys: readonly string[]): Work<Metadata> {
    const decoded: Record<string, string[]> = {};
    for (const key of keys.filter((each) => this.places.has(each) && !this.changes.has(each))) {
      const cursor = new Cursor(this.file, this.bytes, this.places.get(key));
      if (cursor.u32() !== ARRAY || cursor.u32() !== STRING) continue;
      decoded[key] = [];
      for (let left = cursor.u64(); left > 0; left--) {
        decoded[key].push(cursor.string());
        if (left % 1024 === 0) yield;
      }
    }
    return this.with(decoded);
  }

  /** A value with the type that the file gives it, for copying into another. */
  copy(key: string): MetadataValue | undefined {
    if (this.changes.has(key)) return this.changes.get(key);
    const place = this.places.get(key) as number;
    const cursor = new Cursor(this.file, this.bytes, place);
    cursor.skip(cursor.u32());
    return { stored: this.bytes.subarray(place, cursor.at) };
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
