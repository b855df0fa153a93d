import { storeWithin } from "./simd";

/** The mean of `rows` rows that lie side by side; or, with `isMax`, each column's maximum. */
export function poolRows(y: usize, x: usize, rows: usize, width: usize, isMax: bool): void {
  const bytes: usize = 4 * width;
  memory.copy(y, x, bytes);
  for (let row = x + bytes; row < x + rows * bytes; row += bytes) {
    for (let at: usize = 0; at < bytes; at += 16) {
      const pooled = v128.load(y + at);
      const next = v128.load(row + at);
      storeWithin(y + at, isMax ? f32x4.max(pooled, next) : f32x4.add(pooled, next), bytes - at);
    }
  }
  const count = f32x4.splat(isMax ? 1 : <f32>rows);
  for (let at: usize = 0; at < bytes; at += 16) storeWithin(y + at, f32x4.div(v128.load(y + at), count), bytes - at);
}
