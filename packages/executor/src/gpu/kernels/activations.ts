import { type BufferRef, type Expr, type ProgramBuilder, type Weight, wgsl } from "@plumbline/ir";
import type { Format } from "@plumbline/vocab";
import { ceilDiv, roundUp, times } from "../../base/counting.js";
import { ActivationLayout, HALF_LANES, LOW_BITS, planesOf, SLAB } from "../layouts/activations.js";
import { BLOCK } from "../packing.js";
import type { Io } from "../site.js";
import { type F32, ifBelow, isNonFinite, lanesOf, magnitudeBits, type Quad, type U32, wordAt } from "./arithmetic.js";
import { foldOver } from "./loops.js";

const { bitcast, f32, max, min, pack2x16float, pack4x8snorm, pack4xI8, round, select, u32, vec2f, vec4f, vec4i } = wgsl;

/** Quads in a block. */
export const QUADS = BLOCK / 4;

/** How a converted value of this group lies in its slot. */
export function layoutOfValue({ site: { stage } }: Io, name: string, format: Format): ActivationLayout {
  return new ActivationLayout(format, stage.maxRows, stage.slots[name].width);
}

/** `length` consecutive floats, which are `aligned` if they start and end on a quad. */
export class Floats {
  constructor(
    private readonly k: ProgramBuilder,
    private readonly buffer: BufferRef<"vec4f">,
    private readonly start: U32,
    readonly length: number,
    private readonly aligned = length % 4 === 0,
  ) {}

  get quads(): number {
    return ceilDiv(this.length, 4);
  }

  at(index: U32): F32 {
    return wordAt(this.buffer, this.k.let("word", this.start.add(index)));
  }

  /** Four values, zero past the end. `index` stays below `reach`. */
  quad(index: U32, reach = this.quads): Quad {
    const { length, quads } = this;
    if (!this.aligned) {
      const elements = times(4, (lane) => this.k.let("element", index.mul(4).add(lane)));
      return vec4f(...elements.map((i) => select(f32(0), this.at(min(i, length - 1)), i.lt(length))));
    }
    const first = this.start.div(4);
    if (reach <= quads) return this.buffer.at(first.add(index));
    return select(vec4f(0), this.buffer.at(first.add(min(index, quads - 1))), index.lt(quads));
  }
}

/** Run number `index` of an f32 input cut into runs of `length`: a row, or a head. */
export function inputRun(io: Io, name: string, index: U32, length: number): Floats {
  return new Floats(io.k, io.input(name, "vec4f"), io.k.let("start", index.mul(length)), length);
}

export function vectorOf(io: Io, weight: Weight): Floats {
  const { buffer, start } = io.vector(weight);
  return new Floats(io.k, buffer, u32(start), weight.columns);
}

/** Stores one value of run number `index` of an f32 output cut into runs of `length`. */
export function storeValue(io: Io, name: string, index: U32, length: number, column: U32, value: F32): void {
  // A group's outputs share a binding, which is of words if codes were stored first.
  const { buffer, start } = io.output<"f32" | "u32">(name, "f32");
  buffer.store(index.mul(length).add(column.add(start)), bitcast(buffer.element, value));
}

/** Stores a quad of run number `index` of an f32 output, without the values past the run's end. */
export function storeQuad(io: Io, name: string, index: U32, length: number, quad: U32, values: Quad): void {
  const { k } = io;
  if (length % 4 === 0) {
    const { buffer, start } = io.output(name, "vec4f");
    buffer.store(index.mul(length / 4).add(quad.add(start / 4)), values);
    return;
  }
  for (const [lane, value] of lanesOf(k.let("values", values)).entries()) {
    const column = k.let("column", quad.mul(4).add(lane));
    ifBelow(k, column, length, roundUp(length, 4), () => storeValue(io, name, index, length, column, value));
  }
}

/** A quad as two words of f16, in the order of `HALF_LANES`. */
export function crossedHalves(quad: Quad): U32[] {
  const [a, b, c, d] = HALF_LANES.map((lane) => lanesOf(quad)[lane]);
  return [pack2x16float(vec2f(a, b)), pack2x16float(vec2f(c, d))];
}

/** Where an octet of run number `run` of an f16 value is, in elements of 16 bytes. Runs of `length` are whole blocks. */
export function octetOf(io: Io, name: string, run: U32, length: number, octet: U32): U32 {
  const { slab, row } = layoutOfValue(io, name, "f16").codes.strides;
  const runs = ceilDiv(io.site.stage.slots[name].width, length);
  const first =
    runs > 1
      ? run
          .mod(runs)
          .mul((length / SLAB) * (slab / 4))
          .add(run.div(runs).mul(row / 4))
      : run.mul(row / 4);
  return io.k.let("octet", first.add(octet.div(2).mul(slab / 4)).add(octet.mod(2)));
}

/** How far an octet of an f16 value is from the same of the next block. */
export function blockOctets(io: Io, name: string): number {
  return ((BLOCK / SLAB) * layoutOfValue(io, name, "f16").codes.strides.slab) / 4;
}

/** Four int8 codes and their block's scale, given the block's `magnitudeBits`. */
export function quantize(values: Quad, blockBits: U32): { codes: U32; scale: F32 } {
  const largest = bitcast("f32", blockBits);
  // WGSL's division is accurate only for divisors of normal size.
  return { codes: pack4x8snorm(values.div(max(largest, 2 ** -126))), scale: largest.div(127) };
}

/** As `quantize`, for either integer format: a word for each byte of the codes. */
export function quantizeAs(
  k: ProgramBuilder,
  format: Format,
  values: Quad,
  blockBits: U32,
): { words: U32[]; scale: F32 } {
  if (planesOf(format) === 1) {
    const { codes, scale } = quantize(values, blockBits);
    return { words: [codes], scale };
  }
  const largest = bitcast("f32", blockBits);
  const most = 2 ** (2 * LOW_BITS) - 1;
  const codes = k.let("wideCodes", vec4i(round(values.div(max(largest, 2 ** -126)).mul(most))));
  return { words: [codes.and(2 ** LOW_BITS - 1), codes.shr(LOW_BITS)].map(pack4xI8), scale: largest.div(most) };
}

/** What a kernel declares for an `act_quant` that it stores with `storeQuantized`. */
export const TO_INT8 = { compute: "f32", output: "int8/g32" } as const;
export const TO_INT15 = { compute: "f32", output: "int15/g32" } as const;

/**
 * Quantizes one quad of a row of an integer output. `valuesAt` gives any quad of the same block, by place. A norm's
 * `factor` goes into the scale alone.
 */
export function storeQuantized(
  io: Io,
  name: string,
  row: U32,
  quad: U32,
  valuesAt: (place: U32) => Quad,
  { format = "int8/g32", factor }: { format?: Format; factor?: F32 } = {},
): void {
  const { k } = io;
  const layout = layoutOfValue(io, name, format);
  const { buffer, start } = io.output(name, "u32");
  const blockBits = foldOver(io, "blockBits", QUADS, u32(0), (bits, place) =>
    max(bits, magnitudeBits(k, valuesAt(place))),
  );
  const place = k.let("place", quad.mod(QUADS));
  const { words, scale } = quantizeAs(k, format, valuesAt(place), blockBits);
  const block = k.let("block", layout.codes.index({ row }).div(words.length).add(quad).div(QUADS));
  for (const [plane, word] of words.entries()) {
    buffer.store(block.mul(words.length * QUADS).add(place.add(start + plane * QUADS)), word);
  }
  const stored = bitcast("u32", factor ? scale.mul(factor) : scale);
  k.if(place.eq(0), () => buffer.store(block.add(start + layout.scales.start), stored));
  io.flagNonFinite(isNonFinite(blockBits));
}

/** 32 integer activations in registers: two quads of words for each byte of their codes. */
export interface CodeBlock {
  readonly codes: readonly Expr<"vec4u">[];
  readonly scale: F32;
  /** The sum of the codes, where it is known already. */
  readonly total?: F32;
}

/** A block of run number `run` of an integer input cut into runs of `length`. */
export function loadCodeBlock(
  io: Io,
  name: string,
  run: U32,
  length: number,
  block: U32,
  format: Format = "int8/g32",
): CodeBlock {
  const { k } = io;
  const buffer = io.input(name, "vec4u");
  const quads = 2 * planesOf(format);
  const index = k.let("codeBlock", run.mul(length / BLOCK).add(block));
  const scaleWord = k.let("scaleWord", index.add(layoutOfValue(io, name, format).scales.start));
  return {
    codes: times(quads, (i) => k.let("codes", buffer.at(index.mul(quads).add(i)))),
    scale: k.let("codeScale", bitcast("f32", wordAt(buffer, scaleWord))),
  };
}
