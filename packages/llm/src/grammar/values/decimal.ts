import { significandOf } from "../../base/json.js";
import { spend } from "./meter.js";

/** `units` × 10 to the `exponent`, exactly. In doubles 0.3 is no multiple of 0.1, and 2⁵³ + 1 is within a bound of 2⁵³. */
export interface Decimal {
  readonly units: bigint;
  readonly exponent: number;
}

export const ZERO: Decimal = { units: 0n, exponent: 0 };
export const ONE: Decimal = { units: 1n, exponent: 0 };

export function decimalOf(literal: string | number | bigint): Decimal {
  const text = String(literal);
  const { digits, exponent } = significandOf(text);
  return { units: text[0] === "-" ? -BigInt(digits) : BigInt(digits), exponent };
}

/** The same text for equal numbers. */
export function spell({ units, exponent }: Decimal): string {
  const { digits, exponent: zeros } = significandOf(String(units));
  return units === 0n ? "0" : `${units < 0n ? "-" : ""}${digits}e${exponent + zeros}`;
}

export function negated({ units, exponent }: Decimal): Decimal {
  return { units: -units, exponent };
}

export function times({ units, exponent }: Decimal, factor: bigint): Decimal {
  return { units: units * factor, exponent };
}

/** How many digits a positive number has before its point; less than 1 for a fraction. */
export function orderOf({ units, exponent }: Decimal): number {
  return String(units).length + exponent;
}

const SMALL_POWERS = Array.from({ length: 32 }, (_, power) => 10n ** BigInt(power));

/** Both as counts of the same unit. */
function aligned(a: Decimal, b: Decimal): [bigint, bigint] {
  const shift = a.exponent - b.exponent;
  if (shift === 0) return [a.units, b.units];
  spend(Math.abs(shift) / 32);
  const scale = SMALL_POWERS[Math.abs(shift)] ?? 10n ** BigInt(Math.abs(shift));
  return shift > 0 ? [a.units * scale, b.units] : [a.units, b.units * scale];
}

export function compare(a: Decimal, b: Decimal): number {
  const [left, right] = aligned(a, b);
  return left < right ? -1 : Number(left > right);
}

export function isMultiple(value: Decimal, step: Decimal): boolean {
  const [dividend, divisor] = aligned(value, step);
  return dividend % divisor === 0n;
}

/** Rounded towards zero. */
export function quotient(value: Decimal, step: Decimal): bigint {
  const [dividend, divisor] = aligned(value, step);
  return dividend / divisor;
}

export function leastCommonMultiple(a: Decimal, b: Decimal): Decimal {
  const [left, right] = aligned(a, b);
  let [divisor, rest] = [left, right];
  while (rest > 0n) [divisor, rest] = [rest, divisor % rest];
  return times(a, right / divisor);
}
