import { decodeE8m0 } from "../floats/e8m0.js";
import { decodeMinifloat, E2M1, E4M3, encodeMinifloat } from "../floats/minifloat.js";

/** A way to keep a list of floats in bytes. */
interface Packing {
  bytesFor(count: number): number;
  pack(values: Float32Array): Uint8Array;
  unpack(bytes: Uint8Array, count: number): Float32Array;
}

/** A family of scaled formats, whatever the granularity. */
export interface Scheme {
  /** Packs each tile's greatest magnitude, and unpacks the scale that was chosen for it. */
  readonly scales: Packing;
  /** Packs values that have been divided by their scales. */
  readonly elements: Packing;
}

const int8: Packing = {
  bytesFor: (count) => count,
  pack(values) {
    // This array rounds ties to even as it stores, and an even bias keeps them so.
    const codes = new Uint8ClampedArray(values.length);
    for (let index = 0; index < values.length; index++) {
      codes[index] = Math.max(values[index], -127) + 128;
      codes[index] ^= 0x80;
    }
    return new Uint8Array(codes.buffer);
  },
  unpack: (bytes) => new Float32Array(new Int8Array(bytes.buffer, bytes.byteOffset, bytes.length)),
};

const e4m3: Packing = {
  bytesFor: (count) => count,
  pack: (values) => encodeMinifloat(E4M3, values, new Uint8Array(values.length), "saturate"),
  unpack: (bytes) => decodeMinifloat(E4M3, bytes),
};

/** Two to a byte, the even one in the low nibble. */
const e2m1: Packing = {
  bytesFor: (count) => Math.ceil(count / 2),
  pack(values) {
    const codes = encodeMinifloat(E2M1, values, new Uint8Array(values.length), "saturate");
    const bytes = new Uint8Array(e2m1.bytesFor(codes.length));
    for (let index = 0; index < codes.length; index++) bytes[index >>> 1] |= codes[index] << (4 * (index & 1));
    return bytes;
  },
  unpack(bytes, count) {
    const codes = new Uint8Array(count);
    for (let index = 0; index < count; index++) codes[index] = (bytes[index >>> 1] >>> (4 * (index & 1))) & 15;
    return decodeMinifloat(E2M1, codes);
  },
};

/** An f32 a tile, which puts the tile's greatest magnitude on the largest element. */
function floatScales(largestElement: number): Packing {
  return {
    bytesFor: (count) => 4 * count,
    pack: (greatest) => new Uint8Array(greatest.map((magnitude) => magnitude / largestElement).buffer),
    unpack: (bytes) => new Float32Array(new Uint8Array(bytes).buffer),
  };
}

/** One f32 for the tensor, then an E4M3 a tile that multiplies it. */
const twoLevelScales: Packing = {
  bytesFor: (count) => 4 + count,
  pack(greatest) {
    const tensorScale = Float32Array.of(greatest.reduce((a, b) => Math.max(a, b), 0) / (448 * 6));
    const bytes = new Uint8Array(twoLevelScales.bytesFor(greatest.length));
    bytes.set(new Uint8Array(tensorScale.buffer));
    if (tensorScale[0] > 0) bytes.set(e4m3.pack(greatest.map((magnitude) => magnitude / 6 / tensorScale[0])), 4);
    return bytes;
  },
  unpack(bytes, count) {
    const [tensorScale] = new Float32Array(new Uint8Array(bytes.subarray(0, 4)).buffer);
    return e4m3.unpack(bytes.subarray(4), count).map((scale) => scale * tensorScale);
  },
};

/** An E8M0 a tile: the exponent of its greatest magnitude, less that of the largest E2M1. */
const exponentScales: Packing = {
  bytesFor: (count) => count,
  pack: (greatest) => Uint8Array.from(new Uint32Array(greatest.buffer), (bits) => Math.max((bits >>> 23) - 2, 0)),
  unpack: decodeE8m0,
};

export type Family = "int8" | "fp8" | "nvfp4" | "mxfp4";

export function schemeOf(family: Family): Scheme {
  const schemes: Record<Family, Scheme> = {
    int8: { scales: floatScales(127), elements: int8 },
    fp8: { scales: floatScales(448), elements: e4m3 },
    nvfp4: { scales: twoLevelScales, elements: e2m1 },
    mxfp4: { scales: exponentScales, elements: e2m1 },
  };
  return schemes[family];
}
