import { defineProgram, type Expr, wgsl } from "@plumbline/ir";
import { bytesOf } from "@plumbline/ir/internal";
import fc from "fast-check";
import type { ProgramCase } from "./case.js";
import { EDGE_WORDS } from "./dice.js";
import { asValue, NUMBERS, type Value } from "./expressions.js";

const { abs, clamp, countOneBits, dot, max, min, select } = wgsl;

type Numeric = (typeof NUMBERS)[number];

/** Two expressions that WGSL makes exactly equal, whatever the operands. No oracle is needed, so it tests the reference too. */
interface Law {
  readonly scalars: readonly Numeric[];
  sides(x: Value, y: Value, z: Value): readonly [Expr, Expr];
}

const INTEGERS = ["u32", "i32"] as const;
const count = (value: Value): Value => asValue(wgsl.u32(value));

const LAWS: Record<string, Law> = {
  "addition associates": { scalars: INTEGERS, sides: (x, y, z) => [x.add(y).add(z), x.add(y.add(z))] },
  "subtraction undoes addition": { scalars: INTEGERS, sides: (x, y) => [x.add(y).sub(y), x] },
  "multiplication commutes": { scalars: INTEGERS, sides: (x, y) => [x.mul(y), y.mul(x)] },
  "multiplication distributes": { scalars: INTEGERS, sides: (x, y, z) => [x.mul(y.add(z)), x.mul(y).add(x.mul(z))] },
  "quotient and remainder make the dividend": {
    scalars: INTEGERS,
    sides: (x, y) => [select(x.div(y).mul(y).add(x.mod(y)), x.div(y), asValue(y.eq(0))), x],
  },
  "De Morgan": { scalars: INTEGERS, sides: (x, y) => [x.and(y).not(), x.not().or(y.not())] },
  "a sum is its xor and its carries": { scalars: INTEGERS, sides: (x, y) => [x.add(y), x.xor(y).add(x.and(y).shl(1))] },
  "shift counts wrap": { scalars: INTEGERS, sides: (x, y) => [x.shr(count(y)), x.shr(count(y).and(31))] },
  "a left shift multiplies": { scalars: ["u32"], sides: (x, y) => [x.shl(y), wgsl.u32(1).shl(y).mul(x)] },
  "bits are counted once": {
    scalars: INTEGERS,
    sides: (x, y) => [countOneBits(x.or(y)), countOneBits(x.xor(y)).add(countOneBits(x.and(y)))],
  },
  "a packed dot is the dot of its bytes": {
    scalars: ["u32"],
    sides: (x, y) => [wgsl.dot4U8Packed(x, y), dot(wgsl.unpack4xU8(x), wgsl.unpack4xU8(y))],
  },
  "packing undoes unpacking": { scalars: ["u32"], sides: (x) => [wgsl.pack4xI8(wgsl.unpack4xI8(x)), x] },
  "min selects the lesser": { scalars: NUMBERS, sides: (x, y) => [min(x, y), select(x, y, asValue(y.lt(x)))] },
  "max distributes over min": { scalars: NUMBERS, sides: (x, y, z) => [max(x, min(y, z)), min(max(x, y), max(x, z))] },
  "clamp is min of max": {
    scalars: NUMBERS,
    sides: (x, y, z) => [clamp(x, min(y, z), max(y, z)), min(max(x, min(y, z)), max(y, z))],
  },
  "sign restores abs": { scalars: ["i32", "f32"], sides: (x) => [wgsl.sign(x).mul(abs(x)), x] },
  "floor mirrors ceil": { scalars: ["f32"], sides: (x) => [wgsl.floor(x), wgsl.ceil(x.neg()).neg()] },
};

export const LAW_NAMES: readonly string[] = Object.keys(LAWS);

const words = fc.oneof(fc.constantFrom(...EDGE_WORDS), fc.integer());
/** No subnormals, which a GPU may flush on one side only. */
const floats = fc
  .oneof(
    fc.integer({ min: -40, max: 40 }).map((quarters) => quarters / 4),
    fc.float({ min: -(2 ** 100), max: 2 ** 100, noNaN: true }),
  )
  .map((value) => (Math.abs(value) < 2 ** -126 ? 0 : value));

/** Each side reads its own copy of the operands, so that no compiler can prove them equal and skip the work. */
function lawCase(name: string, scalar: Numeric, rows: readonly (readonly number[])[]): ProgramCase {
  const program = defineProgram("law", { workgroupSize: 1, workgroups: rows.length }, (k) => {
    for (const [index, side] of ["left", "right"].entries()) {
      const operands = k.buffer(`${side}_operands`, scalar, "read");
      const [x, y, z] = [..."xyz"].map((letter, i) => asValue(k.let(letter, operands.at(k.globalId.x.mul(3).add(i)))));
      k.buffer(side, scalar, "read_write").store(k.globalId.x, asValue(LAWS[name].sides(x, y, z)[index]));
    }
  });
  const operands = bytesOf(scalar === "f32" ? Float32Array.from(rows.flat()) : Uint32Array.from(rows.flat()));
  const results = new Uint8Array(4 * rows.length);
  return { program, inputs: [operands, results, operands, results], law: name };
}

/** The cases of each law at each of its types, by an id such as `program.law:law=de-morgan;type=u32`. */
export function lawCases(): Map<string, fc.Arbitrary<ProgramCase>> {
  return new Map(
    Object.entries(LAWS).flatMap(([name, { scalars }]) =>
      scalars.map((scalar) => {
        const operand = scalar === "f32" ? floats : words;
        const rows = fc.array(fc.tuple(operand, operand, operand), { minLength: 1, maxLength: 256, size: "max" });
        return [
          `program.law:law=${name.toLowerCase().replaceAll(" ", "-")};type=${scalar}`,
          rows.map((values) => lawCase(name, scalar, values)),
        ] as const;
      }),
    ),
  );
}
