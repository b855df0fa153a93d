import { add, all, clamp, div, first, mul, sub, where } from "../lanes";
import { highestMultiple, largestScale, lowestMultiple, mantissaBits, smallestNormal } from "./job";

/** The nearest value of the float that holds a scale. Never −0, so that zeros decode to the bits they came as. */
/* @inline */ export function nearestFloat(value: v128): v128 {
  const within = clamp(value, all(-largestScale), all(largestScale));
  const ulp = 1 << (23 - mantissaBits);
  const normal = v128.and(i32x4.add(within, i32x4.splat(ulp >> 1)), i32x4.splat(-ulp));
  const rounder = all(1.5 * smallestNormal * <f32>ulp);
  const subnormal = sub(add(within, rounder), rounder);
  return where(f32x4.lt(f32x4.abs(within), all(smallestNormal)), subnormal, normal);
}

enum Spacing {
  Continuous,
  Floats,
  Multiples,
}

/** The values that a group's scale, or its offset, may take. */
@unmanaged
export class Grid {
  /** Each lane's super scale, where the values are its multiples. */
  units: v128;
  private inverse: v128;
  private spacing: Spacing;

  /** The super scale, where the lanes share one. */
  @inline get unit(): f32 {
    return first(this.units);
  }

  useAnyValue(): void {
    this.spacing = Spacing.Continuous;
  }

  useFloats(): void {
    this.spacing = Spacing.Floats;
  }

  useMultiplesOf(unit: f32): void {
    this.useMultiplesOfEach(all(unit));
  }

  useMultiplesOfEach(units: v128): void {
    this.spacing = Spacing.Multiples;
    this.units = units;
    this.inverse = v128.andnot(div(all(1), units), f32x4.eq(units, all(0)));
  }

  @inline multipleFor(value: v128): v128 {
    return f32x4.nearest(clamp(mul(value, this.inverse), all(lowestMultiple), all(highestMultiple)));
  }

  @inline nearest(value: v128): v128 {
    if (this.spacing === Spacing.Floats) return nearestFloat(value);
    return this.spacing === Spacing.Multiples ? mul(this.multipleFor(value), this.units) : value;
  }
}

export const scaleGrid = changetype<Grid>(memory.data(offsetof<Grid>(), 16));
export const offsetGrid = changetype<Grid>(memory.data(offsetof<Grid>(), 16));
