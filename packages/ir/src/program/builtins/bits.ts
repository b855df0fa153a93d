import { halfFromBits, halfToBits, scalarView } from "../numbers.js";
import {
  type ElementType,
  elementBytes,
  isFloat,
  isScalarOrVector,
  type ScalarOrVector,
  scalarOf,
  type ValueType,
  widthOf,
} from "../types.js";
import {
  alike,
  type Builtin,
  byScalar,
  componentwise,
  type Evaluate,
  each,
  fixed,
  INTEGERS,
  isMadeOf,
  type Lanes,
  NUMBERS,
  type Span,
} from "./builtin.js";

const copy = componentwise(({ from, to }, out, a) => {
  for (let i = from; i < to; i++) out[i] = a[i];
});

/** A float saturates at the furthest integers that both types hold. */
export const SATURATION = {
  f32: { u32: [0, 2 ** 32 - 256], i32: [-(2 ** 31), 2 ** 31 - 128] },
  f16: { u32: [0, 65504], i32: [-65504, 65504] },
} as const;

const convert: Evaluate = (site) => {
  const source = scalarOf(site.argTypes[0]);
  const target = scalarOf(site.type as ScalarOrVector);
  if (target === "bool") return each((value) => (value === 0 ? 0 : 1))(site);
  if (isFloat(target) || (source !== "f32" && source !== "f16")) return copy(site);
  const [low, high] = SATURATION[source][target as "u32" | "i32"];
  return componentwise(({ from, to }, out, a) => {
    for (let i = from; i < to; i++) out[i] = Math.min(Math.max(a[i], low), high);
  })(site);
};

/** Writes the components as `source` and reads the same bytes as `target`. */
function reinterpret(source: ValueType, target: ValueType): Evaluate {
  const bytes = new Uint8Array(16);
  const written = scalarView(scalarOf(source as ScalarOrVector), bytes);
  const read = scalarView(scalarOf(target as ScalarOrVector), bytes);
  const fromHalves = scalarOf(source) === "f16";
  const toHalves = scalarOf(target) === "f16";
  return ({ out, args: [value] }) =>
    ({ from, to }) => {
      for (let i = from; i < to; i++) {
        for (let c = 0; c < value.length; c++) written[c] = fromHalves ? halfToBits(value[c][i]) : value[c][i];
        for (let c = 0; c < out.length; c++) out[c][i] = toHalves ? halfFromBits(read[c]) : read[c];
      }
    };
}

/** The size of a type that can be bitcast: f16 only comes in whole words. */
function castBytes(type: ValueType): number | undefined {
  if (!isMadeOf(NUMBERS, type) || type === "f16" || type === "vec3h") return undefined;
  return widthOf(type) === 3 ? 12 : elementBytes(type as ElementType);
}

function packBytes(operand: ValueType, toByte: (value: number) => number): Builtin {
  return {
    signature: fixed([operand], "u32"),
    evaluate:
      ({ out: [out], args: [[x, y, z, w]] }) =>
      ({ from, to }) => {
        for (let i = from; i < to; i++) {
          const low = (toByte(x[i]) & 0xff) | ((toByte(y[i]) & 0xff) << 8);
          out[i] = (low | ((toByte(z[i]) & 0xff) << 16) | (toByte(w[i]) << 24)) >>> 0;
        }
      },
  };
}

/** `loop` extracts the byte that starts at bit `shift`. */
function unpackBytes(result: ValueType, loop: (span: Span, out: Lanes, word: Lanes, shift: number) => void): Builtin {
  return {
    signature: fixed(["u32"], result),
    evaluate:
      ({ out, args: [[word]] }) =>
      (group) => {
        for (let byte = 0; byte < 4; byte++) loop(group, out[byte], word, 8 * byte);
      },
  };
}

function signedByte(word: number, shift: number): number {
  return (word << (24 - shift)) >> 24;
}

function unsignedByte(word: number, shift: number): number {
  return (word >>> shift) & 0xff;
}

function countOneBits(word: number): number {
  let count = 0;
  for (let rest = word | 0; rest !== 0; rest &= rest - 1) count++;
  return count;
}

function extractBits(signed: boolean): Evaluate {
  return componentwise(({ from, to }, out, word, offset, count) => {
    for (let i = from; i < to; i++) {
      const start = Math.min(offset[i], 32);
      const bits = Math.min(count[i], 32 - start);
      const top = bits === 0 ? 0 : word[i] << (32 - start - bits);
      out[i] = signed ? top >> (32 - bits) : top >>> (32 - bits);
    }
  });
}

export const BITS = {
  convert: {
    signature: ([value, extra], wanted) =>
      !extra && wanted && isScalarOrVector(wanted) && widthOf(wanted) === widthOf(value) ? wanted : undefined,
    evaluate: convert,
  },
  bitcast: {
    signature: ([value, extra], wanted) =>
      !extra && wanted && castBytes(value) && castBytes(value) === castBytes(wanted) ? wanted : undefined,
    evaluate: (site) => reinterpret(site.argTypes[0], site.type)(site),
  },
  countOneBits: { signature: alike(1, INTEGERS), evaluate: each(countOneBits) },
  firstLeadingBit: {
    signature: alike(1, INTEGERS),
    evaluate: each((word) => 31 - Math.clz32(word < 0 ? ~word : word)),
  },
  extractBits: {
    signature: ([word, offset, count, extra]) =>
      !extra && isMadeOf(INTEGERS, word) && offset === "u32" && count === "u32" ? word : undefined,
    refuses: ([, offset, count]) => (offset?.[0] ?? 0) + (count?.[0] ?? 0) > 32,
    evaluate: byScalar(extractBits(false), { i32: extractBits(true) }),
  },

  pack2x16float: { signature: fixed(["vec2f"], "u32"), evaluate: reinterpret("vec2h", "u32") },
  unpack2x16float: { signature: fixed(["u32"], "vec2f"), evaluate: reinterpret("u32", "vec2h") },
  pack4x8snorm: packBytes("vec4f", (value) => Math.floor(0.5 + Math.fround(127 * Math.min(1, Math.max(-1, value))))),
  unpack4x8snorm: unpackBytes("vec4f", ({ from, to }, out, word, shift) => {
    for (let i = from; i < to; i++) out[i] = Math.fround(Math.max(signedByte(word[i], shift) / 127, -1));
  }),
  pack4xI8: { ...packBytes("vec4i", (value) => value), needs: "packedIntegers" },
  unpack4xI8: {
    ...unpackBytes("vec4i", ({ from, to }, out, word, shift) => {
      for (let i = from; i < to; i++) out[i] = signedByte(word[i], shift);
    }),
    needs: "packedIntegers",
  },
  unpack4xU8: {
    ...unpackBytes("vec4u", ({ from, to }, out, word, shift) => {
      for (let i = from; i < to; i++) out[i] = unsignedByte(word[i], shift);
    }),
    needs: "packedIntegers",
  },
  dot4I8Packed: {
    signature: fixed(["u32", "u32"], "i32"),
    needs: "packedIntegers",
    evaluate: componentwise(({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) {
        let sum = 0;
        for (let shift = 0; shift < 32; shift += 8) sum += signedByte(a[i], shift) * signedByte(b[i], shift);
        out[i] = sum;
      }
    }),
  },
  dot4U8Packed: {
    signature: fixed(["u32", "u32"], "u32"),
    needs: "packedIntegers",
    evaluate: componentwise(({ from, to }, out, a, b) => {
      for (let i = from; i < to; i++) {
        let sum = 0;
        for (let shift = 0; shift < 32; shift += 8) sum += unsignedByte(a[i], shift) * unsignedByte(b[i], shift);
        out[i] = sum;
      }
    }),
  },
} satisfies Record<string, Builtin>;
