import { type Expr, wgsl } from "@plumbline/ir";
import { PAGE_TOKENS } from "../../backend/backend.js";
import { type CacheUser, cacheFormatOf, isScaled, SCALED_RUN } from "../../backend/cache-format.js";
import type { PlannedNode } from "../../plan/plan.js";
import { CacheLayout, type CachePart } from "../layouts/kv-cache.js";
import type { Io } from "../site.js";
import { QUADS, quantize } from "./activations.js";
import { isNonFinite, magnitudeBits, type Quad, type U32 } from "./arithmetic.js";
import type { TokenRow } from "./batch.js";
import { rolled } from "./loops.js";
import { E4M3, fromCodes, halfScaleAt, halfScales, packBytes, spreadBytes, toScaledCodes } from "./minifloats.js";

const { bitcast, max, pack2x16float, select, u32, unpack2x16float, vec2u, vec4f } = wgsl;

/** Quads that share a word of scales. */
const RUN_QUADS = SCALED_RUN / 4;

/** The bits of 65504. */
export const F16_MAX_BITS = 0x477fe000;
/** The bits of 127 times that. */
const Q8_MAX_BITS = 0x4afde040;

export function packed(values: Quad): Expr<"vec2u"> {
  return vec2u(pack2x16float(values.xy), pack2x16float(values.zw));
}

function unpacked(words: Expr<"vec2u">): Quad {
  return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}

/** Whether each quad is stored without regard to its neighbours, so that `narrowed` will do. */
export function storesQuadsAlone(node: PlannedNode): boolean {
  return !isScaled(cacheFormatOf(node));
}

/** A quad of the cache in registers: f16 as it is stored, and any other format widened. */
export type FetchedQuad = Expr<"vec2u" | "vec4f">;

/** Where one key, or one value, is. */
export interface CacheEntry {
  readonly part: CachePart;
  /** The index of its first quad, and of its first word of scales. */
  readonly codes: U32;
  readonly scales: U32;
  /** For a value that is the end of a key: the quad of the key at which it starts. */
  readonly skipped?: number;
}

/** One head's keys and values, in the sequence of one row. */
export class HeadCache {
  readonly layout: CacheLayout;

  constructor(
    private readonly io: Io,
    private readonly node: CacheUser,
    private readonly row: TokenRow,
    readonly head: U32,
  ) {
    this.layout = new CacheLayout(node);
  }

  /** Where this head starts in the page that holds a position. */
  pageStart(position: U32): U32 {
    const page = this.row.pageOf(this.node, position);
    return this.io.k.let("headStart", this.layout.shares.index({ page, head: this.head }));
  }

  /** Neighbouring positions can share one `pageStart`. */
  entry(part: CachePart, position: U32, pageStart = this.pageStart(position)): CacheEntry {
    if (part === "value" && "latent" in this.node && this.node.latent) {
      return { ...this.entry("key", position, pageStart), skipped: this.layout.quads.key - this.layout.quads.value };
    }
    const token = position.mod(PAGE_TOKENS);
    const codes = this.io.k.let(`${part}Start`, this.layout.codes[part].index({ token }, pageStart));
    return { part, codes, scales: this.layout.scales[part].index({ token }, pageStart) };
  }

  #codesAt({ part, codes }: CacheEntry, quad: U32): U32 {
    return this.layout.codes[part].step(codes, "quad", quad);
  }

  #scalesAt({ part, scales }: CacheEntry, quad: U32): U32 {
    return this.layout.scales[part].step(scales, "run", quad.div(RUN_QUADS));
  }

  /** Issues the load; the result is widened where it is used. */
  load(entry: CacheEntry, own: U32): Quad {
    const quad = entry.skipped ? own.add(entry.skipped) : own;
    const { io } = this;
    const { k } = io;
    const { format } = this.layout;
    const [name, index] = [entry.part[0], this.#codesAt(entry, quad)];
    if (format === "f32") return k.let(name, io.cache("vec4f").at(index));
    if (format === "f16") return unpacked(this.halves(entry, quad));
    const bytes = spreadBytes(k, k.let(name, io.cache("u32").at(index)));
    const scales = io.cache("u32").at(this.#scalesAt(entry, quad));
    if (format === "fp8") return fromCodes(k, E4M3, bytes).mul(bitcast("f32", scales));
    return vec4f(bitcast("vec4i", bytes.shl(24)).shr(24)).mul(halfScaleAt(k, scales, quad.div(QUADS).and(1).mul(16)));
  }

  /** A quad of an f16 cache, as it is stored. */
  halves(entry: CacheEntry, quad: U32): Expr<"vec2u"> {
    return this.io.k.let(entry.part[0], this.io.cache("vec2u").at(this.#codesAt(entry, quad)));
  }

  get fetchedType(): FetchedQuad["type"] {
    return this.layout.format === "f16" ? "vec2u" : "vec4f";
  }

  /** As `load`, but f16 stays as it is, so that nothing waits for the load. */
  fetch(entry: CacheEntry, quad: U32): FetchedQuad {
    return this.layout.format === "f16" ? this.halves(entry, quad) : this.load(entry, quad);
  }

  widened(fetched: FetchedQuad): Quad {
    return this.layout.format === "f16" ? unpacked(fetched as Expr<"vec2u">) : (fetched as Quad);
  }

  /** The values as a later step would fetch them. */
  narrowed(values: Quad): FetchedQuad {
    return this.layout.format === "f16" ? packed(values) : values;
  }

  /** Stores one quad of a key or a value. `quadAt` gives any of its quads, for the sake of a scale. */
  store(entry: CacheEntry, quad: U32, quadAt: (quad: U32) => Quad): void {
    const { io } = this;
    if (isScaled(this.layout.format)) this.#storeScaled(entry, quad, quadAt);
    else if (this.layout.format === "f32") io.cache("vec4f").store(this.#codesAt(entry, quad), quadAt(quad));
    else {
      const values = quadAt(quad);
      io.flagNonFinite(magnitudeBits(io.k, values).gt(F16_MAX_BITS));
      io.cache("vec2u").store(this.#codesAt(entry, quad), packed(values));
    }
  }

  #storeScaled(entry: CacheEntry, quad: U32, quadAt: (quad: U32) => Quad): void {
    const { io } = this;
    const { k } = io;
    const quads = this.layout.quads[entry.part];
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
      this.layout.format === "fp8"
        ? {
            codes: packBytes(toScaledCodes(k, own, largest)),
            scales: bitcast("u32", largest.div(E4M3.largest)),
            overflows: isNonFinite(runBits),
          }
        : {
            codes: quantize(own, halves.at(quad.div(QUADS).and(1))).codes,
            scales: halfScales(k, bitcast("vec2f", halves).div(127)),
            overflows: runBits.gt(Q8_MAX_BITS),
          };
    io.cache("u32").store(this.#codesAt(entry, quad), stored.codes);
    k.if(quad.eq(first), () => io.cache("u32").store(this.#scalesAt(entry, quad), stored.scales));
    io.flagNonFinite(stored.overflows);
  }
}
