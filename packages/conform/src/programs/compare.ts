import { ConformError } from "../errors.js";
import { type CaseResult, type Deviation, ratioOf } from "../results.js";
import { sum } from "./sizes.js";

/** How far a float may be from its expected value: the sum of the parts given, or what the function says. */
export type Tolerance =
  | {
      /** Units in the last place of the expected value, as an f32. */
      readonly ulps?: number;
      readonly relative?: number;
      readonly absolute?: number;
    }
  | ((expected: number, index: number) => number);

/** The distance that is allowed at an index. Infinity allows anything. */
export type Bound = (index: number) => number;

export const EXACT: Bound = () => 0;

function ulpOf(value: number): number {
  return 2 ** (Math.max(Math.floor(Math.log2(Math.abs(value))), -126) - 23);
}

export function boundOf(tolerance: Tolerance, expected: ArrayLike<number>): Bound {
  if (typeof tolerance === "function") return (index) => tolerance(expected[index], index);
  const { ulps = 0, relative = 0, absolute = 0, ...unknown } = tolerance;
  const isValid = [ulps, relative, absolute].every((part) => part >= 0) && Object.keys(unknown).length === 0;
  if (typeof tolerance !== "object" || !isValid) {
    const problem = `The tolerance is ${JSON.stringify(tolerance)}; expected { ulps, relative, absolute } or a function.`;
    throw new ConformError("bad-argument", problem, "give parts that are not negative, such as { ulps: 3 }.");
  }
  return (index) => {
    const value = expected[index];
    return Number.isFinite(value) ? ulps * ulpOf(value) + relative * Math.abs(value) + absolute : 0;
  };
}

export interface Values {
  readonly actual: ArrayLike<number>;
  readonly expected: ArrayLike<number>;
  readonly bound: Bound;
  /** Names an element, such as `out[3].y`. */
  place(index: number): string;
}

export interface Findings extends Pick<CaseResult, "checked" | "undecided" | "worst"> {
  /** A sentence on the first element that leaves its bound, if one does. */
  readonly failure?: string;
}

function distance(actual: number, expected: number): number {
  if (actual === expected || Object.is(actual, expected)) return 0;
  return Math.abs(actual - expected) || Infinity;
}

export function compareValues({ actual, expected, bound, place }: Values): Findings {
  let first = -1;
  let differing = 0;
  let undecided = 0;
  let worst: Deviation | undefined;
  for (let index = 0; index < expected.length; index++) {
    const margin = { error: distance(actual[index], expected[index]), bound: bound(index) };
    if (margin.bound === Infinity) {
      undecided++;
      continue;
    }
    const isWithin = margin.error === 0 || margin.error <= margin.bound;
    if (!isWithin && differing++ === 0) first = index;
    if (ratioOf(margin) <= ratioOf(worst)) continue;
    worst = { value: place(index), row: 0, column: index, expected: expected[index], actual: actual[index], ...margin };
  }
  const findings = { checked: expected.length - undecided, undecided, worst };
  if (differing === 0) return findings;
  const allowed = bound(first) === 0 ? "exactly" : `within ${bound(first).toPrecision(3)}`;
  const count = `${differing} of ${expected.length} values differ`;
  return {
    ...findings,
    failure: `${place(first)} is ${actual[first]}; expected ${expected[first]} ${allowed} (${count}).`,
  };
}

export function mergeFindings(all: readonly Findings[]): Findings {
  return {
    failure: all.find(({ failure }) => failure)?.failure,
    checked: sum(all.map(({ checked }) => checked)),
    undecided: sum(all.map(({ undecided }) => undecided)),
    worst: all.toSorted((a, b) => ratioOf(b.worst) - ratioOf(a.worst))[0]?.worst,
  };
}
