/**
 * How kernels read a block format, which is repacked into it without loss:
 *
 *     value = factor · superScale · groupScale · (level(code) − zero) + superOffset · groupOffset
 *
 * Each term has its own type and grouping, and any may be absent: a scale then counts as 1, and a zero as 0. Without
 * `superOffsets` nothing is added. Kernels are written against this, never against a format.
 */
export interface Layout {
  readonly codes: Codes;
  /** A power of two. It lets integer levels or scales stand for fractions. */
  readonly factor?: number;
  readonly superScales?: Term<FloatType>;
  readonly groupScales?: Term<SmallType>;
  readonly zeros?: Term<"i8" | "u8" | "u4">;
  readonly superOffsets?: Term<FloatType>;
  readonly groupOffsets?: Term<SmallType>;
}

/** What a code stands for. All but `e4m3` give levels that are signed bytes, as an integer matmul needs. */
export type Codes =
  /** level = code − zero. An 8-bit code is a signed level itself, and its `zero` is 0. */
  | { readonly kind: "affine"; readonly bits: 1 | 2 | 3 | 4 | 5 | 6 | 8; readonly zero: number }
  /** level = table[code]. */
  | { readonly kind: "table"; readonly bits: 1 | 2 | 4; readonly table: readonly number[] }
  /** level = the code's E4M3 value, which is never NaN. */
  | { readonly kind: "e4m3"; readonly bits: 8 }
  /** A code chooses `size` levels at once. With `signs`, those are positive, and each value has a bit that negates it. */
  | {
      readonly kind: "codebook";
      readonly bits: 8 | 9 | 10 | 11 | 12;
      readonly size: 4 | 8;
      /** The levels of each code in turn. */
      readonly vectors: Int8Array;
      readonly signs: boolean;
    };

export type FloatType = "f32" | "f16" | "bf16";
/** `odd4` is 2n + 1 for a 4-bit n. `e4m3` is not negative, and never NaN: 0x7f is 480. */
export type SmallType = "i8" | "u8" | "u4" | "odd4" | "e4m3";

/** One number for each `group` consecutive values: a multiple of 32, or for a small type also 16. */
export interface Term<Type extends FloatType | SmallType = FloatType | SmallType> {
  readonly type: Type;
  readonly group: number;
}

export const TERMS = ["superScales", "superOffsets", "groupScales", "groupOffsets", "zeros"] as const;
export type TermName = (typeof TERMS)[number];

/**
 * Values in a `Layout`, each plane in the order of the values. A plane that the layout lacks is empty. A term's plane
 * has the bits of its numbers, and those of under a byte fill it from the lowest bit.
 *
 * A code plane of b bits holds 32 values in b words. Values 4q to 4q + 3 are the four bytes, lowest first, of
 * `(words[q % b] >>> (b * Math.floor(q / b))) & mask`, where `mask` has the low b bits of each byte set.
 * So a shift and a mask give four codes, ready for a packed dot product.
 */
export interface Planes extends Readonly<Record<TermName, Uint8Array | Uint16Array | Uint32Array>> {
  /** A code plane of each code's lowest 1, 2, 4 or 8 bits. With a codebook: each code's low byte, in order. */
  readonly low: Uint32Array;
  /** A code plane of the other bits. With a codebook: one of the signs. */
  readonly high: Uint32Array;
  /** The bits of a codebook's codes above their low byte, packed as a term's numbers are. */
  readonly highIndices: Uint8Array;
}
