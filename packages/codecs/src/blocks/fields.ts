import type { Codes } from "../layout/layout.js";
import type { ItemField, WordField } from "./description.js";
import { type BitPlace, shuffled } from "./shuffle.js";

type Affine = Codes & { readonly kind: "affine" };

export function affine(bits: Affine["bits"], zero: number): Affine {
  return { kind: "affine", bits, zero };
}

/**
 * ggml's usual packing. `width` bytes hold `width` items in their lowest bits, the next `width` items in the bits
 * above those, and so on until the bytes are full; then the next `width` bytes start.
 */
export function striped(bits: number, width: number, firstByte = 0): BitPlace {
  const stripes = 8 / bits;
  return (item, bit) => {
    const stripe = Math.floor(item / width);
    const byte = firstByte + Math.floor(stripe / stripes) * width + (item % width);
    return 8 * byte + bits * (stripe % stripes) + bit;
  };
}

/** A plane of codes, stored from byte `at` in stripes of `width` bytes. */
export function codes(field: { at: number; items: number; bits: number; width: number }): WordField {
  const { bits, width } = field;
  return shuffled({ ...field, stored: striped(bits, width), planar: striped(bits, 4 * bits) });
}

/** A plane of one byte a group, of which a block stores the low `bits`. */
export function groupBytes(field: { at: number; items: number; bits: number; stored: BitPlace }): Required<ItemField> {
  return shuffled({ ...field, planar: striped(8, 1) });
}

export function wordsOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Int32Array {
  return new Int32Array(buffer, byteOffset, byteLength / 4);
}

/** Signed 6-bit group scales, stored with 32 added and in two parts: the low four bits and the high two. */
export function signedScales(field: { at: number; items: number; low: BitPlace; high: BitPlace }): ItemField {
  const stored: BitPlace = (item, bit) => (bit < 4 ? field.low(item, bit) : field.high(item, bit - 4));
  const biased = groupBytes({ ...field, bits: 6, stored });
  return {
    read(blocks, bytes) {
      biased.read(blocks, bytes);
      const plane = wordsOf(bytes);
      // Each byte less 32: adding 96 carries into no neighbour, and the flip takes away 128.
      for (let word = 0; word < plane.length; word++) plane[word] = (plane[word] + 0x60606060) ^ 0x80808080;
    },
    write: (blocks, plane) =>
      biased.write(
        blocks,
        plane.map((byte) => byte ^ 0x20),
      ),
  };
}

/** One f16 a block, at byte `at`. */
export function half(at: number, sign: "as stored" | "negated" = "as stored"): ItemField {
  const flip = sign === "negated" ? 0x8000 : 0;
  return {
    read({ bytes, count, stride }, plane) {
      for (let block = 0, byte = at; block < count; block++, byte += stride) {
        plane[block] = (bytes[byte] | (bytes[byte + 1] << 8)) ^ flip;
      }
    },
    write({ bytes, count, stride }, plane) {
      for (let block = 0, byte = at; block < count; block++, byte += stride) {
        bytes[byte] = plane[block];
        bytes[byte + 1] = (plane[block] ^ flip) >>> 8;
      }
    },
  };
}

/** The little-endian word at any byte. A DataView is several times slower in Node 20. */
export function wordAt(bytes: Uint8Array, at: number): number {
  return bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16) | (bytes[at + 3] << 24);
}

export function setWordAt(bytes: Uint8Array, at: number, word: number): void {
  bytes[at] = word;
  bytes[at + 1] = word >>> 8;
  bytes[at + 2] = word >>> 16;
  bytes[at + 3] = word >>> 24;
}
