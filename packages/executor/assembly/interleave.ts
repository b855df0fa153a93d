import { pairedSlot } from "./floats";
import { TILE_ROWS } from "./simd";

/** Copies `count` consecutive items to every eighth place, and returns where the next item is. */
/* @inline */ function spread<Item>(to: usize, from: usize, count: usize): usize {
  const end = from + count * sizeof<Item>();
  do {
    store<Item>(to, load<Item>(from));
    to += TILE_ROWS * sizeof<Item>();
    from += sizeof<Item>();
  } while (from !== end);
  return end;
}

/**
 * Spreads one plane of whole rows over their tiles: each item goes beside the same item of the tile's other rows.
 * A row has `records` records, each with `runs` runs of `items` items.
 */
export function interleave(
  to: usize,
  recordBytes: usize,
  from: usize,
  rows: usize,
  records: usize,
  runs: usize,
  runBytes: usize,
  items: usize,
  itemBytes: usize,
): void {
  for (let row: usize = 0; row < rows; row++) {
    const slot = itemBytes === 4 ? row % TILE_ROWS : pairedSlot(row % TILE_ROWS);
    let record = to + (row / TILE_ROWS) * records * recordBytes + slot * itemBytes;
    for (let left = records; left > 0; left--, record += recordBytes) {
      for (let run: usize = 0; run < runs; run++) {
        const at = record + run * runBytes;
        if (itemBytes === 4) from = spread<u32>(at, from, items);
        else from = itemBytes === 2 ? spread<u16>(at, from, items) : spread<u8>(at, from, items);
      }
    }
  }
}
