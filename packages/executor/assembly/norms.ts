import { flagNonFinite, laneSum, madd, storeWithin, within } from "./simd";

/* @inline */ function mean(x: usize, bytes: usize): f32 {
  let sums = f32x4.splat(0);
  for (let at: usize = 0; at < bytes; at += 16) {
    sums = f32x4.add(sums, within(v128.load(x + at), bytes - at, f32x4.splat(0)));
  }
  return laneSum(sums) / <f32>(bytes / 4);
}

/** 1/√(mean (x − centre)² + ε). One value that is not finite makes the sum so, and is flagged. */
/* @inline */ export function inverseSpread(x: usize, bytes: usize, centre: v128, epsilon: f32): v128 {
  let squares = f32x4.splat(0);
  let at: usize = 0;
  // Each sum waits for the one before, so four vectors are first summed apart.
  for (; at + 64 <= bytes; at += 64) {
    let four = f32x4.splat(0);
    /* @unroll */ for (let vector = 0; vector < 4; vector++) {
      const deviation = f32x4.sub(v128.load(x + at, 16 * vector), centre);
      four = madd(deviation, deviation, four);
    }
    squares = f32x4.add(squares, four);
  }
  for (; at < bytes; at += 16) {
    const deviation = within(f32x4.sub(v128.load(x + at), centre), bytes - at, f32x4.splat(0));
    squares = madd(deviation, deviation, squares);
  }
  const sum = laneSum(squares);
  if (!isFinite(sum)) flagNonFinite();
  return f32x4.splat(1 / sqrt<f32>(sum / <f32>(bytes / 4) + epsilon));
}

/** Normalises each run of `width` among `count` values. */
export function rmsNorm(y: usize, x: usize, count: usize, weight: usize, width: usize, epsilon: f32): void {
  const bytes: usize = 4 * width;
  for (const end = x + 4 * count; x < end; x += bytes, y += bytes) {
    const factor = inverseSpread(x, bytes, f32x4.splat(0), epsilon);
    let at: usize = 0;
    do {
      storeWithin(y + at, f32x4.mul(f32x4.mul(v128.load(x + at), factor), v128.load(weight + at)), bytes - at);
      at += 16;
    } while (at < bytes);
  }
}

/** A `bias` of 0 is none. */
export function layerNorm(y: usize, x: usize, weight: usize, bias: usize, width: usize, epsilon: f32): void {
  const bytes: usize = 4 * width;
  const centre = f32x4.splat(mean(x, bytes));
  const factor = inverseSpread(x, bytes, centre, epsilon);
  let at: usize = 0;
  do {
    const normalised = f32x4.mul(f32x4.sub(v128.load(x + at), centre), factor);
    const shift = bias === 0 ? f32x4.splat(0) : v128.load(bias + at);
    storeWithin(y + at, madd(normalised, v128.load(weight + at), shift), bytes - at);
    at += 16;
  } while (at < bytes);
}
