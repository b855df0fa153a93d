// Decodes a tile exactly into f32: for each column, the values of its eight rows.
import { BLOCK_VALUES, levelsOf, offsetOf, scaleOf, superOffsetOf, superScaleOf } from "./records";
import { laneMax, madd, storeEight, TILE_BYTES } from "./simd";

/** The E4M3 code in each word's top byte. Moved into an f32's fields, it is its value times 2⁻¹²⁰, subnormal or not. */
/* @inline */ function e4m3Levels(raised: v128): v128 {
  const moved = v128.and(i32x4.shr_s(raised, 4), i32x4.splat(0x87f00000));
  return f32x4.mul(moved, i32x4.splat((127 + 120) << 23));
}

/* @inline */ function valuesOf<L>(layout: L, levels: v128, byte: i32, scale: v128, offset: v128): v128 {
  const raised = byte === 3 ? levels : i32x4.shl(levels, 24 - 8 * byte);
  const level = layout.e4m3Codes ? e4m3Levels(raised) : f32x4.convert_i32x4_s(i32x4.shr_s(raised, 24));
  return layout.offset ? madd(level, scale, offset) : f32x4.mul(level, scale);
}

/* @inline */ function blockOf<L>(layout: L, record: usize, column: usize): usize {
  return record + layout.codesAt + (column / BLOCK_VALUES) * layout.blockBytes;
}

/* @inline */ function runOf(column: usize): i32 {
  return <i32>((column % BLOCK_VALUES) / 16);
}

/* @inline */ function quadOf(column: usize): i32 {
  return <i32>((column % BLOCK_VALUES) / 4);
}

/* @inline */ function expandSixteen<L>(layout: L, to: usize, record: usize, column: usize, half: i32): void {
  const block = blockOf<L>(layout, record, column);
  const scale = scaleOf<L>(layout, record, column, runOf(column), half, superScaleOf<L>(layout, record, half));
  const offset = offsetOf<L>(
    layout,
    record,
    column,
    runOf(column),
    half,
    superOffsetOf<L>(layout, record, half),
    scale,
  );
  for (let quad = quadOf(column), last = quad + 3; quad <= last; quad++, to += 4 * TILE_BYTES) {
    const levels = levelsOf<L>(layout, block, quad, half);
    v128.store(to, valuesOf<L>(layout, levels, 0, scale, offset));
    v128.store(to, valuesOf<L>(layout, levels, 1, scale, offset), TILE_BYTES);
    v128.store(to, valuesOf<L>(layout, levels, 2, scale, offset), 2 * TILE_BYTES);
    v128.store(to, valuesOf<L>(layout, levels, 3, scale, offset), 3 * TILE_BYTES);
  }
}

export function expandBlocks<L>(to: usize, record: usize, columns: usize): void {
  const layout = changetype<L>(0);
  const end = to + columns * TILE_BYTES;
  do {
    let column: usize = 0;
    do {
      expandSixteen<L>(layout, to, record, column, 0);
      expandSixteen<L>(layout, to + 16, record, column, 1);
      to += 16 * TILE_BYTES;
      column += 16;
    } while (column < layout.recordValues);
    record += layout.recordBytes;
  } while (to < end);
}

/* @inline */ function addFour<L>(layout: L, totals: v128, x: usize, levels: v128, scale: v128, offset: v128): v128 {
  totals = madd(v128.load32_splat(x), valuesOf<L>(layout, levels, 0, scale, offset), totals);
  totals = madd(v128.load32_splat(x + 4), valuesOf<L>(layout, levels, 1, scale, offset), totals);
  totals = madd(v128.load32_splat(x + 8), valuesOf<L>(layout, levels, 2, scale, offset), totals);
  return madd(v128.load32_splat(x + 12), valuesOf<L>(layout, levels, 3, scale, offset), totals);
}

/** Multiplies a tile by one row of f32 as it is decoded, and leaves the eight totals at `to`. */
export function multiplyExpanding<L>(to: usize, record: usize, columns: usize, x: usize): void {
  const layout = changetype<L>(0);
  const end = x + 4 * columns;
  let totals0 = f32x4.splat(0);
  let totals1 = totals0;
  do {
    const superScale0 = superScaleOf<L>(layout, record, 0);
    const superScale1 = superScaleOf<L>(layout, record, 1);
    const superOffset0 = superOffsetOf<L>(layout, record, 0);
    const superOffset1 = superOffsetOf<L>(layout, record, 1);
    for (let column: usize = 0; column < layout.recordValues; column += 16) {
      const block = blockOf<L>(layout, record, column);
      const scale0 = scaleOf<L>(layout, record, column, runOf(column), 0, superScale0);
      const scale1 = scaleOf<L>(layout, record, column, runOf(column), 1, superScale1);
      const offset0 = offsetOf<L>(layout, record, column, runOf(column), 0, superOffset0, scale0);
      const offset1 = offsetOf<L>(layout, record, column, runOf(column), 1, superOffset1, scale1);
      for (let quad = quadOf(column), last = quad + 3; quad <= last; quad++, x += 16) {
        totals0 = addFour<L>(layout, totals0, x, levelsOf<L>(layout, block, quad, 0), scale0, offset0);
        totals1 = addFour<L>(layout, totals1, x, levelsOf<L>(layout, block, quad, 1), scale1, offset1);
      }
    }
    record += layout.recordBytes;
  } while (x < end);
  storeEight(to, totals0, totals1);
}

export function expandFloats<E>(to: usize, from: usize, columns: usize): void {
  const element = changetype<E>(0);
  const end = to + columns * TILE_BYTES;
  do {
    v128.store(to, element.read(from, 0));
    v128.store(to, element.read(from, 1), 16);
    from += 8 * element.bytes;
    to += TILE_BYTES;
  } while (to < end);
}

/** Takes one row out of an expanded tile. */
export function pickRow(to: usize, tile: usize, row: usize, columns: usize): void {
  for (let column: usize = 0; column < columns; column++) {
    store<f32>(to + 4 * column, load<f32>(tile + column * TILE_BYTES + 4 * row));
  }
}

/** The Euclidean length of an expanded tile's longest row, with room for squares that underflow. `columns` is even. */
export function longestRow(tile: usize, columns: usize): f32 {
  let even0 = f32x4.splat(1e-30);
  let even1 = even0;
  let odd0 = even0;
  let odd1 = even0;
  for (const end = tile + columns * TILE_BYTES; tile < end; tile += 2 * TILE_BYTES) {
    even0 = madd(v128.load(tile), v128.load(tile), even0);
    even1 = madd(v128.load(tile, 16), v128.load(tile, 16), even1);
    odd0 = madd(v128.load(tile, 32), v128.load(tile, 32), odd0);
    odd1 = madd(v128.load(tile, 48), v128.load(tile, 48), odd1);
  }
  return sqrt<f32>(laneMax(f32x4.max(f32x4.add(even0, odd0), f32x4.add(even1, odd1))));
}
