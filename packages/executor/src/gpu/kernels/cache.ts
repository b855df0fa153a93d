import { type Expr, wgsl } from "@plumbline/ir";
import { stepValue } from "@plumbline/vocab";
import { PAGE_TOKENS } from "../../backend.js";
import type { PlannedNode } from "../../plan/plan.js";
import { ceilDiv } from "../counting.js";
import type { Io } from "../site.js";
import { magnitudeBits, type Quad, type U32 } from "./arithmetic.js";

const { pack2x16float, unpack2x16float, vec2u, vec4f } = wgsl;

/** The bits of 65504. */
const F16_MAX_BITS = 0x477fe000;

function packed(values: Quad): Expr<"vec2u"> {
  return vec2u(pack2x16float(values.xy), pack2x16float(values.zw));
}

function unpacked(words: Expr<"vec2u">): Quad {
  return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}

/**
 * One head's keys and values. A page holds, for each head, its keys by quad and then token, since neighbouring
 * threads score neighbouring keys; and its values by token and then quad, since they sum neighbouring quads.
 */
export class HeadCache {
  readonly quads: number;
  readonly #halves: boolean;

  constructor(
    private readonly io: Io,
    { pipeline, headDim }: PlannedNode & { readonly headDim: number },
    private readonly heads: number,
    private readonly head: U32,
  ) {
    this.quads = ceilDiv(headDim, 4);
    this.#halves = stepValue(pipeline, "cache")?.format === "f16";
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
    if (!this.#halves) return io.k.let(name, io.cache("vec4f").at(index));
    return unpacked(io.k.let(name, io.cache("vec2u").at(index)));
  }

  store(index: U32, values: Quad): void {
    const { io } = this;
    if (this.#halves) {
      io.flagNonFinite(magnitudeBits(io.k, values).gt(F16_MAX_BITS));
      io.cache("vec2u").store(index, packed(values));
    } else io.cache("vec4f").store(index, values);
  }

  /** The values as a later step would load them. */
  rounded(values: Quad): Quad {
    return this.#halves ? unpacked(this.io.k.let("halves", packed(values))) : values;
  }
}
