// Which blocks of positions sparse attention reads. A selection is their numbers in order, as f32.
import { addBlock, SCORES_BYTES } from "./attention";
import { LINE, widenKeys } from "./cache";
import { F32, Format } from "./floats";
import { clear, within } from "./simd";

/** Scores the blocks from `first` to `end` by the key at the last position of each. `pages` is as in `attend`. */
export function scoreBlocks(
  y: usize,
  q: usize,
  heads: usize,
  headDim: usize,
  block: usize,
  first: usize,
  end: usize,
  pages: usize,
  head: usize,
  format: Format,
  scratch: usize,
): void {
  let scoredPage: usize = usize.MAX_VALUE;
  for (let index = first; index < end; index++) {
    const position = (index + 1) * block - 1;
    if (position / LINE !== scoredPage) {
      scoredPage = position / LINE;
      const stored = head + load<usize>(pages + 4 * scoredPage);
      const keys = widenKeys(scratch + heads * SCORES_BYTES, stored, headDim, format);
      clear(scratch, heads * SCORES_BYTES);
      addBlock<F32>(scratch, SCORES_BYTES, q, 4 * headDim, heads, keys, headDim);
    }
    let sum: f32 = 0;
    for (let each: usize = 0; each < heads; each++) {
      sum += max<f32>(load<f32>(scratch + each * SCORES_BYTES + 4 * (position % LINE)), 0);
    }
    store<f32>(y + 4 * index, sum);
  }
}

/** Integers that order as these floats do, with both zeros alike. */
/* @inline */ function ranks(floats: v128): v128 {
  const sizes = v128.and(floats, i32x4.splat(0x7fffffff));
  return v128.bitselect(i32x4.neg(sizes), sizes, i32x4.shr_s(floats, 31));
}

function countAbove(scores: usize, bytes: usize, rank: i32): usize {
  let counts = i32x4.splat(0);
  for (let at: usize = 0; at < bytes; at += 16) {
    const above = i32x4.gt_s(ranks(v128.load(scores + at)), i32x4.splat(rank));
    counts = i32x4.sub(counts, within(above, bytes - at, i32x4.splat(0)));
  }
  const low = i32x4.extract_lane(counts, 0) + i32x4.extract_lane(counts, 1);
  return low + i32x4.extract_lane(counts, 2) + i32x4.extract_lane(counts, 3);
}

/** Selects the best `count` of `whole` blocks, and fills the rest with zeros. Ties go to the earlier block. */
export function selectBlocks(y: usize, scores: usize, whole: usize, count: usize): void {
  // The rank of the worst that is kept, found bit by bit.
  let worst = i32.MIN_VALUE;
  for (let bit = 31; bit >= 0 && whole > count; bit--) {
    const raised = worst + (1 << bit);
    if (countAbove(scores, 4 * whole, raised - 1) >= count) worst = raised;
  }
  let ties = count - countAbove(scores, 4 * whole, worst);
  let kept: usize = 0;
  for (let index: usize = 0; index < whole; index++) {
    const rank = i32x4.extract_lane(ranks(v128.load32_splat(scores + 4 * index)), 0);
    if (rank < worst || (rank === worst && ties === 0)) continue;
    if (rank === worst) ties--;
    store<f32>(y + 4 * kept++, <f32>index);
  }
  for (; kept < count; kept++) store<f32>(y + 4 * kept, 0);
}
