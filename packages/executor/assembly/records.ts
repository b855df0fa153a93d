// Reads a tile's records. `layout` is one of the generated classes (see src/cpu/layouts.ts). A tuned one's getters are
// constants, so each kernel folds to the code for that layout. `half` picks rows 0 to 3, or 4 to 7.
import { BF16, F16, F32, unsignedE4M3 } from "./floats";
import { pick, TILE_BYTES, TILE_ROWS } from "./simd";

export const BLOCK_VALUES: usize = 32;

/** Where the layout in use is described. Each thread has its own instance, and so its own copy of this. */
export let descriptor: usize = 0;

export function useDescriptor(at: usize): void {
  descriptor = at;
}

/**
 * The base of the class whose getters load from there. `instanceof` and `isDefined` are settled as the source is read.
 * A getter folds later, too late for the optimizer to share loads across the branch: that cost decoding a tenth.
 */
@unmanaged
export class Described {}

/**
 * The base of a class whose codes are constants, and which loads the rest. A record is one group: it has one float
 * scale, and may have one such offset and one i8 zero. Those are read once a record, so their types cost nothing.
 */
@unmanaged
export class Grouped {}

/** The type of a layout's scales, offsets or zeros. */
export const enum Type {
  None,
  F32,
  F16,
  BF16,
  E4M3,
  I8,
  U8,
  U4,
  Odd4,
}

/** Four codes of each of four rows, from a plane of `bits` bits, moved up by `shift` bits. */
/* @inline */ function planeCodes(plane: usize, bits: i32, quad: i32, half: i32, shift: i32): v128 {
  const words = v128.load(plane + TILE_BYTES * (quad & (bits - 1)) + 16 * half);
  if (bits === 8) return words;
  const down = (quad & -bits) - shift;
  const moved = down === 0 ? words : down > 0 ? i32x4.shr_u(words, down) : i32x4.shl(words, -down);
  const mask = ((1 << bits) - 1) << shift;
  return v128.and(moved, i8x16.splat(<i8>mask));
}

/** The codes of values 4·quad to 4·quad + 3 of a block: a word for each row. */
/* @inline */ function codesOf<L>(layout: L, block: usize, quad: i32, half: i32): v128 {
  const low = planeCodes(block, layout.lowWords, quad, half, 0);
  if (layout.highWords === 0) return low;
  return v128.or(low, planeCodes(block + TILE_BYTES * layout.lowWords, layout.highWords, quad, half, layout.lowWords));
}

/** The same values' levels plus `layout.zero`, which makes none of them negative. */
/* @inline */ export function raisedLevelsOf<L>(layout: L, block: usize, quad: i32, half: i32): v128 {
  const codes = codesOf<L>(layout, block, quad, half);
  return layout.hasTable ? pick(layout.raisedTable, codes) : codes;
}

/** Item number `index` of each of four rows, from a plane of unsigned items of up to 8 bits. */
/* @inline */ function smallItems(plane: usize, bits: i32, index: usize, half: i32): v128 {
  const perByte: usize = 8 / bits;
  const pairs = v128.load8x8_u(plane + (index / perByte) * TILE_ROWS);
  if (bits === 8) return i32x4.shr_u(half === 0 ? i32x4.shl(pairs, 16) : pairs, 16);
  const below = 16 * half + <i32>(index % perByte) * bits;
  return v128.and(below === 0 ? pairs : i32x4.shr_u(pairs, below), i32x4.splat((1 << bits) - 1));
}

/* @inline */ function lookUp<L>(layout: L, block: usize, quad: i32, half: i32): v128 {
  const vector = (4 * quad) / layout.vectorSize;
  const signs = block + TILE_BYTES * layout.lowWords;
  const low = smallItems(block, 8, vector, half);
  const bits = layout.highIndexBits;
  const high = bits > 0 ? smallItems(signs + TILE_BYTES * layout.highWords, bits, vector, half) : i32x4.splat(0);
  const at = i32x4.shl(v128.or(low, i32x4.shl(high, 8)), ctz(layout.vectorSize));
  const first = layout.codebook + ((4 * quad) & (layout.vectorSize - 1));
  let levels = v128.load32_zero(first + i32x4.extract_lane(at, 0));
  levels = v128.load32_lane(first + i32x4.extract_lane(at, 1), levels, 1);
  levels = v128.load32_lane(first + i32x4.extract_lane(at, 2), levels, 2);
  levels = v128.load32_lane(first + i32x4.extract_lane(at, 3), levels, 3);
  if (layout.highWords === 0) return levels;
  const negative = i8x16.neg(planeCodes(signs, 1, quad, half, 0));
  return i8x16.sub(v128.xor(levels, negative), negative);
}

/* @inline */ function readLevels<L>(layout: L, block: usize, quad: i32, half: i32): v128 {
  if (layout instanceof Described) {
    if (layout.vectorSize > 0) return lookUp<L>(layout, block, quad, half);
  }
  const codes = codesOf<L>(layout, block, quad, half);
  if (layout.hasTable) return pick(layout.table, codes);
  return layout.zero === 0 ? codes : i8x16.sub(codes, i8x16.splat(<i8>layout.zero));
}

/* @inline */ function readTerm(type: i32, plane: usize, index: usize, half: i32): v128 {
  if (type === Type.F32) return changetype<F32>(0).read(plane + index * TILE_BYTES, half);
  if (type === Type.F16) return changetype<F16>(0).read(plane + index * 2 * TILE_ROWS, half);
  if (type === Type.BF16) return changetype<BF16>(0).read(plane + index * 2 * TILE_ROWS, half);
  if (type === Type.I8) {
    const pairs = v128.load8x8_s(plane + index * TILE_ROWS);
    return f32x4.convert_i32x4_s(i32x4.shr_s(half === 0 ? i32x4.shl(pairs, 16) : pairs, 16));
  }
  const items = smallItems(plane, type >= Type.U4 ? 4 : 8, index, half);
  if (type === Type.E4M3) return unsignedE4M3(items);
  return f32x4.convert_i32x4_s(type === Type.Odd4 ? v128.or(i32x4.shl(items, 1), i32x4.splat(1)) : items);
}

/** A term's number for a block's first (0) or second (1) run of 16. The block has value `column` of the record. */
/* @inline */ function termAt(type: i32, plane: usize, group: usize, column: usize, run: i32, half: i32): v128 {
  if (group !== 16) return readTerm(type, plane, column / group, half);
  // With the block's share of the plane found first, the shift within a byte is a constant.
  return readTerm(type, plane + (column / BLOCK_VALUES) * (type >= Type.U4 ? 1 : 2) * TILE_ROWS, run, half);
}

// Nothing folds for a layout that is not tuned, so its kernels call these, where a copy at each use would be large.

function callLevels<L>(layout: L, block: usize, quad: i32, half: i32): v128 {
  return readLevels<L>(layout, block, quad, half);
}

function callTerm(type: i32, plane: usize, group: usize, column: usize, run: i32, half: i32): v128 {
  return termAt(type, plane, group, column, run, half);
}

function callScale<L>(layout: L, record: usize, column: usize, run: i32, half: i32): v128 {
  return readScale<L>(layout, record, column, run, half, f32x4.splat(1));
}

function callOffset<L>(layout: L, record: usize, column: usize, run: i32, half: i32, scale: v128): v128 {
  return readOffset<L>(layout, record, column, run, half, f32x4.splat(0), scale);
}

/* @inline */ function termOf<L>(
  layout: L,
  type: i32,
  at: usize,
  group: usize,
  column: usize,
  run: i32,
  half: i32,
): v128 {
  if (layout instanceof Described) return callTerm(type, at, group, column, run, half);
  return termAt(type, at, group, column, run, half);
}

/** Whether a super scale or offset is read once for a record, and passed to `scaleOf` or `offsetOf`. */
/* @inline */ function isHoisted<L>(layout: L, type: i32, group: usize): bool {
  return layout.isTuned && type !== Type.None && group === layout.recordValues;
}

/* @inline */ function readFloat(type: i32, plane: usize, half: i32): v128 {
  if (type === Type.F32) return v128.load(plane + 16 * half);
  return type === Type.BF16 ? changetype<BF16>(0).read(plane, half) : changetype<F16>(0).read(plane, half);
}

/* @inline */ function groupedScale<L>(layout: L, record: usize, half: i32): v128 {
  return readFloat(layout.superScalesType, record, half);
}

/** A group's offsets, with what its zeros take away. */
/* @inline */ export function lessZeros<L>(layout: L, offset: v128, scale: v128, record: usize, half: i32): v128 {
  return f32x4.sub(offset, f32x4.mul(scale, readTerm(Type.I8, record + layout.zerosAt, 0, half)));
}

/* @inline */ function groupedOffset<L>(layout: L, record: usize, half: i32): v128 {
  const type = layout.superOffsetsType;
  const offset = type === Type.None ? f32x4.splat(0) : readFloat(type, record + layout.superOffsetsAt, half);
  if (layout.zerosType === Type.None) return offset;
  return lessZeros<L>(layout, offset, groupedScale<L>(layout, record, half), record, half);
}

/* @inline */ export function superScaleOf<L>(layout: L, record: usize, half: i32): v128 {
  if (layout instanceof Grouped) return groupedScale<L>(layout, record, half);
  const type = layout.superScalesType;
  return isHoisted<L>(layout, type, layout.superScalesGroup) ? readTerm(type, record, 0, half) : f32x4.splat(1);
}

/* @inline */ export function superOffsetOf<L>(layout: L, record: usize, half: i32): v128 {
  if (layout instanceof Grouped) return layout.offset ? groupedOffset<L>(layout, record, half) : f32x4.splat(0);
  if (!isHoisted<L>(layout, layout.superOffsetsType, layout.superOffsetsGroup)) return f32x4.splat(0);
  return readTerm(layout.superOffsetsType, record + layout.superOffsetsAt, 0, half);
}

/* @inline */ function readScale<L>(layout: L, record: usize, column: usize, run: i32, half: i32, scale: v128): v128 {
  if (layout.superScalesType !== Type.None && !isHoisted<L>(layout, layout.superScalesType, layout.superScalesGroup)) {
    scale = termOf<L>(layout, layout.superScalesType, record, layout.superScalesGroup, column, run, half);
  }
  if (layout.factor !== 1) scale = f32x4.mul(scale, f32x4.splat(layout.factor));
  if (layout.groupScalesType === Type.None) return scale;
  const at = record + layout.groupScalesAt;
  return f32x4.mul(scale, termOf<L>(layout, layout.groupScalesType, at, layout.groupScalesGroup, column, run, half));
}

/* @inline */ function readOffset<L>(
  layout: L,
  record: usize,
  column: usize,
  run: i32,
  half: i32,
  offset: v128,
  scale: v128,
): v128 {
  const type = layout.superOffsetsType;
  if (type !== Type.None && !isHoisted<L>(layout, type, layout.superOffsetsGroup)) {
    offset = termOf<L>(layout, type, record + layout.superOffsetsAt, layout.superOffsetsGroup, column, run, half);
  }
  if (layout.groupOffsetsType !== Type.None) {
    const at = record + layout.groupOffsetsAt;
    const count = termOf<L>(layout, layout.groupOffsetsType, at, layout.groupOffsetsGroup, column, run, half);
    offset = f32x4.mul(offset, count);
  }
  if (layout.zerosType === Type.None) return offset;
  const zeros = termOf<L>(layout, layout.zerosType, record + layout.zerosAt, layout.zerosGroup, column, run, half);
  return f32x4.sub(offset, f32x4.mul(scale, zeros));
}

/** The levels of values 4·quad to 4·quad + 3 of a block, as signed bytes: a word for each row. */
/* @inline */ export function levelsOf<L>(layout: L, block: usize, quad: i32, half: i32): v128 {
  if (layout instanceof Described) return callLevels<L>(layout, block, quad, half);
  return readLevels<L>(layout, block, quad, half);
}

/** What multiplies the levels of a run of 16, in the block that has value `column` of a record. */
/* @inline */ export function scaleOf<L>(
  layout: L,
  record: usize,
  column: usize,
  run: i32,
  half: i32,
  first: v128,
): v128 {
  if (layout instanceof Grouped) return first;
  if (layout instanceof Described) return callScale<L>(layout, record, column, run, half);
  return readScale<L>(layout, record, column, run, half, first);
}

/** What is added to that run's values, whose levels `scale` multiplies. */
/* @inline */ export function offsetOf<L>(
  layout: L,
  record: usize,
  column: usize,
  run: i32,
  half: i32,
  first: v128,
  scale: v128,
): v128 {
  if (layout instanceof Grouped) return first;
  if (layout instanceof Described) return callOffset<L>(layout, record, column, run, half, scale);
  return readOffset<L>(layout, record, column, run, half, first, scale);
}
