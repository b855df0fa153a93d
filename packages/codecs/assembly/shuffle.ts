// The one step of which repacking is made. The host lays out the memory.

/**
 * For each of `count` blocks: takes four words, rotates each to the left, keeps the bits of its mask, and sets those
 * bits in four words elsewhere. Neither side need be aligned.
 */
export function move(
  count: i32,
  from: usize,
  fromStride: usize,
  to: usize,
  toStride: usize,
  rotation: i32,
  mask0: i32,
  mask1: i32,
  mask2: i32,
  mask3: i32,
): void {
  const masks = i32x4(mask0, mask1, mask2, mask3);
  // A plane may have only four bytes a block, and a load that overlaps the last store stalls: so take every fourth.
  for (let phase = 0; phase < 4; phase++) {
    const end = to + toStride * count;
    let source = from + fromStride * phase;
    for (let target = to + toStride * phase; target < end; target += toStride * 4, source += fromStride * 4) {
      const words = v128.load(source);
      const rotated = v128.or(i32x4.shl(words, rotation), i32x4.shr_u(words, 32 - rotation));
      v128.store(target, v128.or(v128.load(target), v128.and(rotated, masks)));
    }
  }
}
