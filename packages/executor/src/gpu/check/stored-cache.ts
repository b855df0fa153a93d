// The host's view of how gpu/kernels/cache.ts lays out the cache.
import { decodeValues, encodeValues, getCodec } from "@plumbline/codecs";
import type { NodeOf } from "@plumbline/ir";
import type { CacheFormat } from "@plumbline/vocab";
import { PAGE_TOKENS } from "../../backend/backend.js";
import { cachedBytes, cacheFormatOf, isScaled, SCALED_RUN } from "../../backend/cache-format.js";
import { roundUp } from "../../base/counting.js";
import { mix } from "../../base/gumbel.js";
import type { PlannedNode } from "../../plan/plan.js";
import { pageBytes } from "../kernels/cache.js";
import { BLOCK } from "../packing.js";
import type { Piece } from "../runner.js";
import { coarseScale } from "./inputs.js";
import { bytesOf } from "./layouts.js";

/** Converts one head's share of a page. */
interface ShareCodec {
  encode(values: Float32Array, seed: number): Uint8Array;
  decode(bytes: Uint8Array): Float32Array;
}

export const E4M3_CODES = {
  encode: (values: Float32Array) => getCodec("e4m3").encode(values) as Uint8Array,
  decode: (bytes: Uint8Array) => getCodec("e4m3").decode(bytes) as Float32Array,
};

const INT8_CODES = {
  encode: (values: Float32Array) => bytesOf(new Int8Array(values)),
  decode: (bytes: Uint8Array) => new Float32Array(new Int8Array(bytes)),
};

/** For each value of a share, in the order of the codes, which of the share's scales it has. */
function scalePlaces(format: "q8_0" | "fp8", padded: number): Uint32Array {
  const partValues = PAGE_TOKENS * padded;
  return new Uint32Array(2 * partValues).map((_, i) => {
    const [token, dim] =
      i < partValues
        ? [(i >> 2) % PAGE_TOKENS, 4 * Math.floor(i / (4 * PAGE_TOKENS))]
        : [Math.floor(i / padded), i % padded];
    const word = 2 * PAGE_TOKENS * Math.floor(dim / SCALED_RUN) + token;
    return format === "fp8" ? word : 2 * word + (Math.floor(dim / BLOCK) % 2);
  });
}

function shareCodec(format: CacheFormat, padded: number): ShareCodec {
  if (!isScaled(format)) {
    return { encode: (values) => encodeValues(format, values), decode: (bytes) => decodeValues(format, bytes) };
  }
  const [codes, scaleFormat] = format === "fp8" ? ([E4M3_CODES, "f32"] as const) : ([INT8_CODES, "f16"] as const);
  const places = scalePlaces(format, padded);
  const shareBytes = 2 * PAGE_TOKENS * cachedBytes(format, padded);
  return {
    encode(values, seed) {
      const bytes = new Uint8Array(shareBytes);
      const scales = decodeValues(scaleFormat, bytes.subarray(places.length)).map((_, i) => coarseScale(seed + i));
      bytes.set(codes.encode(values.map((value, i) => value / scales[places[i]])));
      bytes.set(encodeValues(scaleFormat, scales), places.length);
      return bytes;
    },
    decode(bytes) {
      const scales = decodeValues(scaleFormat, bytes.subarray(places.length));
      return codes.decode(bytes.subarray(0, places.length)).map((code, i) => code * scales[places[i]]);
    },
  };
}

/** The first pages of a `kv_write`'s cache, held as floats in the order that the kernels keep them. */
export class StoredCache {
  readonly piece: Piece;
  readonly #codec: ShareCodec;
  readonly #shares: number;
  /** Within a page, where each element of the first token's key and value is, and how far on the next token's. */
  readonly #parts: Record<"key" | "value", { readonly places: Uint32Array; readonly stride: number }>;
  readonly #pageValues: number;
  readonly #values: Float32Array;

  constructor(node: NodeOf<"kv_write"> & PlannedNode, pages: number) {
    const { heads, headDim } = node;
    const format = cacheFormatOf(node);
    const padded = roundUp(headDim, 4);
    const places = (inHead: (dim: number) => number): Uint32Array =>
      new Uint32Array(heads * headDim).map(
        (_, i) => Math.floor(i / headDim) * 2 * PAGE_TOKENS * padded + inHead(i % headDim),
      );
    this.#parts = {
      key: { places: places((dim) => (dim - (dim % 4)) * PAGE_TOKENS + (dim % 4)), stride: 4 },
      value: { places: places((dim) => PAGE_TOKENS * padded + dim), stride: padded },
    };
    this.#codec = shareCodec(format, padded);
    this.#shares = pages * heads;
    this.#pageValues = 2 * heads * PAGE_TOKENS * padded;
    this.#values = new Float32Array(pages * this.#pageValues);
    this.piece = { offset: 0, bytes: pages * pageBytes(node) };
  }

  #start(part: "key" | "value", index: number): number {
    return Math.floor(index / PAGE_TOKENS) * this.#pageValues + (index % PAGE_TOKENS) * this.#parts[part].stride;
  }

  /** `index` is a `cacheIndex`. */
  set(part: "key" | "value", index: number, row: Float32Array): void {
    const { places } = this.#parts[part];
    const start = this.#start(part, index);
    for (let i = 0; i < row.length; i++) this.#values[start + places[i]] = row[i];
  }

  get(part: "key" | "value", index: number): Float32Array {
    const start = this.#start(part, index);
    const { places } = this.#parts[part];
    return new Float32Array(places.length).map((_, i) => this.#values[start + places[i]]);
  }

  #share<Items extends Float32Array | Uint8Array>(items: Items, share: number): Items {
    const length = items.length / this.#shares;
    return items.subarray(share * length, (share + 1) * length) as Items;
  }

  encode(): Piece & { data: Uint8Array } {
    const data = new Uint8Array(this.piece.bytes);
    for (let share = 0; share < this.#shares; share++) {
      this.#share(data, share).set(this.#codec.encode(this.#share(this.#values, share), mix(share)));
    }
    return { ...this.piece, data };
  }

  decode(data: ArrayBuffer): void {
    for (let share = 0; share < this.#shares; share++) {
      this.#share(this.#values, share).set(this.#codec.decode(this.#share(new Uint8Array(data), share)));
    }
  }
}
