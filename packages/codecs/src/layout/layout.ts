/**
 * The one execution layout that every block format is repacked into, without loss:
 *
 *     value = superScale · groupScale · level(code) + superOffset · groupOffset
 *
 * An absent scale counts as 1. With no `offset`, the second term is absent; with an offset but no
 * group scale, `groupOffset` counts as 1. Kernels are written against this, never against a format.
 */
export interface Layout {
  /** Bits of a code in the low plane. */
  readonly lowBits: 2 | 4 | 8;
  /** Bits of a code in the high plane: code = low | high << lowBits. */
  readonly highBits: 0 | 1 | 2;
  /** level(code) = code − zero. An 8-bit code is a signed level itself, and its `zero` is 0. */
  readonly zero: number;
  /** If present, level(code) = table[code]: 16 signed 8-bit integers. */
  readonly table?: readonly number[];
  /** If true, level(code) is the E4M3 value of an 8-bit code, which is never NaN. No integer product can take it. */
  readonly e4m3Codes?: boolean;
  /** If present, a power of two that multiplies the first term: it lets a table of integers stand for halves. */
  readonly factor?: number;
  /** Values that share a group scale. Equal to `superGroup` where there is none. */
  readonly group: 16 | 32 | 64 | 128 | 256;
  /**
   * One byte a group. `i8`: a signed scale, with the offset (0 to 127) in a plane of its own. `u4`: the scale in
   * the low nibble and the offset in the high one. `e4m3`: a non-negative float, never NaN (0x7f is 480).
   */
  readonly groupScale: "none" | "i8" | "u4" | "e4m3";
  readonly superGroup: 16 | 32 | 64 | 128 | 256;
  readonly superScale: "none" | "f16" | "bf16" | "f32";
  /** Whether there is an offset term. Its `superOffset` is f16. */
  readonly offset: boolean;
}

/**
 * Values in a `Layout`, each plane in the order of the values. A plane that the layout lacks is empty.
 *
 * A code plane of b bits holds 32 values in b words. Values 4q to 4q + 3 are the four bytes, lowest first, of
 * `(words[q % b] >>> (b * Math.floor(q / b))) & mask`, where `mask` has the low b bits of each byte set.
 * So a shift and a mask give four codes, ready for a packed dot product.
 */
export interface Planes {
  readonly low: Uint32Array;
  readonly high: Uint32Array;
  readonly groupScales: Uint8Array;
  /** Only for `i8` group scales with an offset. */
  readonly groupOffsets: Uint8Array;
  /** The bits of floats. */
  readonly superScales: Uint16Array | Uint32Array;
  readonly superOffsets: Uint16Array;
}
