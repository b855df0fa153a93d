import { type Expr, type NodeOf, wgsl } from "@plumbline/ir";
import type { CacheFormat } from "@plumbline/vocab";
import { PAGE_TOKENS } from "../../backend/backend.js";
import { cachedBytes, cacheFormatOf, isScaled, SCALED_RUN, scaleWords } from "../../backend/cache-format.js";
import { ceilDiv, roundUp } from "../../base/counting.js";
import type { PlannedNode } from "../../plan/plan.js";
import type { Io } from "../site.js";
import { QUADS, quantize } from "./activations.js";
import { isNonFinite, magnitudeBits, type Quad, type U32 } from "./arithmetic.js";
import { rolled } from "./loops.js";
import { E4M3, fromCodes, packBytes, spreadBytes, toScaledCodes } from "./minifloats.js";

const { bitcast, max, pack2x16float, select, u32, unpack2x16float, vec2u, vec4f } = wgsl;

/** Quads that share a word of scales. */
const RUN_QUADS = SCALED_RUN / 4;

/** The bits of 65504. */
const F16_MAX_BITS = 0x477fe000;
/** The bits of 127 times that. */
const Q8_MAX_BITS = 0x4afde040;

function packed(values: Quad): Expr<"vec2u"> {
  return vec2u(pack2x16float(values.xy), pack2x16float(values.zw));
}

function unpacked(words: Expr<"vec2u">): Quad {
  return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}

export function pageBytes(node: NodeOf<"kv_write"> & PlannedNode): number {
  return 2 * node.heads * PAGE_TOKENS * cachedBytes(cacheFormatOf(node), roundUp(node.headDim, 4));
}

/** Whether each quad is stored without regard to its neighbours, so that `store` and `rounded` will do. */
export function storesQuadsAlone(node: PlannedNode): boolean {
  return !isScaled(cacheFormatOf(node));
}

/**
 * One head's keys and values. A page holds, for each head, its keys by quad and then token, since neighbouring
 * threads score neighbouring keys; and its values by token and then quad, since they sum neighbouring quads.
 * Any scales come after them: for each run, a word for each token's key and then for each token's value. An index
 * counts quads alone, whatever the format.
 */
export class HeadCache {
  readonly quads: number;
  readonly #format: CacheFormat;

  constructor(
    private readonly io: Io,
    node: PlannedNode & { readonly headDim: number },
    private readonly heads: number,
    private readonly head: U32,
  ) {
    this.quads = ceilDiv(node.headDim, 4);
    this.#format = cacheFormatOf(node);
  }

  /** Where this head starts within a page. */
  start(page: U32): U32 {
    return this.io.k.let(
      "headStart",
      page
        .mul(this.heads)
        .add(this.head)
        .mul(2 * PAGE_TOKENS * this.quads),
    );
  }

  keyIndex(start: U32, position: U32, quad: U32): U32 {
    return start.add(position.mod(PAGE_TOKENS)).add(quad.mul(PAGE_TOKENS));
  }

  valueIndex(start: U32, position: U32, quad: U32): U32 {
    return start.add(position.mod(PAGE_TOKENS).add(PAGE_TOKENS).mul(this.quads)).add(quad);
  }

  /** Issues the load; the result is widened where it is used. */
  load(name: string, index: U32): Quad {
    const { io } = this;
    if (isScaled(this.#format)) return this.#loadScaled(name, index);
    if (this.#format === "f32") return io.k.let(name, io.cache("vec4f").at(index));
    return unpacked(io.k.let(name, io.cache("vec2u").at(index)));
  }

  store(index: U32, values: Quad): void {
    const { io } = this;
    if (this.#format === "f16") {
      io.flagNonFinite(magnitudeBits(io.k, values).gt(F16_MAX_BITS));
      io.cache("vec2u").store(index, packed(values));
    } else io.cache("vec4f").store(index, values);
  }

  /** The values as a later step would load them. */
  rounded(values: Quad): Quad {
    return this.#format === "f16" ? unpacked(this.io.k.let("halves", packed(values))) : values;
  }

  /** Stores one quad of a key or a value in any format. `quadAt` gives any of its quads, for the sake of a scale. */
  write(index: U32, quad: U32, quadAt: (quad: U32) => Quad): void {
    if (isScaled(this.#format)) this.#storeScaled(index, quad, quadAt);
    else this.store(index, quadAt(quad));
  }

  /** The words that hold an index's codes and scales, and which quad of its head it is. */
  #locate(index: U32): { codes: U32; scales: U32; quad: U32 } {
    const {
      io: { k },
      quads,
    } = this;
    const partWords = PAGE_TOKENS * quads;
    const allScales = 2 * PAGE_TOKENS * scaleWords(this.#format, 4 * quads);
    const part = k.let("part", index.div(partWords));
    const place = k.let("place", index.mod(partWords));
    const isValue = k.let("isValue", part.and(1).eq(1));
    const quad = k.let("quadOfHead", select(place.div(PAGE_TOKENS), place.mod(quads), isValue));
    const token = select(place.mod(PAGE_TOKENS), place.div(quads).add(PAGE_TOKENS), isValue);
    const share = k.let("share", part.shr(1));
    const firstScale = share.mul(2 * partWords + allScales).add(2 * partWords);
    return {
      codes: index.add(share.mul(allScales)),
      scales: firstScale.add(quad.div(RUN_QUADS).mul(2 * PAGE_TOKENS)).add(token),
      quad,
    };
  }

  #loadScaled(name: string, index: U32): Quad {
    const { k } = this.io;
    const words = this.io.cache("u32");
    const { codes, scales, quad } = this.#locate(k.let("index", index));
    const bytes = spreadBytes(k, k.let(name, words.at(codes)));
    if (this.#format === "fp8") return fromCodes(k, E4M3, bytes).mul(bitcast("f32", words.at(scales)));
    const scale = unpack2x16float(words.at(scales)).at(quad.div(QUADS).and(1));
    return vec4f(bitcast("vec4i", bytes.shl(24)).shr(24)).mul(scale);
  }

  #storeScaled(index: U32, quad: U32, quadAt: (quad: U32) => Quad): void {
    const { io, quads } = this;
    const { k } = io;
    const first = k.let("firstOfRun", quad.sub(quad.mod(RUN_QUADS)));
    const own = k.var("own", vec4f(0));
    /** The `magnitudeBits` of each half of the run. */
    const halves = k.var("halves", vec2u(0));
    k.for("i", { below: rolled(io, Math.min(quads, RUN_QUADS)) }, (i) => {
      k.if(first.add(i).lt(quads), () => {
        const values = quadAt(k.let("neighbour", first.add(i)));
        const bits = k.let("largest", magnitudeBits(k, values));
        halves.set(max(halves, select(vec2u(u32(0), bits), vec2u(bits, u32(0)), i.lt(QUADS))));
        own.set(select(own, values, first.add(i).eq(quad)));
      });
    });
    const runBits = k.let("runBits", max(halves.x, halves.y));
    const largest = bitcast("f32", runBits);
    const stored =
      this.#format === "fp8"
        ? {
            codes: packBytes(toScaledCodes(k, own, largest)),
            scales: bitcast("u32", largest.div(E4M3.largest)),
            overflows: isNonFinite(runBits),
          }
        : {
            codes: quantize(own, halves.at(quad.div(QUADS).and(1))).codes,
            scales: pack2x16float(bitcast("vec2f", halves).div(127)),
            overflows: runBits.gt(Q8_MAX_BITS),
          };
    const { codes, scales } = this.#locate(k.let("index", index));
    io.cache("u32").store(codes, stored.codes);
    k.if(quad.eq(first), () => io.cache("u32").store(scales, stored.scales));
    io.flagNonFinite(stored.overflows);
  }
}
