import { interpret, wgsl } from "@plumbline/ir";
import type { BuiltinName, ScalarOrVector, ScalarType } from "@plumbline/ir/internal";
import { afterAll, beforeAll, expect, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";
import { Expr } from "../src/program/builder/expr.js";
import { call } from "../src/program/builder/nodes.js";
import { BUILTINS } from "../src/program/builtins/index.js";
import { halfFromBits, ROUND } from "../src/program/numbers.js";
import { scalarOf, typeOf, widthOf } from "../src/program/types.js";
import { openDevice, type TestDevice } from "./device.js";
import { kernel } from "./examples.js";

const LANES = 256;
const WORDS = [0, 1, 2, 3, 7, 31, 32, 33, 0x3c00bc00, 0x1000001, 0x7fffffff, 2 ** 31, 0x807f01ff, 0xc9654bef, -2, -1];
const EDGES: Record<ScalarType, number[]> = {
  bool: WORDS.map((word) => word & 1),
  u32: WORDS.map(ROUND.u32),
  i32: WORDS.map(ROUND.i32),
  f32: [0, -0, 1, -1, 0.5, 1.5, 2.5, -2.5, 0.1, -0.7, 3.0009766, 19.25, 65504, 2 ** 31, 5e9, -1e20].map(ROUND.f32),
  f16: [0, -0, 1, -1, 0.5, 1.5, 2.5, -2.5, 0.1, -0.7, 3.002, 7.25, 255, 2048, 65504, -1000].map(ROUND.f16),
};
const SCALARS = Object.keys(EDGES) as ScalarType[];
const TYPES = SCALARS.flatMap((scalar) => [1, 2, 4].map((width) => typeOf(scalar, width)));

interface Overload {
  readonly args: ScalarOrVector[];
  readonly type: ScalarOrVector;
}

/** Found from the builtin's signature, so that a new builtin is tested by being in the table. */
function overloadsOf(fn: BuiltinName): Overload[] {
  const pairs = TYPES.flatMap((a) => TYPES.map((b) => [a, b]));
  const operands = [...TYPES.map((a) => [a]), ...pairs, ...pairs.flatMap((pair) => TYPES.map((c) => [...pair, c]))];
  const all = operands.flatMap((args) => {
    const results = new Set(TYPES.map((wanted) => BUILTINS[fn].signature(args, wanted) as ScalarOrVector | undefined));
    return [...results].flatMap((type) => (type ? [{ args, type }] : []));
  });
  // Pairs add nothing where fours are tested, and compiling them takes time.
  const withoutPairs = all.filter(({ args, type }) => [...args, type].every((each) => widthOf(each) !== 2));
  return fn === "bitcast" || withoutPairs.length === 0 ? all : withoutPairs;
}

/** The first two operands meet in every combination. */
function edgeIndex(lane: number, operand: number, component: number): number {
  return ([lane, lane >> 4, lane * 5 + (lane >> 4)][operand] + 3 * component) % 16;
}

/** Operands travel as 32-bit words: for each scalar type, operand and lane, four components. */
const INPUT = new Uint32Array(SCALARS.length * 3 * LANES * 4).map((_, i) => {
  const scalar = SCALARS[Math.floor(i / (12 * LANES))];
  const value = EDGES[scalar][edgeIndex((i >> 2) % LANES, Math.floor(i / (4 * LANES)) % 3, i % 4)];
  return scalar.startsWith("f") ? new Uint32Array(Float32Array.of(value).buffer)[0] : value;
});

const carrier = (scalar: ScalarType): "vec4f" | "vec4u" => (scalar.startsWith("f") ? "vec4f" : "vec4u");

function programFor(fn: BuiltinName, overloads: Overload[]): ReturnType<typeof kernel> {
  return kernel(LANES, (k) => {
    const input = k.buffer("input", "vec4u", "read");
    const output = k.buffer("output", "vec4u", "read_write");
    const operand = (type: ScalarOrVector, position: number): Expr => {
      const scalar = scalarOf(type);
      const words = input.at(k.localIndex.add((SCALARS.indexOf(scalar) * 3 + position) * LANES));
      const four = wgsl[typeOf(scalar, 4)](wgsl.bitcast(carrier(scalar), words)) as Expr;
      const value = (widthOf(type) === 4 ? four : widthOf(type) === 2 ? four.xy : four.x) as Expr;
      // A shuffle's lane must exist, and its mask be the same everywhere.
      if (fn === "subgroupShuffle" && position === 1) return value.mod(4);
      return fn === "subgroupShuffleXor" && position === 1 ? wgsl.u32(3) : value;
    };
    overloads.forEach(({ args, type }, i) => {
      const result = k.let(
        "result",
        new Expr(
          call(
            fn,
            args.map(operand).map(({ node }) => node),
            type,
          ),
        ),
      );
      const four = wgsl[typeOf(scalarOf(type), 4)](...(widthOf(type) === 2 ? [result, result] : [result]));
      // Halves leave as bits: a driver may skip the rounding in f32(f16(x)).
      const words =
        four.type === "vec4h"
          ? wgsl.vec4u(wgsl.bitcast("vec2u", four), 0, 0)
          : wgsl.bitcast("vec4u", wgsl[carrier(scalarOf(type))](four));
      output.store(k.localIndex.add(i * LANES), words);
    });
  });
}

function resultsOf({ buffer }: Uint8Array, overload: number, scalar: ScalarType): number[] {
  const bytes = buffer.slice(overload * LANES * 16, (overload + 1) * LANES * 16);
  if (scalar === "f16") return [...new Uint16Array(bytes)].filter((_, i) => i % 8 < 4).map(halfFromBits);
  return [...(scalar === "f32" ? new Float32Array(bytes) : new Uint32Array(bytes))];
}

interface Sample {
  readonly expected: number;
  /** This component of each operand. */
  readonly operands: number[];
  readonly half: boolean;
  /** The gap between floats near a value. */
  ulp(value: number): number;
}

const logBound = ({ expected, operands: [x], half, ulp }: Sample): number =>
  x >= 0.5 && x <= 2 ? 2 ** (half ? -7 : -21) : 3 * ulp(expected);
const expBound = ({ expected, operands: [x], half, ulp }: Sample): number =>
  ((half ? 1 : 3) + 2 * Math.abs(x)) * ulp(expected);

/** WGSL's stated accuracy, for what is not exact. */
const BOUNDS: { [Fn in BuiltinName]?: (sample: Sample) => number } = {
  div: ({ expected, ulp }) => 2.5 * ulp(expected),
  // Inherited from x − y·trunc(x/y).
  mod: ({ operands: [x, y], ulp }) => {
    const nearWhole = Math.abs(x / y - Math.round(x / y)) <= 2.5 * ulp(x / y);
    return 4 * ulp(x) + (nearWhole && ulp(x / y) > 0 ? Math.abs(y) : 0);
  },
  fma: ({ expected, operands: [a, b], ulp }) => ulp(a * b) + ulp(expected),
  exp: expBound,
  exp2: expBound,
  log: logBound,
  log2: logBound,
  sqrt: ({ expected, ulp }) => 4.5 * ulp(expected),
  inverseSqrt: ({ expected, ulp }) => 2 * ulp(expected),
  // Inherited from sinh(x)/cosh(x), and so from exp.
  tanh: ({ operands: [x], ulp }) => (2 * (3 + 2 * Math.abs(x)) + 4.5) * ulp(1),
  unpack4x8snorm: ({ expected, ulp }) => 3 * ulp(expected),
};

/** The largest value that WGSL's defining formula passes through. */
const INTERMEDIATES: { [Fn in BuiltinName]?: (operands: number[]) => number } = {
  fma: ([a, b]) => Math.abs(a * b),
  mod: ([x, y]) => Math.max(Math.abs(x / y), Math.abs(x) + Math.abs(y)),
  tanh: ([x]) => Math.cosh(x),
};

/** The terms of a sum whose order WGSL leaves open. */
function termsOf(fn: BuiltinName, { args }: Overload, lane: number, component: number, size: number): number[] {
  const edge = (at: number, operand: number, c: number): number => EDGES[scalarOf(args[0])][edgeIndex(at, operand, c)];
  if (fn === "dot") return [0, 1, 2, 3].map((c) => edge(lane, 0, c) * edge(lane, 1, c));
  if (fn !== "subgroupAdd") return [];
  return Array.from({ length: size }, (_, i) => edge(lane - (lane % size) + i, 0, component));
}

/** WGSL leaves open a float clamp with crossed bounds, and packing a value that no half holds. */
function isSettled(fn: BuiltinName, { type }: Overload, lane: number, operands: number[]): boolean {
  if (fn === "clamp" && scalarOf(type).startsWith("f")) return operands[1] <= operands[2];
  return fn !== "pack2x16float" || [0, 1].every((c) => Math.abs(EDGES.f32[edgeIndex(lane, 0, c)]) <= 65504);
}

describeGpu("each builtin agrees with a GPU on edge values", () => {
  let device: TestDevice;
  beforeAll(async () => {
    device = await openDevice();
  });
  afterAll(() => device.destroy());

  const names = (Object.keys(BUILTINS) as BuiltinName[]).filter((fn) => BUILTINS[fn].needs !== "subgroupMatrix");
  test.for(names)("%s", async (fn, { skip }) => {
    const overloads = overloadsOf(fn).filter((overload) => device.supports(programFor(fn, [overload])));
    skip(overloads.length === 0 && BUILTINS[fn].needs === "subgroups", "the adapter has no subgroups");
    const program = programFor(fn, overloads);
    const inputs = [INPUT, new Uint32Array(overloads.length * LANES * 4)];
    const { outputs, hazards } = interpret(program, inputs, { subgroupSize: device.subgroupSize });
    const results = [outputs[0], (await device.run(program, inputs))[0]];
    expect(hazards).toEqual([]);

    const faults: string[] = [];
    let compared = 0;
    overloads.forEach((overload, position) => {
      const scalar = scalarOf(overload.type);
      const isFloat = scalar.startsWith("f");
      const half = scalar === "f16" || fn === "unpack2x16float";
      const [leastNormal, largest, fractionBits] = half ? [2 ** -14, 65504, 10] : [2 ** -126, 3.4e38, 23];
      const ulp = (value: number): number => 2 ** (Math.floor(Math.log2(Math.abs(value))) - fractionBits);
      const [ours, theirs] = results.map((bytes) => resultsOf(bytes, position, scalar));
      ours.forEach((expected, i) => {
        const [lane, component] = [i >> 2, i % 4];
        if (component >= widthOf(overload.type)) return;
        const operands = overload.args.map(
          (arg, operand) => EDGES[scalarOf(arg)][edgeIndex(lane, operand, widthOf(arg) > 1 ? component : 0)],
        );
        const terms = isFloat ? termsOf(fn, overload, lane, component, device.subgroupSize) : [];
        const mass = terms.reduce((sum, term) => sum + Math.abs(term), 0);
        const peak = Math.max(Math.abs(expected), mass, INTERMEDIATES[fn]?.(operands) ?? 0);
        // WGSL promises nothing once a value overflows, and may flush a subnormal.
        if ((isFloat && !(peak <= largest)) || !isSettled(fn, overload, lane, operands)) return;
        const flushed = expected !== 0 && Math.abs(expected) < leastNormal ? leastNormal : 0;
        const stated = BOUNDS[fn]?.({ expected, operands, half, ulp }) ?? terms.length * ulp(mass);
        const bound = isFloat ? Math.max(stated, flushed) : 0;
        compared++;
        if (Math.abs(expected - theirs[i]) <= bound) return;
        faults.push(`(${overload.args}) → ${overload.type} of ${operands}: ${expected}, but the GPU has ${theirs[i]}`);
      });
    });
    expect([...new Set(faults)].slice(0, 12)).toEqual([]);
    expect(compared).toBeGreaterThan(LANES / 4);
  });
});
