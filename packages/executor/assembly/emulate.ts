// Rounds activations to a narrow format and keeps them as f32. src/emulation.ts describes grids and scales.
import { flagNonFinite, storeWithin, swapHalves, swapNeighbours, within } from "./simd";

// The places of `SCALE_KINDS`.
const F32_SCALE = 1;
const E4M3_SCALE = 2;
const E8M0_SCALE = 3;

const EXPONENT_BITS = 0x7f800000;
const LARGEST_E4M3: f32 = 448;

/** Compared as integers, a NaN is the greatest magnitude of all, so it cannot hide. */
function greatestMagnitude(x: usize, bytes: usize): f32 {
  const zero = f32x4.splat(0);
  let greatest = zero;
  for (let at: usize = 0; at < bytes; at += 16) {
    greatest = i32x4.max_s(greatest, f32x4.abs(within(v128.load(x + at), bytes - at, zero)));
  }
  greatest = i32x4.max_s(greatest, swapHalves(greatest));
  greatest = i32x4.max_s(greatest, swapNeighbours(greatest));
  if (i32x4.extract_lane(greatest, 0) >= EXPONENT_BITS) flagNonFinite();
  return f32x4.extract_lane(greatest, 0);
}

/** The nearest values on a grid, ties to even. */
/* @inline */ function nearestOn(values: v128, mantissaBits: i32, smallestNormal: f32, largest: f32): v128 {
  const size = f32x4.pmin(f32x4.abs(values), f32x4.splat(largest));
  const dropped = 23 - mantissaBits;
  const odd = v128.and(i32x4.shr_u(size, dropped), i32x4.splat(1));
  const raised = i32x4.add(i32x4.add(size, odd), i32x4.splat((1 << (dropped - 1)) - 1));
  const normal = v128.and(raised, i32x4.splat(-1 << dropped));
  // This number's last place is the subnormals' spacing, so the addition does the rounding.
  const rounder = f32x4.splat(smallestNormal * <f32>(1 << dropped));
  const subnormal = f32x4.sub(f32x4.add(size, rounder), rounder);
  const rounded = v128.bitselect(subnormal, normal, f32x4.lt(size, f32x4.splat(smallestNormal)));
  return v128.bitselect(values, rounded, i32x4.splat(0x80000000));
}

/* @inline */ function powerOfTwoBelow(value: f32): f32 {
  return reinterpret<f32>(reinterpret<i32>(value) & EXPONENT_BITS);
}

/** `calibrated` is the address of the checkpoint's scale for the run, or 0. */
export function emulateRun(
  y: usize,
  x: usize,
  length: usize,
  group: usize,
  scaleKind: i32,
  calibrated: usize,
  mantissaBits: i32,
  smallestNormal: f32,
  largest: f32,
): void {
  let runScale: f32 = calibrated ? load<f32>(calibrated) : 0;
  if (!calibrated && scaleKind === E4M3_SCALE) runScale = greatestMagnitude(x, 4 * length) / (largest * LARGEST_E4M3);
  for (let first: usize = 0; first < length; first += group) {
    const bytes: usize = 4 * min(group, length - first);
    const greatest = greatestMagnitude(x, bytes);
    let scale: f32 = 1;
    if (scaleKind === F32_SCALE) scale = calibrated ? runScale : greatest / largest;
    if (scaleKind === E8M0_SCALE) scale = powerOfTwoBelow(greatest) / powerOfTwoBelow(largest);
    if (scaleKind === E4M3_SCALE) {
      const ratio = f32x4.splat(runScale > 0 ? greatest / largest / runScale : 0);
      scale = f32x4.extract_lane(nearestOn(ratio, 3, 1.0 / 64, LARGEST_E4M3), 0) * runScale;
    }
    const divisor = f32x4.splat(scale > 0 ? scale : 1);
    for (let at: usize = 0; at < bytes; at += 16) {
      const codes = nearestOn(f32x4.div(v128.load(x + at), divisor), mantissaBits, smallestNormal, largest);
      storeWithin(y + at, f32x4.mul(codes, f32x4.splat(scale)), bytes - at);
    }
    x += bytes;
    y += bytes;
  }
}
