import type { Layout } from "@plumbline/codecs";
import { scaledRunOf, type Term, type TermName } from "@plumbline/codecs/internal";
import { type BufferRef, type Expr, type ProgramBuilder, type Weight, wgsl } from "@plumbline/ir";
import { hasOffsets } from "../../backend/weight-bytes.js";
import { times } from "../../base/counting.js";
import { type Codebook, codebookFor } from "../codebook.js";
import { BLOCK, type ItemName, type Items, type Packing, type Plane, packingOf, TILE_ROWS } from "../packing.js";
import { crossedHalves, QUADS } from "./activations.js";
import { type F32, lanesOf, type Quad, sumOf, type U32, wordAt } from "./arithmetic.js";
import type { Entries } from "./codebooks.js";
import {
  codesOf,
  EACH_BYTE,
  field,
  lessZero,
  smallTableLevels,
  tableLevels,
  vectorLevels,
  withSigns,
} from "./levels.js";
import type { Keep } from "./loops.js";
import { E4M3, fromTopBits, halfScaleAt } from "./minifloats.js";

const { abs, bitcast, f16, f32, pack2x16float, select, u32, unpack2x16float, unpack4xI8, vec2f, vec4f, vec4u } = wgsl;

/** 32 quantized weights in registers: value = scale · (level − zero) + offset. */
export interface LevelBlock {
  /** Four signed bytes for each quad. */
  readonly levels: readonly U32[];
  readonly zero: number;
  /** One for the block, or one for each half. */
  readonly scales: readonly F32[];
  /** As many as the scales, or none. */
  readonly offsets: readonly F32[];
}

/** A block whose loads have been issued. Decoding is separate, so that other work can hide their latency. */
export interface FetchedBlock {
  /** For integer levels only. */
  levels(): LevelBlock;
  /** The eight quads, decoded exactly. */
  values(): Quad[];
  /** Each value rounded once to f16, in the order of `crossedHalves`. */
  halves(): U32[];
}

/** Where a block's item for one of its values is: in a word that has been loaded, from a bit. */
type ItemAt = (name: ItemName, value: number) => [word: U32, bit: number];

const NUMBERS: Record<Term["type"], (word: U32, bit: number, k: ProgramBuilder) => F32> = {
  f32: (word) => bitcast("f32", word),
  f16: (word, bit, k) => halfScaleAt(k, word, bit),
  bf16: (word, bit) => bitcast("f32", bit === 0 ? word.shl(16) : word.and(0xffff0000)),
  e4m3: (word, bit, k) => fromTopBits(k, E4M3, vec4u(word.shl(24 - bit))).x,
  i8: (word, bit) => f32(bitcast("i32", word.shl(24 - bit)).shr(24)),
  u8: (word, bit) => f32(field(word, bit, 8)),
  u4: (word, bit) => f32(field(word, bit, 4)),
  odd4: (word, bit) => f32(field(word, bit, 4).mul(2).add(1)),
};

/** The number that a term gives one of a block's values, if the layout has that term. */
type TermAt = (name: TermName, value: number) => F32 | undefined;

function termsOf(k: ProgramBuilder, layout: Layout, itemAt: ItemAt, { keepsSubnormals }: Decoding): TermAt {
  return (name, value) => {
    const type = layout[name]?.type;
    if (!type) return undefined;
    const [word, bit] = itemAt(name, value);
    return type === "f16" && keepsSubnormals
      ? unpack2x16float(word)[bit === 0 ? "x" : "y"]
      : NUMBERS[type](word, bit, k);
  };
}

function scalesOf(k: ProgramBuilder, layout: Layout, term: TermAt): Pick<LevelBlock, "scales" | "offsets"> {
  const timesTerm = (first: F32, name: TermName, value: number): F32 =>
    layout[name] ? first.mul(term(name, value) as F32) : first;
  const { factor = 1 } = layout;
  const stored = term("superScales", 0) ?? f32(1);
  const superScale = k.let("superScale", factor === 1 ? stored : stored.mul(factor));
  const superOffset = term("superOffsets", 0);
  const run = scaledRunOf(layout);
  const scales = times(BLOCK / run, (i) =>
    layout.groupScales ? k.let("scale", timesTerm(superScale, "groupScales", i * run)) : superScale,
  );
  const offsets = scales.flatMap((scale, i) => {
    const parts = [
      ...(superOffset ? [timesTerm(superOffset, "groupOffsets", i * run)] : []),
      ...(layout.zeros ? [timesTerm(scale, "zeros", i * run).neg()] : []),
    ];
    return parts.length > 0 ? [k.let("offset", sumOf(parts))] : [];
  });
  return { scales, offsets };
}

/** How many scales and offsets a `LevelBlock` of these weights has. */
export function factorCount(weight: Weight): { scales: number; offsets: number } {
  const layout = packingOf(weight).layout as Layout;
  const scales = BLOCK / scaledRunOf(layout);
  return { scales, offsets: hasOffsets(layout) ? scales : 0 };
}

export function centred({ levels, zero }: LevelBlock): U32[] {
  return levels.map((word) => lessZero(word, zero));
}

/** Some of a quad's levels, less the zero, as the values that they stand for. */
function scaled<T extends "vec2f" | "vec4f">({ scales, offsets }: LevelBlock, quad: number, levels: Expr<T>): Expr<T> {
  const group = Math.floor((quad * scales.length) / QUADS);
  const values = (levels as Quad).mul(scales[group]);
  return (offsets.length > 0 ? values.add(offsets[group]) : values) as Expr<T>;
}

/** Whether f16 arithmetic rounds a value only once: when it multiplies a number that it holds exactly by the stored scale. */
function hasHalfScale(layout: Layout): boolean {
  const { codes, superScales, groupScales, factor = 1 } = layout;
  if (!superScales || superScales.type === "f32" || hasOffsets(layout)) return false;
  if (!groupScales) return factor === 1;
  // The signs come between the two products, so that no compiler can take the scales' product first.
  const areSmall = codes.kind === "codebook" && codes.signs && codes.vectors.every((level) => 31 * level <= 2048);
  return areSmall && groupScales.type === "odd4" && factor <= 1 && factor >= 1 / 16;
}

/** Two f16 numbers, 1024 or 1. A byte in the low bits of one adds itself, or 1024 times less: far quicker than a conversion. */
const CARRIERS = { whole: 0x64006400, shrunk: 0x3c003c00 };

/** A quad's levels, less the zero, as two pairs of f16 in the order of `crossedHalves`. */
function levelPairs(
  { codes }: Layout,
  { zero }: LevelBlock,
  word: U32,
  carrier = u32(CARRIERS.whole),
): Expr<"vec2h">[] {
  const isUnsigned = codes.kind === "affine" ? codes.bits < 8 : codes.kind === "codebook" && codes.signs;
  const [unsigned, bias] = isUnsigned ? [word, zero] : [word.xor(0x80 * EACH_BYTE), 0x80];
  const origin = bitcast("vec2h", carrier.or(bias * 0x10001));
  return [0, 8].map((shift) => bitcast("vec2h", unsigned.shr(shift).and(0x00ff00ff).or(carrier)).sub(origin));
}

/** Gives a pair of f16 its two signs, from a plane of them. */
function signedPair(pair: U32, signs: U32 | undefined, quad: number, place: number): U32 {
  return signs ? pair.xor(signs.shl(15 - 8 * place - quad).and(0x80008000)) : pair;
}

/** A block whose levels lack their signs, if it has a plane of those. */
function asHalves(
  k: ProgramBuilder,
  layout: Layout,
  block: LevelBlock,
  term: TermAt,
  { keepsSubnormals }: Decoding,
  signs?: U32,
): U32[] {
  const eachPair = (
    carrier: U32 | undefined,
    finish: (pair: Expr<"vec2h">, quad: number, place: number) => U32,
  ): U32[] =>
    block.levels.flatMap((word, quad) =>
      levelPairs(layout, block, word, carrier).map((pair, place) => finish(pair, quad, place)),
    );
  if (!hasHalfScale(layout)) {
    return eachPair(undefined, (pair, quad, place) =>
      signedPair(pack2x16float(scaled(block, quad, vec2f(pair))), signs, quad, place),
    );
  }
  const { superScales, groupScales, factor = 1 } = layout;
  const stored = k.let("stored", term("superScales", 0) as F32);
  // A GPU may flush a subnormal scale, so that is made 1024 times larger, and the levels as much smaller.
  const isTiny = keepsSubnormals && superScales?.type === "f16" ? undefined : k.let("isTiny", abs(stored).lt(2 ** -14));
  const carrier = isTiny && k.let("carrier", select(u32(CARRIERS.whole), u32(CARRIERS.shrunk), isTiny));
  const scale = k.let("halfScale", f16(isTiny ? select(stored, stored.mul(1024), isTiny) : stored));
  const groups = groupScales ? block.scales.length : 0;
  const own = times(groups, (i) =>
    k.let("groupScale", f16((term("groupScales", (i * BLOCK) / groups) as F32).mul(factor))),
  );
  return eachPair(carrier, (pair, quad, place) => {
    const exact = groups > 0 ? pair.mul(own[Math.floor((quad * groups) / QUADS)]) : pair;
    const signed = signs ? bitcast("vec2h", signedPair(bitcast("u32", exact), signs, quad, place)) : exact;
    return bitcast("u32", signed.mul(scale));
  });
}

export interface Decoding {
  /** These two make decoding quicker, and change no value. */
  readonly hasF16?: boolean;
  readonly keepsSubnormals?: boolean;
  /** For a format that has a codebook. */
  readonly entries: Entries | undefined;
}

function floatValues(format: Packing["format"], words: readonly U32[]): Quad[] {
  const pair = (word: U32): (F32 | Expr<"vec2f">)[] =>
    format === "f16" ? [unpack2x16float(word)] : [bitcast("f32", word.shl(16)), bitcast("f32", word.and(0xffff0000))];
  return times(QUADS, (quad) =>
    format === "f32"
      ? bitcast("vec4f", vec4u(...words.slice(4 * quad, 4 * quad + 4)))
      : vec4f(...pair(words[2 * quad]), ...pair(words[2 * quad + 1])),
  );
}

/** Reads the blocks of one row of a packed matrix. Kernels know weight formats only through this. */
export class WeightRow {
  readonly #tileQuad: U32;

  constructor(
    private readonly k: ProgramBuilder,
    private readonly matrix: BufferRef<"vec4u" | "u32">,
    private readonly packing: Packing,
    tile: U32,
    private readonly lane: U32,
    private readonly decoding: Decoding,
  ) {
    this.#tileQuad = k.let("tileQuad", tile.mul(packing.tileBytes / 16));
  }

  /** A unit's words. One of less than a word comes in the low bits, with a neighbour's above it. */
  #unit(name: string, { start, unitBytes }: Plane, unit: U32, keep: Keep): U32[] {
    const { k } = this;
    const index = unit.mul(TILE_ROWS).add(this.lane);
    const first = this.#tileQuad.add(start / 16);
    if (unitBytes === 0) return [];
    if (this.matrix.element === "u32") {
      const own = k.let(
        "unitWord",
        first
          .mul(4)
          .add(this.lane.mul(unitBytes).div(4))
          .add(unit.mul(2 * unitBytes)),
      );
      const words = times(Math.ceil(unitBytes / 4), (i) => keep(name, this.matrix.at(own.add(i)) as U32));
      return unitBytes < 4 ? [words[0].shr(this.lane.mul(8 * unitBytes).mod(32))] : words;
    }
    const matrix = this.matrix as BufferRef<"vec4u">;
    if (unitBytes === 16) return lanesOf(keep(name, matrix.at(first.add(index))));
    if (unitBytes === 1) {
      const word = k.let("word", first.mul(4).add(index.div(4)));
      return [keep(name, wordAt(matrix, word)).shr(this.lane.mod(4).mul(8))];
    }
    // The place in the quad depends on the lane alone, so a compiler works it out once: `wordAt` takes eight instructions.
    const byte = this.lane.mul(unitBytes);
    const quad = k.let("unitQuad", first.add(byte.div(16)).add(unit.mul(unitBytes / 2)));
    const words = times(Math.ceil(unitBytes / 4), (i) => keep(name, matrix.at(quad).at(byte.div(4).add(i).mod(4))));
    return unitBytes === 2 ? [words[0].shr(this.lane.mod(2).mul(16))] : words;
  }

  /** Loads the units that have a block's scales and the like. */
  #items(block: U32, keep: Keep): ItemAt {
    const { items } = this.packing;
    const loaded = new Map<Plane, U32>();
    for (const [name, { plane, values }] of Object.entries(items)) {
      if (!loaded.has(plane)) loaded.set(plane, this.#unit(name, plane, block.div(values / BLOCK), keep)[0]);
    }
    return (name, value) => {
      const { plane, values, byte, bits, group } = items[name] as Items;
      const word = loaded.get(plane) as U32;
      // A byte of narrow items may serve several blocks, each with its own.
      const own =
        values > Math.max(BLOCK, group)
          ? word.shr(
              block
                .mul(BLOCK)
                .div(group)
                .mod(values / group)
                .mul(bits),
            )
          : word;
      return [own, 8 * byte + bits * Math.floor(value / group)];
    };
  }

  /** A block's levels by quad, without a codebook's signs. */
  #levels({ codes }: Layout, low: U32[], high: U32[], itemAt: ItemAt): U32[] {
    const { k } = this;
    const entries = this.decoding.entries as Entries;
    if (codes.kind === "codebook") {
      const { highIndices } = this.packing.items;
      const [word, first] = highIndices ? itemAt("highIndices", 0) : [];
      const above = highIndices && word && { word, first: first as number, bits: highIndices.bits };
      return vectorLevels(k, codes, codebookFor(this.packing) as Codebook, entries, low, above);
    }
    if (codes.kind === "table")
      return codes.bits === 4 ? tableLevels(k, entries, low) : smallTableLevels(k, codes.table, low);
    return times(QUADS, (quad) =>
      high.length > 0 ? codesOf(low, quad).or(codesOf(high, quad).shl(low.length)) : codesOf(low, quad),
    );
  }

  /** `keep` names all that decoding reads. */
  fetch(wanted: U32, keep: Keep = (name, value) => this.k.let(name, value)): FetchedBlock {
    const { k, packing } = this;
    const block = keep("fetched", wanted);
    const { layout, format } = packing;
    const units = packing.low.units / packing.blocks;
    const low = times(units, (i) => this.#unit("low", packing.low, block.mul(units).add(i), keep)).flat();
    const high = this.#unit("high", packing.high, block, keep);
    const itemAt = this.#items(block, keep);
    const term = termsOf(k, layout as Layout, itemAt, this.decoding);

    const signs = layout?.codes.kind === "codebook" ? high.at(0) : undefined;

    const unsigned = (): LevelBlock => {
      const { codes } = layout as Layout;
      return {
        levels: this.#levels(layout as Layout, low, high, itemAt).map((word) => k.let("levels", word)),
        zero: codes.kind === "affine" ? codes.zero : 0,
        ...scalesOf(k, layout as Layout, term),
      };
    };
    const levels = (): LevelBlock => {
      const own = unsigned();
      if (!signs || layout?.codes.kind !== "codebook") return own;
      return { ...own, levels: withSigns(k, layout.codes, own.levels, signs).map((word) => k.let("signed", word)) };
    };
    const quads = (): Quad[] => {
      if (!layout) return floatValues(format, low);
      if (layout.codes.kind === "e4m3") {
        const own = { levels: low, zero: 0, ...scalesOf(k, layout, term) };
        return low.map((word, quad) => scaled(own, quad, fromTopBits(k, E4M3, vec4u(word).shl(vec4u(24, 16, 8, 0)))));
      }
      const own = levels();
      if (!this.decoding.hasF16 || signs)
        return centred(own).map((word, quad) => scaled(own, quad, vec4f(unpack4xI8(word))));
      return own.levels.map((word, quad) => {
        const [even, odd] = levelPairs(layout, own, word).map((pair) => k.let("pair", vec2f(pair)));
        return scaled(own, quad, vec4f(even.x, odd.x, even.y, odd.y));
      });
    };
    const values = (): Quad[] => quads().map((quad) => k.let("w", quad));
    const halves = (): U32[] =>
      layout && layout.codes.kind !== "e4m3"
        ? asHalves(k, layout, unsigned(), term, this.decoding, signs)
        : values().flatMap(crossedHalves);
    return { levels, values, halves };
  }
}
