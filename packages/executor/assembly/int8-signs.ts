// Many rows of int8 activations times weights that need all eight bits, in three instructions for sixteen products
// where the wide dot product takes four. The integers are the same, and so are the bits.
//
// The dot product of bytes takes one operand without a sign, so it gets the activations' magnitudes. It adds each *pair*
// of products, and the second activation's sign goes into the multiplication that widens that sum. Where the first has
// the other sign, its weight must be negated. So the panel has each four columns in four ways, and a row's signs say
// which to read. −128 has no negative: a weight is complemented instead, and the sums start at what that takes away.
import { FLIPS_AT, NARROW_BYTES } from "./quantize";
import { BLOCK_VALUES, levelsOf, scaleOf, superScaleOf } from "./records";
import { after, clear, madd, storeEight, TILE_BYTES } from "./simd";

/** Rows share no load of weights here, so it takes this many tiles to spread what each row's signs cost. */
export const STRIP_TILES: usize = 4;
const STRIP_BYTES: usize = STRIP_TILES * TILE_BYTES;

/** The panel is of one block: eight quads, each in its four ways, then the scales. Each row's totals follow. */
const QUAD_BYTES: usize = 4 * STRIP_BYTES;
const SCALES_AT: usize = 8 * QUAD_BYTES;
const TOTALS_AT: usize = SCALES_AT + STRIP_BYTES;

/* @inline */ function storeWays(to: usize, levels: v128): void {
  v128.store(to, levels);
  v128.store(to, v128.xor(levels, i32x4.splat(0xff)), STRIP_BYTES);
  v128.store(to, v128.xor(levels, i32x4.splat(0xff0000)), 2 * STRIP_BYTES);
  v128.store(to, v128.xor(levels, i32x4.splat(0xff00ff)), 3 * STRIP_BYTES);
}

/** Adds to the panel a tile's block that starts at value `column` of its record. */
function unpackBlock<L>(to: usize, record: usize, column: usize): void {
  const layout = changetype<L>(0);
  const block = record + layout.codesAt + (column / BLOCK_VALUES) * layout.blockBytes;
  const scale0 = scaleOf<L>(layout, record, column, 1, 0, superScaleOf<L>(layout, record, 0));
  storeEight(to + SCALES_AT, scale0, scaleOf<L>(layout, record, column, 1, 1, superScaleOf<L>(layout, record, 1)));
  for (let quad = 0; quad < 8; quad++, to += QUAD_BYTES) {
    storeWays(to, levelsOf<L>(layout, block, quad, 0));
    storeWays(to + 16, levelsOf<L>(layout, block, quad, 1));
  }
}

/* @inline */ function spread(words: v128, word: i32): v128 {
  if (word === 0) return i32x4.shuffle(words, words, 0, 0, 0, 0);
  if (word === 1) return i32x4.shuffle(words, words, 1, 1, 1, 1);
  if (word === 2) return i32x4.shuffle(words, words, 2, 2, 2, 2);
  return i32x4.shuffle(words, words, 3, 3, 3, 3);
}

/* @inline */ function addSigned(earlier: v128, sums: v128, weights: v128, magnitudes: v128, signs: v128): v128 {
  return i32x4.add(
    sums,
    i32x4.dot_i16x8_s(after(earlier, i16x8.relaxed_dot_i8x16_i7x16_s(weights, magnitudes)), signs),
  );
}

/* @inline */ function scaled(sums: v128, scale: v128, xScale: v128, totals: v128): v128 {
  return madd(sums, f32x4.mul(scale, xScale), totals);
}

/**
 * Adds the panel's share to the totals of each row, whose blocks are `xStride` apart. With each row it draws `step` more
 * bytes into the cache, from `ahead` on.
 */
function multiplyBlock(panel: usize, x: usize, xStride: usize, rows: usize, ahead: usize, step: usize): void {
  let to = panel + TOTALS_AT;
  const end = to + rows * STRIP_BYTES;
  let nextFlips = load<usize>(x, FLIPS_AT);
  do {
    // Each row is in another page, and all else waits for its flips. After the last, this reads what follows the rows.
    const flips = nextFlips;
    nextFlips = load<usize>(x + xStride, FLIPS_AT);
    let a0 = i32x4.shr_s(v128.load32_splat(x + FLIPS_AT), 16),
      a1 = a0,
      b0 = a0,
      b1 = a0,
      c0 = a0,
      c1 = a0,
      d0 = a0,
      d1 = a0;
    /* @unroll */ for (let run = 0; run < 2; run++) {
      const codes = after(after(d0, d1), v128.load(x, 16 * run));
      const allMagnitudes = i8x16.abs(codes);
      const allSigns = v128.or(i16x8.shr_s(codes, 15), i16x8.splat(1));
      /* @unroll */ for (let word = 0; word < 4; word++) {
        const quad = 4 * run + word;
        const way = panel + ((quad < 4 ? flips << (7 - 2 * quad) : flips >> (2 * quad - 7)) & (3 * STRIP_BYTES));
        const magnitudes = spread(allMagnitudes, word);
        const signs = spread(allSigns, word);
        let earlier = after(d0, d1);
        a0 = addSigned(earlier, a0, v128.load(way, quad * 512), magnitudes, signs);
        a1 = addSigned(earlier, a1, v128.load(way, quad * 512 + 16), magnitudes, signs);
        earlier = after(a0, a1);
        b0 = addSigned(earlier, b0, v128.load(way, quad * 512 + 32), magnitudes, signs);
        b1 = addSigned(earlier, b1, v128.load(way, quad * 512 + 48), magnitudes, signs);
        earlier = after(b0, b1);
        c0 = addSigned(earlier, c0, v128.load(way, quad * 512 + 64), magnitudes, signs);
        c1 = addSigned(earlier, c1, v128.load(way, quad * 512 + 80), magnitudes, signs);
        earlier = after(c0, c1);
        d0 = addSigned(earlier, d0, v128.load(way, quad * 512 + 96), magnitudes, signs);
        d1 = addSigned(earlier, d1, v128.load(way, quad * 512 + 112), magnitudes, signs);
      }
    }
    a0 = f32x4.convert_i32x4_s(a0);
    a1 = f32x4.convert_i32x4_s(a1);
    b0 = f32x4.convert_i32x4_s(b0);
    b1 = f32x4.convert_i32x4_s(b1);
    c0 = f32x4.convert_i32x4_s(c0);
    c1 = f32x4.convert_i32x4_s(c1);
    d0 = f32x4.convert_i32x4_s(d0);
    d1 = f32x4.convert_i32x4_s(d1);
    a0 = after(after(after(c0, c1), after(d0, d1)), after(after(b0, b1), after(a1, a0)));
    let xScale = v128.load32_splat(x + BLOCK_VALUES);
    a0 = scaled(a0, v128.load(panel, SCALES_AT), xScale, v128.load(to));
    a1 = scaled(a1, v128.load(panel, SCALES_AT + 16), xScale, v128.load(to, 16));
    xScale = after(after(a0, a1), xScale);
    b0 = scaled(b0, v128.load(panel, SCALES_AT + 32), xScale, v128.load(to, 32));
    b1 = scaled(b1, v128.load(panel, SCALES_AT + 48), xScale, v128.load(to, 48));
    xScale = after(after(b0, b1), xScale);
    c0 = scaled(c0, v128.load(panel, SCALES_AT + 64), xScale, v128.load(to, 64));
    c1 = scaled(c1, v128.load(panel, SCALES_AT + 80), xScale, v128.load(to, 80));
    xScale = after(after(c0, c1), xScale);
    d0 = scaled(d0, v128.load(panel, SCALES_AT + 96), xScale, v128.load(to, 96));
    d1 = scaled(d1, v128.load(panel, SCALES_AT + 112), xScale, v128.load(to, 112));
    storeEight(to, after(after(d0, d1), a0), a1);
    storeEight(to + TILE_BYTES, b0, b1);
    storeEight(to + 2 * TILE_BYTES, c0, c1);
    storeEight(to + 3 * TILE_BYTES, d0, d1);
    load<u8>(ahead);
    ahead += step;
    x += xStride;
    to += STRIP_BYTES;
  } while (to < end);
}

/** The blocks of each row that `drawRows` takes. */
const DRAWN_BLOCKS: usize = 8;

/**
 * On Sapphire Rapids, each pass over rows that another core also reads waits for them anew. Loads that go together share
 * that wait: a prompt there gains 45%, and on Zen 3 it loses 2%.
 */
/* @inline */ function drawRows(x: usize, xStride: usize, rows: usize): void {
  for (const end = x + rows * xStride; x < end; x += xStride) {
    /* @unroll */ for (let block = 0; block < 8; block++) {
      load<u8>(x, block * <i32>NARROW_BYTES);
    }
  }
}

/** Multiplies `STRIP_TILES` whole tiles by at most 128 rows. Meanwhile it draws as many into the cache, from `ahead` on. */
export function multiplyBySigns<L>(
  y: usize,
  yStride: usize,
  x: usize,
  xStride: usize,
  rows: usize,
  record: usize,
  tileBytes: usize,
  panel: usize,
  ahead: usize,
): void {
  const layout = changetype<L>(0);
  const blockBytes = (STRIP_TILES * layout.recordBytes * BLOCK_VALUES) / layout.recordValues;
  const step = blockBytes / rows;
  const first = x;
  clear(panel + TOTALS_AT, rows * STRIP_BYTES);
  for (const end = record + tileBytes; record < end; record += layout.recordBytes) {
    for (let column: usize = 0; column < layout.recordValues; column += BLOCK_VALUES, x += NARROW_BYTES) {
      for (let tile: usize = 0; tile < STRIP_TILES; tile++)
        unpackBlock<L>(panel + tile * TILE_BYTES, record + tile * tileBytes, column);
      if (((x - first) / NARROW_BYTES) % DRAWN_BLOCKS === 0) drawRows(x, xStride, rows);
      multiplyBlock(panel, x, xStride, rows, ahead, step);
      ahead += blockBytes;
    }
  }
  for (let from = panel + TOTALS_AT; rows > 0; rows--, from += STRIP_BYTES, y += yStride) {
    /* @unroll */ for (let vector = 0; vector < 8; vector++) {
      v128.store(y, v128.load(from, 16 * vector), 16 * vector);
    }
  }
}
