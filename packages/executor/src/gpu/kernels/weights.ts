import type { Layout } from "@plumbline/codecs";
import { type BufferRef, type Expr, type ProgramBuilder, wgsl } from "@plumbline/ir";
import { times } from "../../base/counting.js";
import { BLOCK, type Packing, type Plane, TILE_ROWS } from "../packing.js";
import { crossedHalves, QUADS } from "./activations.js";
import { type F32, lanesOf, type Quad, sumOf, type U32, wordAt } from "./arithmetic.js";

const {
  bitcast,
  dot4I8Packed,
  f16,
  f32,
  min,
  pack2x16float,
  select,
  u32,
  unpack2x16float,
  unpack4xI8,
  vec2f,
  vec4f,
  vec4u,
} = wgsl;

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
  const [a, b, c, d] = new Uint32Array(Int8Array.from(table).buffer);
  const code = k.let("code", vec4u(codes).shr(vec4u(0, 8, 16, 24)));
  const odd = k.let("odd", code.and(4).ne(0));
  const word = select(select(vec4u(a), vec4u(b), odd), select(vec4u(c), vec4u(d), odd), code.and(8).ne(0));
  const bytes = k.let("bytes", word.shr(code.and(3).shl(3)).and(0xff));
  return bytes.x.or(bytes.y.shl(8)).or(bytes.z.shl(16)).or(bytes.w.shl(24));
}

/** Quad `quad` of a plane of `words.length` bits, one code in each byte. */
function codesOf(words: readonly U32[], quad: number): U32 {
  const bits = words.length;
  if (bits === 8) return words[quad];
  return words[quad % bits].shr(bits * Math.floor(quad / bits)).and((2 ** bits - 1) * EACH_BYTE);
}

function signedByte(word: U32, byte: number): F32 {
  return f32(bitcast("i32", word.shl(24 - 8 * byte)).shr(24));
}

function e4m3(byte: U32): F32 {
  const normal = bitcast("f32", byte.shl(20).add((127 - 7) << 23));
  return select(normal, f32(byte).mul(2 ** -9), byte.lt(8));
}

/** A block's scales and offsets, from its words of the `groups` and `supers` planes. */
function scalesOf(k: ProgramBuilder, layout: Layout, groups: U32, supers: U32): Pick<LevelBlock, "scales" | "offsets"> {
  const { groupScale, superScale, offset, factor = 1 } = layout;
  const pair = unpack2x16float(supers);
  const stored = { none: f32(1), f16: pair.x, bf16: bitcast("f32", supers.shl(16)), f32: bitcast("f32", supers) }[
    superScale
  ];
  const scale = k.let("superScale", factor === 1 ? stored : stored.mul(factor));
  if (groupScale === "none") return { scales: [scale], offsets: offset ? [k.let("offset", pair.y)] : [] };

  const count = BLOCK / layout.group;
  const field = (shift: number, mask: number): U32 => groups.shr(shift).and(mask);
  const groupFactor = (i: number): F32 => {
    if (groupScale === "i8") return signedByte(groups, i);
    return groupScale === "u4" ? f32(field(8 * i, 15)) : e4m3(field(8 * i, 0xff));
  };
  const groupOffset = (i: number): F32 =>
    f32(groupScale === "u4" ? field(8 * i + 4, 15) : field(8 * (count + i), 0xff));
  return {
    scales: times(count, (i) => k.let("scale", scale.mul(groupFactor(i)))),
    offsets: offset ? times(count, (i) => k.let("offset", pair.y.mul(groupOffset(i)))) : [],
  };
}

/** The levels with `zero` taken off each byte, where nothing borrows from its neighbour. */
export function centred({ levels, zero }: LevelBlock): U32[] {
  const top = 0x80 * EACH_BYTE;
  return levels.map((word) => (zero === 0 ? word : word.add(top - zero * EACH_BYTE).xor(top)));
}

function decoded(block: LevelBlock): Quad[] {
  return centred(block).map((word, quad) => {
    const group = Math.floor((quad * block.scales.length) / QUADS);
    const scaled = vec4f(unpack4xI8(word)).mul(block.scales[group]);
    return block.offsets.length > 0 ? scaled.add(block.offsets[group]) : scaled;
  });
}

/** Whether a value is a level times one f16 number, so that f16 arithmetic rounds it only once. */
function hasHalfScale({ groupScale, superScale, offset, factor = 1 }: Layout): boolean {
  return groupScale === "none" && superScale === "f16" && !offset && factor === 1;
}

/** A byte in the low bits of the f16 number 1024 adds itself to it: far quicker than a conversion. */
function decodedHalves(k: ProgramBuilder, layout: Layout, { levels, zero, scales, offsets }: LevelBlock): U32[] {
  const signed = layout.lowBits === 8 || layout.table !== undefined;
  const halfScale = hasHalfScale(layout) && k.let("halfScale", f16(scales[0]));
  return levels.flatMap((word, quad) => {
    const group = Math.floor((quad * scales.length) / QUADS);
    const [unsigned, bias] = signed ? [word.xor(0x80 * EACH_BYTE), 0x80] : [word, zero];
    return [0, 8].map((shift) => {
      const pair = bitcast("vec2h", unsigned.shr(shift).and(0x00ff00ff).or(0x64006400)).sub(1024 + bias);
      if (halfScale) return bitcast("u32", pair.mul(halfScale));
      const scaled = vec2f(pair).mul(scales[group]);
      return pack2x16float(offsets.length > 0 ? scaled.add(offsets[group]) : scaled);
    });
  });
}

/** Four signed E4M3 codes. No f32 subnormal arises, which a GPU could flush. */
function e4m3Quad(k: ProgramBuilder, word: U32): Quad {
  const raised = k.let("raised", vec4u(word).shl(vec4u(24, 16, 8, 0)));
  const fields = raised.shr(4).and(0x07f00000);
  const normal = k.let("normal", bitcast("vec4f", fields.add((127 - 7) << 23)));
  // This takes away the leading 1 that a subnormal code lacks. For any other code it is the larger of the two.
  const size = min(normal, normal.mul(2).sub(2 ** -6));
  return bitcast("vec4f", bitcast("vec4u", size).or(raised.and(0x80000000)));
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
  ) {
    this.#tileQuad = k.let("tileQuad", tile.mul(packing.tileBytes / 16));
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

  fetch(block: U32): FetchedBlock {
    const { k, packing } = this;
    const { layout, format } = packing;
    const units = packing.low.units / packing.blocks;
    const low = times(units, (i) => this.#unit("low", packing.low, block.mul(units).add(i))).flat();
    const high = this.#unit("high", packing.high, block);
    const [groups = u32(0)] = this.#unit("groups", packing.groups, block);
    const [supers = u32(0)] = this.#unit(
      "supers",
      packing.supers,
      block.div(Math.max(1, (layout?.superGroup ?? 0) / BLOCK)),
    );

    const levels = (): LevelBlock => {
      const { lowBits, table, zero } = layout as Layout;
      const words = times(QUADS, (quad) => {
        const codes = high.length > 0 ? codesOf(low, quad).or(codesOf(high, quad).shl(lowBits)) : codesOf(low, quad);
        return k.let("levels", table ? tableLookup(k, table, codes) : codes);
      });
      return { levels: words, zero: table ? 0 : zero, ...scalesOf(k, layout as Layout, groups, supers) };
    };
    const quads = (): Quad[] => {
      if (!layout?.e4m3Codes) return layout ? decoded(levels()) : floatValues(format, low);
      const [scale] = scalesOf(k, layout, groups, supers).scales;
      return low.map((word) => e4m3Quad(k, word).mul(scale));
    };
    const values = (): Quad[] => quads().map((quad) => k.let("w", quad));
    const halves = (): U32[] =>
      layout && !layout.e4m3Codes ? decodedHalves(k, layout, levels()) : values().flatMap(crossedHalves);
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
