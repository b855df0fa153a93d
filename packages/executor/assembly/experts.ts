import { argmax } from "./scans";
import { copy, exp, laneSum, madd, storeWithin, within } from "./simd";

/* @inline */ function sigmoid(x: v128): v128 {
  const one = f32x4.splat(1);
  return f32x4.div(one, f32x4.add(one, exp(f32x4.neg(x))));
}

/** Writes the chosen experts' numbers and then their weights. `bias` is 0 if there is none. */
export function topK(
  routes: usize,
  logits: usize,
  bias: usize,
  experts: usize,
  used: usize,
  softmax: bool,
  renormalize: bool,
  scale: f32,
  scratch: usize,
): void {
  const bytes: usize = 4 * experts;
  const odds = scratch;
  const merits = scratch + bytes + 16;
  const highest = v128.load32_splat(logits + 4 * <usize>argmax(logits, experts));
  let sums = f32x4.splat(0);
  copy(merits, logits, bytes);
  for (let at: usize = 0; at < bytes; at += 16) {
    const x = v128.load(logits + at);
    const each = softmax ? exp(f32x4.sub(x, highest)) : sigmoid(x);
    v128.store(odds + at, each);
    if (bias !== 0) v128.store(merits + at, f32x4.add(each, v128.load(bias + at)));
    sums = f32x4.add(sums, within(each, bytes - at, f32x4.splat(0)));
  }

  const weights = routes + 4 * used;
  let chosenSum: f32 = 1e-20;
  for (let route: usize = 0; route < used; route++) {
    const expert = <usize>argmax(merits, experts);
    store<f32>(merits + 4 * expert, NaN);
    store<f32>(routes + 4 * route, <f32>expert);
    store<f32>(weights + 4 * route, load<f32>(odds + 4 * expert));
    chosenSum += load<f32>(odds + 4 * expert);
  }
  const total: f32 = renormalize ? chosenSum : softmax ? laneSum(sums) : 1;
  for (let at = weights; at < weights + 4 * used; at += 4) store<f32>(at, (scale * load<f32>(at)) / total);
}

/** Multiplies each route's weight by its expert's own scale. */
export function scaleRoutes(routes: usize, scales: usize, used: usize): void {
  for (let at = routes; at < routes + 4 * used; at += 4) {
    const weight = at + 4 * used;
    store<f32>(weight, load<f32>(weight) * load<f32>(scales + 4 * <usize>load<f32>(at)));
  }
}

/** `shared` and `gate` are 0 if absent. `stride` is the bytes from one route's result to the next. */
export function blend(
  y: usize,
  results: usize,
  stride: usize,
  weights: usize,
  used: usize,
  shared: usize,
  gate: usize,
  count: usize,
): void {
  const bytes: usize = 4 * count;
  const share = gate === 0 ? f32x4.splat(1) : sigmoid(v128.load32_splat(gate));
  for (let at: usize = 0; at < bytes; at += 16) {
    let sum = shared === 0 ? f32x4.splat(0) : f32x4.mul(v128.load(shared + at), share);
    for (let route: usize = 0; route < used; route++) {
      sum = madd(v128.load(results + route * stride + at), v128.load32_splat(weights + 4 * route), sum);
    }
    storeWithin(y + at, sum, bytes - at);
  }
}
