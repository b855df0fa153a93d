import { roundTiesToEven } from "../numbers.js";
import { isInteger, isScalarOrVector, type ScalarOrVector, scalarOf, typeOf, widthOf } from "../types.js";
import { alike, type Builtin, componentwise, each, FLOATS, isMadeOf, NUMBERS, ROUND_LANES, SIGNED } from "./builtin.js";
import { OPERATORS } from "./operators.js";

/** As on GPUs, a NaN loses to any number. */
export function lesser(a: number, b: number): number {
  return b < a || Number.isNaN(a) ? b : a;
}

export function greater(a: number, b: number): number {
  return b > a || Number.isNaN(a) ? b : a;
}

function floatFunction(fn: (value: number) => number): Builtin {
  return { signature: alike(1, FLOATS), evaluate: each(fn) };
}

/** `decisive` is the component that settles the answer: true for `any`, false for `all`. */
function quantifier(decisive: number): Builtin {
  return {
    signature: (args) => alike(1, ["bool"])(args) && "bool",
    evaluate:
      ({ out: [out], args: [components] }) =>
      ({ from, to }) => {
        out.fill(1 - decisive, from, to);
        for (const lanes of components) {
          for (let i = from; i < to; i++) if (lanes[i] === decisive) out[i] = decisive;
        }
      },
  };
}

export const MATH = {
  select: {
    signature([whenFalse, whenTrue, condition, extra]) {
      if (extra || whenFalse !== whenTrue || !isScalarOrVector(whenFalse)) return undefined;
      return condition === "bool" || condition === typeOf("bool", widthOf(whenFalse)) ? whenFalse : undefined;
    },
    evaluate: componentwise(({ from, to }, out, whenFalse, whenTrue, condition) => {
      for (let i = from; i < to; i++) out[i] = condition[i] ? whenTrue[i] : whenFalse[i];
    }),
  },
  min: {
    signature: alike(2, NUMBERS),
    evaluate: componentwise(({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) out[i] = lesser(a[i], b[i]);
    }),
  },
  max: {
    signature: alike(2, NUMBERS),
    evaluate: componentwise(({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) out[i] = greater(a[i], b[i]);
    }),
  },
  clamp: {
    signature: alike(3, NUMBERS),
    refuses: ([, low, high]) => !!low && !!high && low.some((bound, i) => bound > high[i]),
    evaluate: componentwise(({ from, to }, out, value, low, high) => {
      for (let i = from; i < to; i++) out[i] = lesser(greater(value[i], low[i]), high[i]);
    }),
  },
  abs: {
    signature: alike(1, NUMBERS),
    evaluate: componentwise(({ from, to }, out, a) => {
      for (let i = from; i < to; i++) out[i] = Math.abs(a[i]);
    }),
  },
  fma: {
    signature: alike(3, FLOATS),
    evaluate: componentwise(({ from, to }, out, a, b, c) => {
      for (let i = from; i < to; i++) out[i] = a[i] * b[i] + c[i];
    }),
  },
  /** Every product and every partial sum is rounded. */
  dot: {
    signature: ([a, b, extra]) =>
      !extra && a === b && isMadeOf(NUMBERS, a) && widthOf(a) > 1 ? scalarOf(a) : undefined,
    evaluate(site) {
      const [sum] = site.out;
      const products = site.args[0].map(() => new Float64Array(sum.length));
      const multiply = OPERATORS.mul.evaluate({ ...site, type: site.argTypes[0], out: products });
      const round = ROUND_LANES[scalarOf(site.type as ScalarOrVector)];
      // −0 is the float that adding leaves everything unchanged by.
      const zero = isInteger(site.type) ? 0 : -0;
      return (group) => {
        const { from, to } = group;
        multiply(group);
        sum.fill(zero, from, to);
        for (const product of products) {
          for (let i = from; i < to; i++) sum[i] += product[i];
          round(group, sum);
        }
      };
    },
  },
  sign: { signature: alike(1, SIGNED), evaluate: each(Math.sign) },
  exp: floatFunction(Math.exp),
  exp2: floatFunction((value) => 2 ** value),
  log: floatFunction(Math.log),
  log2: floatFunction(Math.log2),
  sqrt: floatFunction(Math.sqrt),
  inverseSqrt: floatFunction((value) => 1 / Math.sqrt(value)),
  tanh: floatFunction(Math.tanh),
  floor: floatFunction(Math.floor),
  ceil: floatFunction(Math.ceil),
  round: floatFunction(roundTiesToEven),
  any: quantifier(1),
  all: quantifier(0),
} satisfies Record<string, Builtin>;
