import { isFloat, type ScalarType } from "../types.js";
import type { Body, Code } from "./body.js";
import { roundedToHalf } from "./halves.js";
import { CONTROL, F32X4, f32x4, I32, I32X4, i32, i32x4, V128 } from "./instructions.js";
import { type HostFunction, hostIndex } from "./module.js";

/**
 * One component of a value, for the four invocations of a quad: the sum of what they share and what each has of its own.
 * Keeping the two apart keeps loop counters and most index arithmetic out of SIMD registers. A float has only `own`,
 * and a bool one or the other. Each is a local or a constant.
 */
export interface Lanes {
  readonly type: ScalarType;
  /** An i32. A bool is 0 or 1. */
  readonly shared?: Code;
  /** A v128. A bool's lane is all zeros or all ones. */
  readonly own?: Code;
}

export type Value = readonly Lanes[];
export const QUAD = [0, 1, 2, 3] as const;

export function constant(type: ScalarType, value: number): Lanes {
  return isFloat(type) ? { type, own: f32x4(value) } : { type, shared: i32(value) };
}

/** The whole value, as a v128. */
export function vectorOf({ type, shared, own }: Lanes): Code {
  if (shared === undefined) return own as Code;
  const spread = [type === "bool" ? [i32(0), shared, I32.sub] : shared, I32X4.splat];
  return own === undefined ? spread : [spread, own, I32X4.add];
}

export function isUniform({ own }: Lanes): boolean {
  return own === undefined;
}

/** The first invocation's integer, as an i32. */
export function firstOf({ shared, own }: Lanes): Code {
  return own === undefined ? (shared as Code) : [own, I32X4.extract, 0, shared === undefined ? [] : [shared, I32.add]];
}

type Formula = (...operands: Code[]) => Code;

export function applying(instruction: Code): Formula {
  return (...operands) => [operands, instruction];
}

export type Comparison = "eq" | "ne" | "lt" | "le" | "gt" | "ge";

/** Writes arithmetic on `Lanes`, with WGSL's results. */
export class Arithmetic {
  constructor(readonly body: Body) {}

  /** The lanes that `code` gives, which are already of their type. */
  exact(type: ScalarType, ...code: Code[]): Lanes {
    return { type, own: this.body.hold("v128", code) };
  }

  /** The same, rounded if they are halves. */
  rounded(type: ScalarType, ...code: Code[]): Lanes {
    const lanes = this.exact(type, code);
    return type === "f16" ? this.exact(type, roundedToHalf(vectorOf(lanes))) : lanes;
  }

  copy({ type, shared, own }: Lanes): Lanes {
    const { body } = this;
    return { type, shared: shared && body.hold("i32", shared), own: own && body.hold("v128", own) };
  }

  /** An operation on integers or bools: once for uniform operands, else in SIMD, or else for each lane. */
  integer(type: ScalarType, operands: Value, scalar: Formula, simd?: Formula): Lanes {
    if (operands.every(isUniform)) return { type, shared: this.body.hold("i32", scalar(...operands.map(firstOf))) };
    if (simd) return this.exact(type, simd(...operands.map(vectorOf)));
    const whole = operands.map((each) => (isUniform(each) ? undefined : this.body.hold("v128", vectorOf(each))));
    const inLane = (lane: number): Code[] =>
      whole.map((vector, index) => (vector ? [vector, I32X4.extract, lane] : firstOf(operands[index])));
    return this.exact(
      type,
      i32x4(0),
      QUAD.map((lane) => [scalar(...inLane(lane)), I32X4.replace, lane]),
    );
  }

  float(instruction: Code, ...operands: Lanes[]): Lanes {
    return this.rounded(operands[0].type, operands.map(vectorOf), instruction);
  }

  onHost(name: HostFunction, ...operands: Lanes[]): Lanes {
    const calls = QUAD.map((lane) => [
      operands.map((operand) => [vectorOf(operand), F32X4.extract, lane]),
      [CONTROL.call, hostIndex(name), F32X4.replace, lane],
    ]);
    return this.rounded(operands[0].type, f32x4(0), calls);
  }

  add(a: Lanes, b: Lanes): Lanes {
    return this.#sum("add", a, b);
  }

  sub(a: Lanes, b: Lanes): Lanes {
    return this.#sum("sub", a, b);
  }

  mul(a: Lanes, b: Lanes): Lanes {
    const { type } = a;
    if (isFloat(type)) return this.float(F32X4.mul, a, b);
    const [{ shared, own }, factor] = isUniform(b) ? [a, b] : [b, a];
    if (!isUniform(factor)) return this.exact(type, vectorOf(a), vectorOf(b), I32X4.mul);
    return {
      type,
      shared: shared && this.body.hold("i32", shared, firstOf(factor), I32.mul),
      own: own && this.body.hold("v128", own, vectorOf(factor), I32X4.mul),
    };
  }

  /** Where WebAssembly would trap, WGSL gives what dividing by 1 does. */
  divide(result: "div" | "rem", a: Lanes, b: Lanes): Lanes {
    if (isFloat(a.type)) return result === "div" ? this.float(F32X4.div, a, b) : this.onHost("mod", a, b);
    return this.integer(a.type, [a, b], (x, y) => {
      const overflows = a.type === "i32" ? [x, i32(1 << 31), I32.eq, y, i32(-1), I32.eq, I32.and, I32.or] : [];
      return [x, i32(1), y, y, I32.eqz, overflows, CONTROL.select, I32[`${result}${signOf(a)}`]];
    });
  }

  bitwise(name: "and" | "or" | "xor", a: Lanes, b: Lanes): Lanes {
    return this.integer(a.type, [a, b], applying(I32[name]), applying(V128[name]));
  }

  shift(direction: "shl" | "shr", value: Lanes, count: Lanes): Lanes {
    const name = direction === "shl" ? direction : (`shr${signOf(value)}` as const);
    const simd: Formula = (lanes) => [lanes, firstOf(count), I32X4[name]];
    return this.integer(value.type, [value, count], applying(I32[name]), isUniform(count) ? simd : undefined);
  }

  compare(name: Comparison, a: Lanes, b: Lanes): Lanes {
    if (isFloat(a.type)) return this.exact("bool", vectorOf(a), vectorOf(b), F32X4[name]);
    const signed = name === "eq" || name === "ne" ? name : (`${name}${signOf(a)}` as const);
    return this.integer("bool", [a, b], applying(I32[signed]), applying(I32X4[signed]));
  }

  select(whenFalse: Lanes, whenTrue: Lanes, condition: Lanes): Lanes {
    const operands = [whenTrue, whenFalse, condition];
    return this.integer(whenTrue.type, operands, applying(CONTROL.select), applying(V128.bitselect));
  }

  /** As on GPUs, a NaN loses to any number. */
  extreme(beats: "lt" | "gt", a: Lanes, b: Lanes): Lanes {
    const wins = this.compare(beats, b, a);
    return this.select(a, b, isFloat(a.type) ? this.bitwise("or", wins, this.compare("ne", a, a)) : wins);
  }

  #sum(name: "add" | "sub", a: Lanes, b: Lanes): Lanes {
    const { type } = a;
    if (isFloat(type)) return this.float(F32X4[name], a, b);
    return {
      type,
      shared: b.shared ? this.body.hold("i32", a.shared ?? i32(0), b.shared, I32[name]) : a.shared,
      own: b.own ? this.body.hold("v128", a.own ?? i32x4(0), b.own, I32X4[name]) : a.own,
    };
  }
}

function signOf({ type }: Lanes): "S" | "U" {
  return type === "i32" ? "S" : "U";
}
