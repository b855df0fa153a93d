import { compare, type Decimal, decimalOf, orderOf, ZERO } from "./decimal.js";
import { spend } from "./meter.js";
import {
  allowsNumber,
  hasNumberIn,
  hasPositive,
  isExcepted,
  isLargeEnough,
  isSmallEnough,
  mirrored,
} from "./ranges.js";
import { type Bound, type NumberShape, type Outcome, outcomeOf, type Shape } from "./shapes.js";

/** The most digits that a number of a schema may have on either side of its point. */
export const MAX_SCHEMA_DIGITS = 400;
const NEAR = 16;

const PREFIX = /^-?(?:(0|[1-9]\d*)(?:(\.)(\d*))?(?:(?<!\.)([eE])([+-]?)(\d*))?)?$/;

/** A shape, and the same with the number's sign taken off. */
interface Track {
  readonly shape: NumberShape;
  readonly unsigned: NumberShape;
  /** Once there is an `e`: the least and the greatest exponent that would do, before exceptions. */
  readonly powers?: readonly [number, number];
}

/** Whether some number that starts with these digits has the shape, at a scale of `exponent` or more. */
function hasDigits(shape: NumberShape, units: bigint, exponent = -Infinity): boolean {
  const { lower, upper, step } = shape;
  if (!upper) return true;
  if (upper.value.units <= 0n) return false;
  for (let scale = orderOf(upper.value) - String(units).length; scale >= exponent; scale--) {
    const end = { units: units + 1n, exponent: scale };
    if ([lower?.value, step].some((floor) => floor && compare(end, floor) <= 0)) break;
    if (hasNumberIn(shape, { units, exponent: scale }, end)) return true;
  }
  return false;
}

/** The first integer within `reach` of 0 from which on `holds` is true. */
function threshold(holds: (power: number) => boolean, reach: number): number {
  // Most are near, where arithmetic is cheap.
  const span = holds(NEAR) && !holds(-NEAR) ? NEAR : reach;
  let [low, high] = [-span, span + 1];
  if (holds(low)) return -Infinity;
  if (!holds(span)) return Infinity;
  while (low < high) {
    spend(2);
    const middle = (low + high) >> 1;
    if (holds(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** A mask tries every first digit at each place that takes a number. Long lists are left out, whose work must be counted. */
const openings = new WeakMap<readonly Shape[], (NumberCursor | undefined)[]>();
const FEW_SHAPES = 8;

/** The start of a number in any of JSON's spellings, with the shapes that it can still come to have. */
export class NumberCursor {
  readonly #text: string;
  readonly #parts: readonly (string | undefined)[];
  /** The digits before any `e`, without their sign. */
  readonly #mantissa: Decimal;
  readonly #tracks: readonly Track[];
  #outcome: Outcome | undefined;
  #detour: number | undefined;

  private constructor(parts: RegExpExecArray, tracks: readonly Track[]) {
    const [text, whole = "", , fraction = "", e] = parts;
    spend(text.length / 16);
    this.#text = text;
    this.#parts = parts;
    this.#mantissa = { units: BigInt(whole + fraction), exponent: -fraction.length };
    const scaled = e ? tracks.map((track) => ({ ...track, powers: track.powers ?? this.#powers(track) })) : tracks;
    const digits = (whole + fraction).replace(/^0+/, "");
    this.#tracks = scaled.filter((track) => this.#isViable(track, digits));
  }

  static open(shapes: readonly Shape[], code: number): NumberCursor | undefined {
    const known = openings.get(shapes) ?? [];
    if (known[code]) return known[code];
    const parts = PREFIX.exec(String.fromCodePoint(code));
    if (!parts) return undefined;
    const numbers = shapes.filter((shape) => shape.type === "number");
    const tracks = numbers.map((shape) => ({ shape, unsigned: parts[0] === "-" ? mirrored(shape) : shape }));
    known[code] = NumberCursor.#of(parts, tracks);
    if (shapes.length <= FEW_SHAPES) openings.set(shapes, known);
    return known[code];
  }

  static #of(parts: RegExpExecArray, tracks: readonly Track[]): NumberCursor | undefined {
    const cursor = new NumberCursor(parts, tracks);
    return cursor.#tracks.length > 0 ? cursor : undefined;
  }

  push(code: number): NumberCursor | undefined {
    const parts = PREFIX.exec(this.#text + String.fromCodePoint(code));
    return parts ? NumberCursor.#of(parts, this.#tracks) : undefined;
  }

  end(): Outcome | undefined {
    if (this.#outcome || !/\d$/.test(this.#text)) return this.#outcome;
    const [, , , , , sign, digits] = this.#parts;
    const power = Number(`${sign}${digits}`);
    const met = this.#tracks.filter((track) =>
      track.powers ? this.#hasPower(track, power, power) : allowsNumber(track.unsigned, this.#mantissa),
    );
    this.#outcome = outcomeOf(
      decimalOf(this.#text),
      met.map(({ shape }) => shape),
    );
    return this.#outcome;
  }

  /**
   * How far this is from a plain spelling. Under a maximum of 10, `100` can only start `100e-1`: a detour of 1. Under a
   * minimum of 1, `0` needs more digits before its exponent: 2. A point or a zero counts if only zeros can follow
   * it, and an exponent if it is needless or larger than need be.
   */
  get detour(): number {
    this.#detour ??= this.#findDetour();
    return this.#detour;
  }

  #findDetour(): number {
    const [, whole, , , e, , digits = ""] = this.#parts;
    const some = (holds: (track: Track) => boolean): boolean => this.#tracks.some(holds);
    if (whole === undefined) return some(({ unsigned }) => hasPositive(unsigned)) ? 0 : 1;
    const isPlain = some(({ unsigned }) => this.#needsNoExponent(unsigned));
    if (e) {
      const canBeSmallest = (track: Track): boolean => {
        const [least, most] = track.powers as [number, number];
        return this.#hasExponent(track, Math.max(0, least, -most));
      };
      return Number(isPlain) + Number(digits.startsWith("00") || !some(canBeSmallest));
    }
    if (isPlain) return Number(/\.(\d*0)?$/.test(this.#text) && !some(({ unsigned }) => this.#canGrow(unsigned)));
    return some((track) => this.#hasExponent({ ...track, powers: this.#powers(track) })) ? 1 : 2;
  }

  #isViable(track: Track, digits: string): boolean {
    const { unsigned, powers } = track;
    const { units } = this.#mantissa;
    if (powers) return this.#hasExponent(track);
    spend((1 + digits.length / 16) / 8);
    if (unsigned.digits !== undefined) {
      const sign = (unsigned.lower as Bound).value.units;
      return sign >= 0n && unsigned.digits.padEnd(digits.length, "0").startsWith(digits);
    }
    if (units === 0n) return allowsNumber(unsigned, ZERO) || hasPositive(unsigned);
    return allowsNumber(unsigned, this.#mantissa) || hasDigits(unsigned, units);
  }

  #needsNoExponent(shape: NumberShape): boolean {
    const [, whole, point] = this.#parts;
    const { units, exponent } = this.#mantissa;
    if (!point && whole !== "0") return hasDigits(shape, units, 0);
    return hasNumberIn(shape, this.#mantissa, { units: units + 1n, exponent });
  }

  /** Whether more digits of a fraction could make another number with the shape. */
  #canGrow(shape: NumberShape): boolean {
    const { units, exponent } = this.#mantissa;
    const next = { units: units * 10n ** BigInt(NEAR) + 1n, exponent: exponent - NEAR };
    return hasNumberIn(shape, next, { units: units + 1n, exponent });
  }

  #scaled(power: number): Decimal {
    return { units: this.#mantissa.units, exponent: this.#mantissa.exponent + power };
  }

  #powers({ unsigned }: Track): [number, number] {
    if (this.#mantissa.units === 0n) return allowsNumber(unsigned, ZERO) ? [-Infinity, Infinity] : [1, 0];
    // Further out than this, no bound or step can tell one exponent from the next.
    const reach = this.#text.length + 5 * MAX_SCHEMA_DIGITS;
    const least = threshold((power) => isLargeEnough(unsigned, this.#scaled(power)), reach);
    const most = threshold((power) => !isSmallEnough(unsigned, this.#scaled(power)), reach) - 1;
    return least === Infinity || most === -Infinity ? [1, 0] : [least, most];
  }

  /** Whether any exponent from `low` to `high` would do. */
  #hasPower({ unsigned, powers }: Track, low: number, high: number): boolean {
    const [least, most] = powers as [number, number];
    const [first, last] = [Math.max(least, low), Math.min(most, high)];
    if (last - first >= unsigned.except.size || Math.abs(first) > Number.MAX_SAFE_INTEGER) return first <= last;
    for (let power = first; power <= last; power++) if (!isExcepted(unsigned, this.#scaled(power))) return true;
    return false;
  }

  /** Whether the exponent so far can grow into one that would do, and that is at most `limit` in size. */
  #hasExponent(track: Track, limit = Infinity): boolean {
    const [, , , , , sign = "", digits = ""] = this.#parts;
    const has = (low: number, high: number): boolean =>
      sign === "-"
        ? this.#hasPower(track, -Math.min(high, limit), -low)
        : this.#hasPower(track, low, Math.min(high, limit));
    const start = Number(digits);
    if (start === 0) return sign + digits === "" ? this.#hasPower(track, -limit, limit) : has(0, Infinity);
    for (let scale = 1; scale < 1e9; scale *= 10) if (has(start * scale, (start + 1) * scale - 1)) return true;
    return false;
  }
}
