// The ops of hyper-connections. A row is `streams` runs of `size` values.
import { scaleValues } from "./elementwise";
import { sigmoid } from "./formulas";
import { laneSum, madd, storeWithin, within } from "./simd";

export function mixStreams(y: usize, x: usize, gates: usize, size: usize, streams: usize): void {
  const bytes: usize = 4 * size;
  for (let at: usize = 0; at < bytes; at += 16) {
    let sum = f32x4.splat(0);
    for (let from = at; from < streams * bytes; from += bytes) {
      sum = f32x4.add(sum, sigmoid(v128.load(gates + from), v128.load(x + from)));
    }
    storeWithin(y + at, sum, bytes - at);
  }
}

export function addToStreams(y: usize, x: usize, result: usize, gates: usize, size: usize, streams: usize): void {
  const bytes: usize = 4 * size;
  for (const end = gates + 4 * streams; gates < end; gates += 4, x += bytes, y += bytes) {
    const share = sigmoid(v128.load32_splat(gates), f32x4.splat(2));
    for (let at: usize = 0; at < bytes; at += 16) {
      storeWithin(y + at, madd(v128.load(result + at), share, v128.load(x + at)), bytes - at);
    }
  }
}

export function gateStreams(y: usize, keys: usize, queries: usize, value: usize, size: usize, streams: usize): void {
  const bytes: usize = 4 * size;
  for (let start: usize = 0; start < streams * bytes; start += bytes) {
    let sums = f32x4.splat(0);
    for (let at: usize = 0; at < bytes; at += 16) {
      const products = f32x4.mul(v128.load(keys + start + at), v128.load(queries + start + at));
      sums = f32x4.add(sums, within(products, bytes - at, f32x4.splat(0)));
    }
    const agreement = laneSum(sums) / sqrt<f32>(<f32>size);
    const root: f32 = agreement === 0 ? 0 : copysign<f32>(sqrt<f32>(max<f32>(abs<f32>(agreement), 1e-6)), agreement);
    scaleValues(y + start, value, bytes, f32x4.extract_lane(sigmoid(f32x4.splat(root), f32x4.splat(1)), 0));
  }
}
