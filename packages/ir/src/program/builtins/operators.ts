import { isInteger, scalarOf, typeOf, type ValueType, widthOf } from "../types.js";
import {
  alike,
  type Builtin,
  byScalar,
  componentwise,
  type Evaluate,
  each,
  INTEGERS,
  isMadeOf,
  type Loop,
  NUMBERS,
  SIGNED,
  type Signature,
} from "./builtin.js";

/** Arithmetic alone may mix a vector with a scalar. */
const mixed: Signature = (args) => {
  const [a, b] = args;
  if (args.length !== 2 || !isMadeOf(NUMBERS, a)) return undefined;
  if (a === b || scalarOf(a) === b) return a;
  return scalarOf(b) === a ? b : undefined;
};

function arithmetic(symbol: string, loop: Loop, integerLoop: Loop = loop): Builtin {
  const integer = componentwise(integerLoop);
  const evaluate = byScalar(componentwise(loop), { u32: integer, i32: integer });
  return { signature: mixed, symbol: () => symbol, evaluate };
}

function division(symbol: string, loop: Loop, integerLoop: Loop): Builtin {
  return {
    ...arithmetic(symbol, loop, integerLoop),
    refuses: ([, divisor], type) => isInteger(type) && divisor?.includes(0) === true,
  };
}

function logical(symbol: string, loop: Loop): Builtin {
  return {
    signature: alike(2, ["bool", ...INTEGERS]),
    symbol: (type) => (type === "bool" ? symbol + symbol : symbol),
    evaluate: componentwise(loop),
  };
}

function shift(symbol: string, evaluate: Evaluate): Builtin {
  return {
    signature: ([value, count, extra]) =>
      !extra && isMadeOf(INTEGERS, value) && count === typeOf("u32", widthOf(value)) ? value : undefined,
    symbol: () => symbol,
    refuses: ([, counts]) => counts?.some((count) => count > 31) === true,
    evaluate,
  };
}

function comparison(symbol: string, loop: Loop, scalars = NUMBERS): Builtin {
  const operands = alike(2, scalars);
  return {
    signature: (args) => operands(args) && typeOf("bool", widthOf(args[0])),
    symbol: () => symbol,
    evaluate: componentwise(loop),
  };
}

export const OPERATORS = {
  add: arithmetic("+", ({ from, to }, out, a, b) => {
    for (let i = from; i < to; i++) out[i] = a[i] + b[i];
  }),
  sub: arithmetic("-", ({ from, to }, out, a, b) => {
    for (let i = from; i < to; i++) out[i] = a[i] - b[i];
  }),
  mul: arithmetic(
    "*",
    ({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) out[i] = a[i] * b[i];
    },
    ({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) out[i] = Math.imul(a[i], b[i]);
    },
  ),
  div: division(
    "/",
    ({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) out[i] = a[i] / b[i];
    },
    ({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) out[i] = b[i] === 0 ? a[i] : a[i] / b[i];
    },
  ),
  mod: division(
    "%",
    ({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) out[i] = a[i] % b[i];
    },
    ({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) out[i] = b[i] === 0 ? 0 : a[i] - b[i] * Math.trunc(a[i] / b[i]);
    },
  ),
  neg: { signature: alike(1, SIGNED), symbol: () => "-", evaluate: each((value) => -value) },

  and: logical("&", ({ from, to }, out, a, b) => {
    for (let i = from; i < to; i++) out[i] = a[i] & b[i];
  }),
  or: logical("|", ({ from, to }, out, a, b) => {
    for (let i = from; i < to; i++) out[i] = a[i] | b[i];
  }),
  xor: {
    signature: alike(2, INTEGERS),
    symbol: () => "^",
    evaluate: componentwise(({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) out[i] = a[i] ^ b[i];
    }),
  },
  not: {
    signature: alike(1, ["bool", ...INTEGERS]),
    symbol: (type: ValueType) => (isInteger(type) ? "~" : "!"),
    evaluate: byScalar(
      each((value) => ~value),
      { bool: each((value) => 1 - value) },
    ),
  },
  // JavaScript, like WGSL, takes a shift count modulo 32.
  shl: shift(
    "<<",
    componentwise(({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) out[i] = a[i] << b[i];
    }),
  ),
  shr: shift(
    ">>",
    byScalar(
      componentwise(({ from, to }, out, a, b) => {
        for (let i = from; i < to; i++) out[i] = a[i] >>> b[i];
      }),
      {
        i32: componentwise(({ from, to }, out, a, b) => {
          for (let i = from; i < to; i++) out[i] = a[i] >> b[i];
        }),
      },
    ),
  ),

  eq: comparison(
    "==",
    ({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) out[i] = a[i] === b[i] ? 1 : 0;
    },
    ["bool", ...NUMBERS],
  ),
  ne: comparison(
    "!=",
    ({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) out[i] = a[i] !== b[i] ? 1 : 0;
    },
    ["bool", ...NUMBERS],
  ),
  lt: comparison("<", ({ from, to }, out, a, b) => {
    for (let i = from; i < to; i++) out[i] = a[i] < b[i] ? 1 : 0;
  }),
  le: comparison("<=", ({ from, to }, out, a, b) => {
    for (let i = from; i < to; i++) out[i] = a[i] <= b[i] ? 1 : 0;
  }),
  gt: comparison(">", ({ from, to }, out, a, b) => {
    for (let i = from; i < to; i++) out[i] = a[i] > b[i] ? 1 : 0;
  }),
  ge: comparison(">=", ({ from, to }, out, a, b) => {
    for (let i = from; i < to; i++) out[i] = a[i] >= b[i] ? 1 : 0;
  }),
} satisfies Record<string, Builtin>;
