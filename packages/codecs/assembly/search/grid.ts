import { add, all, clamp, mul, sub, where } from "../lanes";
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
  private spacing: Spacing;
  private inverse: f32;
  /** The super scale, where the values are its multiples. */
  unit: f32;

  useAnyValue(): void {
    this.spacing = Spacing.Continuous;
  }

  useFloats(): void {
    this.spacing = Spacing.Floats;
  }

  useMultiplesOf(unit: f32): void {
    this.spacing = Spacing.Multiples;
    this.unit = unit;
    this.inverse = unit === 0 ? 0 : 1 / unit;
  }

  @inline multipleFor(value: v128): v128 {
    return f32x4.nearest(clamp(mul(value, all(this.inverse)), all(lowestMultiple), all(highestMultiple)));
  }

  @inline nearest(value: v128): v128 {
    if (this.spacing === Spacing.Floats) return nearestFloat(value);
    return this.spacing === Spacing.Multiples ? mul(this.multipleFor(value), all(this.unit)) : value;
  }
}

export const scaleGrid = changetype<Grid>(memory.data(offsetof<Grid>(), 4));
export const offsetGrid = changetype<Grid>(memory.data(offsetof<Grid>(), 4));
