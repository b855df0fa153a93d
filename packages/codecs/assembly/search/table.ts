// Finds the nearest of a table's 16 levels, by looking a position up in cells half a level wide.

import { add, sub } from "../lanes";

// In memory, since V8 would build a constant vector afresh on each pass of a loop.
const SIXTEENTH = memory.data<f32>([0.0625, 0.0625, 0.0625, 0.0625], 16);
/** Adding 1.5 × 2²⁰ + 128 leaves 8 × (x + 128), rounded, in the low bits of the sum. */
const EIGHTHS_IN_LOW_BITS = memory.data<f32>([1572992, 1572992, 1572992, 1572992], 16);
const CELL_MASK = memory.data<i32>([0x7fc, 0x7fc, 0x7fc, 0x7fc], 16);

/** The 32-bit entries of `cells` for four positions, which must lie within the levels. */
/* @inline */ export function lookUp(cells: usize, position: v128): v128 {
  const eighths = add(sub(position, v128.load(SIXTEENTH)), v128.load(EIGHTHS_IN_LOW_BITS));
  const at = v128.and(eighths, v128.load(CELL_MASK));
  return i32x4(
    load<i32>(cells + i32x4.extract_lane(at, 0)),
    load<i32>(cells + i32x4.extract_lane(at, 1)),
    load<i32>(cells + i32x4.extract_lane(at, 2)),
    load<i32>(cells + i32x4.extract_lane(at, 3)),
  );
}
