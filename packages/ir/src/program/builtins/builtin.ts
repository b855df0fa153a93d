import { roundToHalf } from "../numbers.js";
import { type ScalarOrVector, type ScalarType, scalarOf, type ValueType } from "../types.js";

/** One component of a value, for every invocation of a workgroup. A matrix is one run of entries per subgroup. */
export type Lanes = Float64Array;

/** A range that covers the active lanes. Pure arithmetic runs over all of it, which is cheaper than masking. */
export interface Span {
  readonly from: number;
  readonly to: number;
}

/** What a builtin may know of the running workgroup. */
export interface Group extends Span {
  readonly subgroupSize: number;
  /** The first `count` entries are the active lanes, in order. */
  readonly active: Int32Array;
  readonly count: number;
  /** Calls `visit` for each subgroup that has active lanes, with their range in `active`. */
  eachSubgroup(visit: (start: number, end: number, subgroup: number) => void): void;
  /** The same, for work that needs every lane of a subgroup. */
  eachWholeSubgroup(visit: (start: number, end: number, subgroup: number) => void): void;
  reportInactiveLane(lane: number, source: number): void;
}

/** One use of a builtin in a program: where its operands are and where its result goes. */
export interface Site {
  readonly type: ValueType;
  readonly out: readonly Lanes[];
  readonly argTypes: readonly ValueType[];
  readonly args: readonly (readonly Lanes[])[];
}

export type Extension = "f16" | "subgroups" | "subgroupId" | "subgroupMatrix" | "packedIntegers";
/** The result's type, or `undefined` if the operands do not fit. Casts give the type that is `wanted`. */
export type Signature = (args: readonly ValueType[], wanted?: ValueType) => ValueType | undefined;
export type Evaluate = (site: Site) => (group: Group) => void;

/** All that the builder, validator, printer and interpreter know about an operator or a function. */
export interface Builtin {
  readonly signature: Signature;
  readonly evaluate: Evaluate;
  /** An operator's symbol for operands of this type. Without one, it is a function that WGSL calls by our name. */
  readonly symbol?: (type: ValueType) => string;
  readonly needs?: Extension;
  /** Whether WGSL refuses to compile the call, given those operands that are constant. */
  readonly refuses?: (constants: readonly (readonly number[] | undefined)[], type: ValueType) => boolean;
}

export const FLOATS: readonly ScalarType[] = ["f32", "f16"];
export const INTEGERS: readonly ScalarType[] = ["u32", "i32"];
export const SIGNED: readonly ScalarType[] = ["i32", ...FLOATS];
export const NUMBERS: readonly ScalarType[] = [...INTEGERS, ...FLOATS];

export function isMadeOf(scalars: readonly ScalarType[], type: ValueType): type is ScalarOrVector {
  return scalars.includes(scalarOf(type) as ScalarType);
}

/** `count` operands of one type, which is the result's too. */
export function alike(count: number, scalars: readonly ScalarType[]): Signature {
  return (args) =>
    args.length === count && isMadeOf(scalars, args[0]) && args.every((arg) => arg === args[0]) ? args[0] : undefined;
}

export function fixed(operands: readonly ValueType[], result: ValueType): Signature {
  return (args) =>
    args.length === operands.length && args.every((arg, i) => arg === operands[i]) ? result : undefined;
}

/**
 * Computes one component, exactly. Common operations spell out their own loop: V8 then compiles each to straight
 * arithmetic, where a shared loop would call a function, and box a number, for every lane.
 */
export type Loop = (span: Span, out: Lanes, a: Lanes, b: Lanes, c: Lanes) => void;

export const ROUND_LANES: Record<ScalarType, (span: Span, lanes: Lanes) => void> = {
  bool() {},
  u32({ from, to }, lanes) {
    for (let i = from; i < to; i++) lanes[i] >>>= 0;
  },
  i32({ from, to }, lanes) {
    for (let i = from; i < to; i++) lanes[i] |= 0;
  },
  f32({ from, to }, lanes) {
    for (let i = from; i < to; i++) lanes[i] = Math.fround(lanes[i]);
  },
  f16({ from, to }, lanes) {
    for (let i = from; i < to; i++) lanes[i] = roundToHalf(lanes[i]);
  },
};

/** Runs a loop for each component and rounds to the result's type. A scalar operand serves every component. */
export function componentwise(loop: Loop): Evaluate {
  return ({ type, out, args }) => {
    const round = ROUND_LANES[scalarOf(type as ScalarOrVector)];
    const operands = out.map((_, component) => args.map((arg) => arg[component] ?? arg[0]));
    return (group) => {
      for (let component = 0; component < out.length; component++) {
        const lanes = operands[component];
        loop(group, out[component], lanes[0], lanes[1 % lanes.length], lanes[2 % lanes.length]);
        round(group, out[component]);
      }
    };
  };
}

/** Chooses an evaluation by the first operand's scalar type. */
export function byScalar(usual: Evaluate, special: { readonly [S in ScalarType]?: Evaluate }): Evaluate {
  return (site) => (special[scalarOf(site.argTypes[0] as ScalarOrVector)] ?? usual)(site);
}

/** For functions that are rare, or cost more than a call does. */
export function each(fn: (value: number) => number): Evaluate {
  return componentwise(({ from, to }, out, a) => {
    for (let i = from; i < to; i++) out[i] = fn(a[i]);
  });
}
