import { corrupt } from "../../hub/files.js";
import { ARRAY, SCALARS, STRING, UINT64 } from "./types.js";

const MAX_NESTING = 8;

// A token can be, or start with, U+FEFF.
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** The header goes on past the bytes at hand, to `needed` at least. */
export class OutOfBytes extends Error {
  constructor(readonly needed: number) {
    super(`The header needs ${needed} bytes.`);
  }
}

/** Reads GGUF's values from the start of a file. */
export class Cursor {
  readonly #view: DataView;

  constructor(
    private readonly file: { readonly label: string },
    private readonly bytes: Uint8Array,
    public at = 0,
  ) {
    this.#view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  /** Steps over `length` bytes, and gives where they start. */
  take(length: number): number {
    const start = this.at;
    this.at += length;
    if (this.at > this.bytes.length) throw new OutOfBytes(this.at);
    return start;
  }

  u32(): number {
    return this.#view.getUint32(this.take(4), true);
  }

  u64(): number {
    return this.u32() + this.u32() * 2 ** 32;
  }

  string(): string {
    const start = this.take(this.u64());
    return decoder.decode(this.bytes.subarray(start, this.at));
  }

  value(type: number): unknown {
    if (type === STRING) return this.string();
    if (type !== ARRAY) {
      const { bytes, get } = this.#scalar(type);
      return get(this.#view, this.take(bytes));
    }
    const itemType = this.u32();
    return Array.from({ length: this.u64() }, () => (itemType === UINT64 ? this.#exactU64() : this.value(itemType)));
  }

  /** In decimal, if no number holds it: a hash's multiplier needs every bit. */
  #exactU64(): number | string {
    const value = this.#view.getBigUint64(this.take(8), true);
    return value > Number.MAX_SAFE_INTEGER ? String(value) : Number(value);
  }

  /** Steps over `count` values without making any, so a vocabulary costs nothing until it is asked for. */
  skip(type: number, count = 1, depth = 0): void {
    if (type !== STRING && type !== ARRAY) {
      this.take(count * this.#scalar(type).bytes);
      return;
    }
    if (depth > MAX_NESTING) throw corrupt(this.file, `nests arrays more than ${MAX_NESTING} deep.`);
    // Each has a length at least, so an absurd count fails here, before the loop.
    this.at = this.take(count * 8);
    for (let index = 0; index < count; index++) {
      if (type === STRING) this.take(this.u64());
      else this.skip(this.u32(), this.u64(), depth + 1);
    }
  }

  #scalar(type: number): NonNullable<(typeof SCALARS)[number]> {
    const scalar = SCALARS[type];
    if (!scalar) throw corrupt(this.file, `has a value of the unknown type ${type} near byte ${this.at}.`);
    return scalar;
  }
}
