// Reads a tile's records. `layout` is one of the generated classes, whose getters are all constants (see
// src/cpu/tiling.ts), so each kernel folds to the code for one layout. `half` picks rows 0 to 3, or 4 to 7.
import { BF16, F16, F32 } from "./floats";
import { TILE_BYTES, TILE_ROWS } from "./simd";

export const BLOCK_VALUES: usize = 32;

/** Four codes of each of four rows, from a plane of `bits` bits, moved up by `shift` bits. */
@inline function planeCodes(plane: usize, bits: i32, quad: i32, half: i32, shift: i32): v128 {
  const words = v128.load(plane + TILE_BYTES * (quad & (bits - 1)) + 16 * half);
  if (bits === 8) return words;
  const down = (quad & -bits) - shift;
  const moved = down === 0 ? words : down > 0 ? i32x4.shr_u(words, down) : i32x4.shl(words, -down);
  const mask = ((1 << bits) - 1) << shift;
  return v128.and(moved, i8x16.splat(<i8>mask));
}

/** The codes of values 4·quad to 4·quad + 3 of a block: a word for each row. */
@inline export function codesOf<L>(layout: L, block: usize, quad: i32, half: i32): v128 {
  const low = planeCodes(block, layout.lowBits, quad, half, 0);
  if (layout.highBits === 0) return low;
  return v128.or(low, planeCodes(block + TILE_BYTES * layout.lowBits, layout.highBits, quad, half, layout.lowBits));
}

/** The same values' levels, as signed bytes. */
@inline export function levelsOf<L>(layout: L, block: usize, quad: i32, half: i32): v128 {
  const codes = codesOf<L>(layout, block, quad, half);
  if (layout.hasTable) return i8x16.swizzle(layout.table, codes);
  return layout.zero === 0 ? codes : i8x16.sub(codes, i8x16.splat(<i8>layout.zero));
}

@inline export function superScaleOf<L>(layout: L, record: usize, half: i32): v128 {
  if (layout.f16Scale) return changetype<F16>(0).read(record, half);
  if (layout.f32Scale) return changetype<F32>(0).read(record, half);
  if (layout.bf16Scale) return changetype<BF16>(0).read(record, half);
  return f32x4.splat(1);
}

@inline export function superOffsetOf<L>(layout: L, record: usize, half: i32): v128 {
  return layout.offset ? changetype<F16>(0).read(record + layout.superOffsetsAt, half) : f32x4.splat(0);
}

/** A signed byte for each of four rows, from the group that holds value `column` of the record. */
@inline function groupBytes<L>(layout: L, plane: usize, column: usize, half: i32): v128 {
  const pairs = v128.load8x8_s(plane + (column / layout.group) * TILE_ROWS);
  return i32x4.shr_s(half === 0 ? i32x4.shl(pairs, 16) : pairs, 16);
}

@inline function e4m3Values(codes: v128): v128 {
  const normal = i32x4.add(i32x4.shl(codes, 20), i32x4.splat(120 << 23));
  return f32x4.pmin(normal, f32x4.sub(f32x4.add(normal, normal), f32x4.splat(1.0 / 64)));
}

/** What multiplies the level of value `column` of a record. */
@inline export function scaleOf<L>(layout: L, record: usize, column: usize, half: i32, superScale: v128): v128 {
  const scale = layout.factor === 1 ? superScale : f32x4.mul(superScale, f32x4.splat(layout.factor));
  if (!layout.hasGroupScale) return scale;
  const bytes = groupBytes<L>(layout, record + layout.groupScalesAt, column, half);
  if (layout.e4m3GroupScale) return f32x4.mul(scale, e4m3Values(bytes));
  return f32x4.mul(scale, f32x4.convert_i32x4_s(layout.u4GroupScale ? v128.and(bytes, i32x4.splat(15)) : bytes));
}

/** What is added to value `column` of a record. */
@inline export function offsetOf<L>(layout: L, record: usize, column: usize, half: i32, superOffset: v128): v128 {
  if (!layout.offset || !layout.hasGroupScale) return superOffset;
  const plane = record + (layout.u4GroupScale ? layout.groupScalesAt : layout.groupOffsetsAt);
  const bytes = groupBytes<L>(layout, plane, column, half);
  const counts = layout.u4GroupScale ? v128.and(i32x4.shr_u(bytes, 4), i32x4.splat(15)) : bytes;
  return f32x4.mul(superOffset, f32x4.convert_i32x4_s(counts));
}
