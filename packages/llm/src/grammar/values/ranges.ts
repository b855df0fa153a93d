import { compare, type Decimal, isMultiple, negated, quotient, spell, times, ZERO } from "./decimal.js";
import { spend } from "./meter.js";
import type { Bound, NumberShape } from "./shapes.js";

/** 1 for a lower bound, and -1 for an upper. */
export type Side = 1 | -1;

export function isWithin(value: Decimal, bound: Bound | undefined, side: Side): boolean {
  return bound === undefined || compare(value, bound.value) * side >= Number(bound.exclusive);
}

export function tighter(a: Bound | undefined, b: Bound, side: Side): Bound {
  return a === undefined || isWithin(b.value, a, side) ? b : a;
}

/** The two halves of a shape. As a positive number grows tenfold, the first can only come true and the second false. */
export function isLargeEnough({ lower, step }: NumberShape, value: Decimal): boolean {
  return isWithin(value, lower, 1) && (step === undefined || isMultiple(value, step));
}

export function isSmallEnough({ upper, nonSteps }: NumberShape, value: Decimal): boolean {
  return isWithin(value, upper, -1) && !nonSteps.some((step) => isMultiple(value, step));
}

export function isExcepted({ except }: NumberShape, value: Decimal): boolean {
  return except.size > 0 && except.has(spell(value));
}

export function allowsNumber(shape: NumberShape, value: Decimal): boolean {
  spend(1 + shape.nonSteps.length);
  return isLargeEnough(shape, value) && isSmallEnough(shape, value) && !isExcepted(shape, value);
}

/** The negatives of a shape's numbers. */
export function mirrored(shape: NumberShape): NumberShape {
  const mirror = (bound?: Bound): Bound | undefined => bound && { ...bound, value: negated(bound.value) };
  spend(1 + shape.except.size / 2);
  const except = new Set([...shape.except].map((text) => (text === "0" ? text : `-${text}`.replace("--", ""))));
  return { ...shape, lower: mirror(shape.upper), upper: mirror(shape.lower), except };
}

/** How many numbers a shape has, counting no further than `enough`. */
export function countNumbers(shape: NumberShape, enough: number): number {
  const { lower, upper, step, nonSteps } = shape;
  spend(4);
  if (step && nonSteps.some((other) => isMultiple(step, other))) return 0;
  if (!lower || !upper) return enough;
  if (!step) return compare(lower.value, upper.value) < 0 ? enough : Number(allowsNumber(shape, lower.value));
  let count = 0;
  for (let factor = quotient(lower.value, step); count < enough; factor++) {
    const value = times(step, factor);
    if (!isWithin(value, upper, -1)) break;
    if (allowsNumber(shape, value)) count++;
  }
  return count;
}

export function hasNumber(shape: NumberShape): boolean {
  return countNumbers(shape, 1) > 0;
}

/** Whether a shape has a number from `start` up to, but not including, `end`. */
export function hasNumberIn(shape: NumberShape, start: Decimal, end: Decimal): boolean {
  const lower = tighter(shape.lower, { value: start, exclusive: false }, 1);
  return hasNumber({ ...shape, lower, upper: tighter(shape.upper, { value: end, exclusive: true }, -1) });
}

export function hasPositive(shape: NumberShape): boolean {
  return hasNumber({ ...shape, lower: tighter(shape.lower, { value: ZERO, exclusive: true }, 1) });
}
