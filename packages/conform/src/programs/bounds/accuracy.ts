// WGSL's table of floating-point accuracy, as expressions that the interpreter evaluates beside a program's own.

import { type Expr, wgsl } from "@plumbline/ir";
import type { BuiltinName } from "@plumbline/ir/internal";

const { abs, all, dot, exp, f32, floor, max, select } = wgsl;

/** Rules work on each component, and on halves widened to f32. They are typed for scalars and serve any width. */
export type Float = Expr<"f32">;

/** The reference's value, and how far from it a right backend's can be. */
export interface Bounded {
  readonly value: Float;
  readonly error: Float;
}

export interface Precision {
  /** One unit in the last place, relative to the value, at most. */
  readonly ulp: number;
  /** Anything smaller may be flushed to zero. */
  readonly tiny: number;
  readonly largest: number;
  /** The error of `exp` at 0. */
  readonly expUlps: number;
  /** The absolute error of `log` from 0.5 to 2. */
  readonly logNearOne: number;
}

export const PRECISIONS: Record<"f32" | "f16", Precision> = {
  f32: { ulp: 2 ** -23, tiny: 2 ** -126, largest: 2 ** 128 - 2 ** 104, expUlps: 3, logNearOne: 2 ** -21 },
  f16: { ulp: 2 ** -10, tiny: 2 ** -14, largest: 65_504, expUlps: 1, logNearOne: 2 ** -7 },
};

/** WGSL has no literal for it. */
export const UNBOUNDED: Float = f32(1).div(0);

/** The largest magnitude that a backend's value can have. */
export function reach({ value, error }: Bounded): Float {
  return abs(value).add(error);
}

/** An operation that is good to `ulps` of `magnitude`. The reference's own rounding adds half a unit. */
export function rounding(ulps: Float | number, magnitude: Float, { ulp, tiny }: Precision): Float {
  return magnitude
    .mul(ulp)
    .mul(typeof ulps === "number" ? ulps + 0.5 : ulps.add(0.5))
    .add(tiny);
}

/** Sums and products of exact whole numbers stay exact, in any order, while the type holds every such number. */
function unlessWhole(operands: readonly Bounded[], magnitude: Float, error: Float, { ulp }: Precision): Float {
  const whole = operands.map(({ value, error }) => all(floor(value).eq(value).and(error.eq(0))));
  return select(
    error,
    0,
    whole.reduce((both, next) => both.and(next), all(magnitude.lt(2 / ulp))),
  );
}

/** What the operand's error becomes in a monotonic function. Outside its domain this is NaN. */
function spread(fn: (x: Float) => Float, { value, error }: Bounded): Float {
  const up = abs(fn(value.add(error)).sub(fn(value)));
  const down = abs(fn(value.sub(error)).sub(fn(value)));
  return select(down, up, up.ge(down));
}

function productSpread(a: Bounded, b: Bounded): Float {
  return a.error.mul(reach(b)).add(b.error.mul(abs(a.value)));
}

type Rule = (operands: readonly Bounded[], precision: Precision) => Float;

/** It is scaled by the terms and not by their sum, since WGSL may regroup them. */
const addition: Rule = ([a, b], precision) => {
  const magnitude = reach(a).add(reach(b));
  return unlessWhole([a, b], magnitude, a.error.add(b.error).add(rounding(1, magnitude, precision)), precision);
};

const multiplication: Rule = ([a, b], precision) => {
  const magnitude = reach(a).mul(reach(b));
  return unlessWhole([a, b], magnitude, productSpread(a, b).add(rounding(1, magnitude, precision)), precision);
};

const division: Rule = ([a, b], precision) => {
  const least = abs(b.value).sub(b.error);
  const inherited = a.error.add(abs(a.value.div(b.value)).mul(b.error)).div(least);
  const error = inherited.add(rounding(2.5, reach(a).div(least), precision));
  return select(UNBOUNDED, error, least.ge(precision.tiny).and(reach(b).le(1 / precision.tiny)));
};

/** As x − y·trunc(x/y). */
const remainder: Rule = ([a, b], precision) => {
  const quotient = { value: abs(a.value.div(b.value)), error: division([a, b], precision) };
  const times = { value: floor(quotient.value), error: spread(floor, quotient) };
  return addition([a, { value: b.value.mul(times.value), error: multiplication([b, times], precision) }], precision);
};

const dotProduct: Rule = ([a, b], precision) => {
  const total = (terms: Float): Float =>
    dot(terms as Expr as Expr<"vec4f">, wgsl[terms.type](1) as Expr as Expr<"vec4f">);
  const magnitude = total(reach(a).mul(reach(b)));
  // A term meets one multiplication and at most three additions.
  const error = total(productSpread(a, b)).add(rounding(1, magnitude, precision).mul(4));
  return unlessWhole([a, b], magnitude, error, precision);
};

const worstOperand: Rule = (operands) => operands.map(({ error }) => error).reduce((a, b) => max(a, b));

/** A function that is good to `ulps`. One more covers the rounding in `spread`. */
function monotonic(fn: (x: Float) => Float, ulps: (x: Bounded, precision: Precision) => Float | number): Rule {
  return ([x], precision) => {
    const magnitude = abs(fn(x.value)).add(spread(fn, x));
    return spread(fn, x)
      .add(rounding(ulps(x, precision), magnitude, precision))
      .add(magnitude.mul(PRECISIONS.f32.ulp));
  };
}

function expUlps(x: Bounded, precision: Precision): Float {
  return reach(x).mul(2).add(precision.expUlps);
}

function logarithm(fn: (x: Float) => Float): Rule {
  return ([x], precision) => {
    const isNearOne = x.value.add(x.error).ge(0.5).and(x.value.sub(x.error).le(2));
    return monotonic(fn, () => 3)([x], precision).add(select(0, precision.logNearOne, isNearOne));
  };
}

/** The worse of 10⁻⁵ and sinh/cosh: two exponentials, two sums and a division. Its slope is at most 1. */
const hyperbolicTangent: Rule = ([x], precision) => {
  const inherited = expUlps(x, precision)
    .mul(2)
    .add(2 + 2.5 + 0.5);
  const error = x.error.add(max(inherited.mul(precision.ulp), 1e-5));
  return select(UNBOUNDED, error, exp(reach(x)).le(precision.largest));
};

/** The error of each function from floats to floats. */
export const RULES: { readonly [Fn in BuiltinName]?: Rule } = {
  add: addition,
  sub: addition,
  mul: multiplication,
  div: division,
  mod: remainder,
  fma: ([a, b, c], precision) =>
    addition([{ value: a.value.mul(b.value), error: multiplication([a, b], precision) }, c], precision),
  dot: dotProduct,
  neg: worstOperand,
  abs: worstOperand,
  min: worstOperand,
  max: worstOperand,
  // With crossed limits, WGSL allows two answers.
  clamp: ([x, low, high], precision) => worstOperand([x, low, high], precision).add(max(low.value.sub(high.value), 0)),
  sign: ([x]) => spread(wgsl.sign, x),
  floor: ([x]) => spread(floor, x),
  ceil: ([x]) => spread(wgsl.ceil, x),
  round: ([x]) => spread(wgsl.round, x),
  exp: monotonic(exp, expUlps),
  exp2: monotonic(wgsl.exp2, expUlps),
  log: logarithm(wgsl.log),
  log2: logarithm(wgsl.log2),
  inverseSqrt: monotonic(wgsl.inverseSqrt, () => 2),
  // As 1/inverseSqrt(x).
  sqrt: monotonic(wgsl.sqrt, () => 2 + 2.5),
  tanh: hyperbolicTangent,
  subgroupMax: ([x]) => wgsl.subgroupMax(x.error),
  subgroupMin: ([x]) => wgsl.subgroupMax(x.error),
  subgroupBroadcastFirst: ([x]) => wgsl.subgroupBroadcastFirst(x.error),
  subgroupAdd: ([x], precision) => {
    const eachSum = rounding(1, wgsl.subgroupAdd(reach(x)), precision);
    return wgsl.subgroupAdd(x.error).add(eachSum.mul(wgsl.subgroupAdd(f32(1))));
  },
};
