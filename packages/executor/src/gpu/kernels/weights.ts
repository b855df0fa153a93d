import type { Layout } from "@plumbline/codecs";
import { type Codes, scaledRunOf, type Term, type TermName } from "@plumbline/codecs/internal";
import { type BufferRef, type Expr, type ProgramBuilder, wgsl } from "@plumbline/ir";
import { hasOffsets } from "../../backend/weight-bytes.js";
import { times } from "../../base/counting.js";
import { BLOCK, type ItemName, type Items, type Packing, type Plane, TILE_ROWS } from "../packing.js";
import { crossedHalves, QUADS } from "./activations.js";
import { type F32, lanesOf, type Quad, sumOf, type U32, wordAt } from "./arithmetic.js";
import { E4M3, fromTopBits, packBytes, spreadBytes } from "./minifloats.js";

const { bitcast, dot4I8Packed, f16, f32, pack2x16float, select, unpack2x16float, unpack4xI8, vec2f, vec4f, vec4u } =
  wgsl;

const EACH_BYTE = 0x01010101;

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

function tableLookup(k: ProgramBuilder, table: readonly number[], codes: U32): U32 {
  const [a, b, c, d] = new Uint32Array(Int8Array.from({ length: 16 }, (_, code) => table[code] ?? 0).buffer);
  const code = spreadBytes(k, codes);
  const odd = k.let("odd", code.and(4).ne(0));
  const word = select(select(vec4u(a), vec4u(b), odd), select(vec4u(c), vec4u(d), odd), code.and(8).ne(0));
  return packBytes(k.let("levelBytes", word.shr(code.and(3).shl(3)).and(0xff)));
}

/** Quad `quad` of a plane of `words.length` bits, one code in each byte. */
function codesOf(words: readonly U32[], quad: number): U32 {
  const bits = words.length;
  if (bits === 8) return words[quad];
  return words[quad % bits].shr(bits * Math.floor(quad / bits)).and((2 ** bits - 1) * EACH_BYTE);
}

/** Where a block's item for one of its values is: in a word that has been loaded, from a bit. */
type ItemAt = (name: ItemName, value: number) => [word: U32, bit: number];

function field(word: U32, bit: number, bits: number): U32 {
  return word.shr(bit).and(2 ** bits - 1);
}

const NUMBERS: Record<Term["type"], (word: U32, bit: number, k: ProgramBuilder) => F32> = {
  f32: (word) => bitcast("f32", word),
  f16: (word, bit) => unpack2x16float(word)[bit === 0 ? "x" : "y"],
  bf16: (word, bit) => bitcast("f32", bit === 0 ? word.shl(16) : word.and(0xffff0000)),
  e4m3: (word, bit, k) => fromTopBits(k, E4M3, vec4u(word.shl(24 - bit))).x,
  i8: (word, bit) => f32(bitcast("i32", word.shl(24 - bit)).shr(24)),
  u8: (word, bit) => f32(field(word, bit, 8)),
  u4: (word, bit) => f32(field(word, bit, 4)),
  odd4: (word, bit) => f32(field(word, bit, 4).mul(2).add(1)),
};

function scalesOf(k: ProgramBuilder, layout: Layout, itemAt: ItemAt): Pick<LevelBlock, "scales" | "offsets"> {
  const term = (name: TermName, value: number): F32 | undefined =>
    layout[name] && NUMBERS[layout[name].type](...itemAt(name, value), k);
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

/** Takes `zero` off each byte, where nothing borrows from its neighbour. */
function lessZero(word: U32, zero: number): U32 {
  const top = 0x80 * EACH_BYTE;
  return zero === 0 ? word : word.add(top - zero * EACH_BYTE).xor(top);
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

/** Whether a value is a level times one f16 number, so that f16 arithmetic rounds it only once. */
function hasHalfScale(layout: Layout): boolean {
  return layout.superScales?.type === "f16" && !layout.groupScales && !hasOffsets(layout) && (layout.factor ?? 1) === 1;
}

/**
 * A quad's levels, less the zero, as two pairs of f16 in the order of `crossedHalves`. A byte in the low bits of the f16
 * number 1024 adds itself to it: far quicker than a conversion.
 */
function levelPairs({ codes }: Layout, { zero }: LevelBlock, word: U32): Expr<"vec2h">[] {
  const signed = codes.kind !== "affine" || codes.bits === 8;
  const [unsigned, bias] = signed ? [word.xor(0x80 * EACH_BYTE), 0x80] : [word, zero];
  return [0, 8].map((shift) => bitcast("vec2h", unsigned.shr(shift).and(0x00ff00ff).or(0x64006400)).sub(1024 + bias));
}

function asHalves(k: ProgramBuilder, layout: Layout, block: LevelBlock): U32[] {
  const halfScale = hasHalfScale(layout) && k.let("halfScale", f16(block.scales[0]));
  return block.levels.flatMap((word, quad) =>
    levelPairs(layout, block, word).map((pair) =>
      halfScale ? bitcast("u32", pair.mul(halfScale)) : pack2x16float(scaled(block, quad, vec2f(pair))),
    ),
  );
}

/** What makes decoding quicker where a kernel has it. Neither changes a value. */
export interface Shortcuts {
  readonly hasF16?: boolean;
  /** A copy of the matrix's codebook in workgroup memory. */
  readonly codebook?: BufferRef<"u32">;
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

/** Reads the blocks of one row of a packed matrix. All that kernels know of weight formats is in this file. */
export class WeightRow {
  readonly #tileQuad: U32;

  constructor(
    private readonly k: ProgramBuilder,
    private readonly matrix: BufferRef<"vec4u">,
    private readonly packing: Packing,
    tile: U32,
    private readonly lane: U32,
    private readonly shortcuts: Shortcuts = {},
  ) {
    const first = tile.mul(packing.tileBytes / 16);
    this.#tileQuad = k.let("tileQuad", packing.codebook.length > 0 ? first.add(packing.codebook.length / 16) : first);
  }

  /** A unit's words. One of less than a word comes in the low bits, with a neighbour's above it. */
  #unit(name: string, { start, unitBytes }: Plane, unit: U32): U32[] {
    const { k, matrix } = this;
    const index = unit.mul(TILE_ROWS).add(this.lane);
    const first = this.#tileQuad.add(start / 16);
    if (unitBytes === 0) return [];
    if (unitBytes === 16) return lanesOf(k.let(name, matrix.at(first.add(index))));
    if (unitBytes >= 4) {
      const word = k.let("word", first.mul(4).add(index.mul(unitBytes / 4)));
      return times(unitBytes / 4, (i) => k.let(name, wordAt(matrix, word.add(i))));
    }
    const word = k.let("word", first.mul(4).add(index.div(4 / unitBytes)));
    return [k.let(name, wordAt(matrix, word)).shr(this.lane.mod(4 / unitBytes).mul(8 * unitBytes))];
  }

  /** Loads the units that have a block's scales and the like. */
  #items(block: U32): ItemAt {
    const { items } = this.packing;
    const loaded = new Map<Plane, U32>();
    for (const [name, { plane, values }] of Object.entries(items)) {
      if (!loaded.has(plane)) loaded.set(plane, this.#unit(name, plane, block.div(values / BLOCK))[0]);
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

  /** A block's levels, by quad, from the codebook at the start of the matrix. */
  #lookUp({ size, bits }: Codes & { kind: "codebook" }, low: U32[], signs: U32[], itemAt: ItemAt): U32[] {
    const { k, matrix } = this;
    const { nibbles } = this.packing;
    const entry = (word: U32): U32 => this.shortcuts.codebook?.at(word) ?? wordAt(matrix, word);
    const words = times(BLOCK / size, (vector) => {
      const lowByte = field(low[vector >> 2], 8 * (vector & 3), 8);
      const code = bits > 8 ? lowByte.or(field(...itemAt("highIndices", vector * size), bits - 8).shl(8)) : lowByte;
      if (nibbles) {
        const { drop } = nibbles;
        const folded = (whole: U32): U32 =>
          entry(field(whole, 0, bits - 1)).sub(whole.shr(bits - 1).mul(drop as number));
        const word = k.let("nibbles", drop === undefined ? entry(code) : folded(k.let("code", code)));
        return [word, word.shr(4)].map((four) =>
          lessZero(four.and(0x0f * EACH_BYTE).mul(nibbles.step), -nibbles.least),
        );
      }
      const first = k.let("vector", code.mul(size / 4));
      return times(size / 4, (quad) => entry(first.add(quad)));
    }).flat();
    if (signs.length === 0) return words;
    return words.map((word, quad) => {
      // Levels that have signs are positive, so no byte carries into the next as it is negated.
      const negative = k.let("negative", codesOf(signs, quad));
      return word.xor(negative.mul(0xff)).add(negative);
    });
  }

  fetch(block: U32): FetchedBlock {
    const { k, packing } = this;
    const { layout, format } = packing;
    const units = packing.low.units / packing.blocks;
    const low = times(units, (i) => this.#unit("low", packing.low, block.mul(units).add(i))).flat();
    const high = this.#unit("high", packing.high, block);
    const itemAt = this.#items(block);

    const levels = (): LevelBlock => {
      const { codes } = layout as Layout;
      const levelsAt = (quad: number): U32 => {
        const word = high.length > 0 ? codesOf(low, quad).or(codesOf(high, quad).shl(low.length)) : codesOf(low, quad);
        return codes.kind === "table" ? tableLookup(k, codes.table, word) : word;
      };
      const looked = codes.kind === "codebook" ? this.#lookUp(codes, low, high, itemAt) : undefined;
      const words = times(QUADS, (quad) => k.let("levels", looked?.[quad] ?? levelsAt(quad)));
      return {
        levels: words,
        zero: codes.kind === "affine" ? codes.zero : 0,
        ...scalesOf(k, layout as Layout, itemAt),
      };
    };
    const quads = (): Quad[] => {
      if (!layout) return floatValues(format, low);
      if (layout.codes.kind === "e4m3") {
        const own = { levels: low, zero: 0, ...scalesOf(k, layout, itemAt) };
        return low.map((word, quad) => scaled(own, quad, fromTopBits(k, E4M3, vec4u(word).shl(vec4u(24, 16, 8, 0)))));
      }
      const own = levels();
      if (!this.shortcuts.hasF16) return centred(own).map((word, quad) => scaled(own, quad, vec4f(unpack4xI8(word))));
      return own.levels.map((word, quad) => {
        const [even, odd] = levelPairs(layout, own, word).map((pair) => k.let("pair", vec2f(pair)));
        return scaled(own, quad, vec4f(even.x, odd.x, even.y, odd.y));
      });
    };
    const values = (): Quad[] => quads().map((quad) => k.let("w", quad));
    const halves = (): U32[] =>
      layout && layout.codes.kind !== "e4m3" ? asHalves(k, layout, levels()) : values().flatMap(crossedHalves);
    return { levels, values, halves };
  }
}

/** The sum of each of `groups` equal runs of a block's codes. */
export function codeSums(k: ProgramBuilder, codes: readonly U32[], groups: number): Expr<"i32">[] {
  const quads = QUADS / groups;
  const sum = (group: number): Expr<"i32"> =>
    codes
      .slice(group * quads, (group + 1) * quads)
      .map((word) => dot4I8Packed(word, EACH_BYTE))
      .reduce((a, b) => a.add(b));
  return times(groups, (group) => k.let("codeSum", sum(group)));
}

/** A block of weights times a block of int8 codes, before the codes' scale. `sums` are their `codeSums`. */
export function blockDot(block: LevelBlock, codes: readonly U32[], sums: readonly Expr<"i32">[]): F32 {
  const quads = QUADS / block.scales.length;
  return sumOf(
    block.scales.map((scale, group) => {
      const dots = times(quads, (i) => dot4I8Packed(block.levels[group * quads + i], codes[group * quads + i]));
      // A chain, since the instruction adds to a running sum for free.
      const whole = [...(block.zero ? [sums[group].mul(-block.zero)] : []), ...dots].reduce((a, b) => a.add(b));
      const scaled = f32(whole).mul(scale);
      return block.offsets.length > 0 ? scaled.add(f32(sums[group]).mul(block.offsets[group])) : scaled;
    }),
  );
}
