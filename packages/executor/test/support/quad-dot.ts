// Engines differ in how they take the relaxed dot product of four bytes, and a machine has only one way. So the
// instruction is replaced with plain code for each way, in the modules that the package ships.
import binaryen from "assemblyscript/binaryen";
import { threads } from "#platform";

const INSTRUCTION = /\(i32x4\.(relaxed_)?dot_i8x16_i7x16_add_s/g;

const even = (operand, sign) => `(i16x8.shr_${sign} (i16x8.shl (local.get ${operand}) (i32.const 8)) (i32.const 8))`;
const odd = (operand, sign) => `(i16x8.shr_${sign} (local.get ${operand}) (i32.const 8))`;
const exact = (sign) =>
  `(i32x4.add (i32x4.dot_i16x8_s ${even(0, "s")} ${even(1, sign)}) (i32x4.dot_i16x8_s ${odd(0, "s")} ${odd(1, sign)}))`;
const inPairs = (sign, add) =>
  `(i32x4.extadd_pairwise_i16x8_s (i16x8.${add} (i16x8.mul ${even(0, "s")} ${even(1, sign)}) (i16x8.mul ${odd(0, "s")} ${odd(1, sign)})))`;

const PRODUCTS = {
  vpdpbusd: exact("u"),
  sdot: exact("s"),
  // V8's stand-ins, which sum pairs in 16 bits. Its baseline compiler has no other way on Arm.
  pmaddubsw: inPairs("u", "add_sat_s"),
  smull: inPairs("s", "add"),
};

function rewritten(bytes, way) {
  const given = binaryen.readBinary(bytes);
  given.setFeatures(binaryen.Features.All);
  const text = given.emitText();
  if (!text.match(INSTRUCTION)) return bytes;
  const dot = `(func $quadDot (param v128 v128 v128) (result v128) (i32x4.add (local.get 2) ${PRODUCTS[way]}))`;
  return binaryen.parseText(text.replace(INSTRUCTION, "(call $quadDot").replace(/\)\s*$/, `${dot})`)).emitBinary();
}

const modules = new Map();

/** The `compileRelaxed` of an engine that computes the instruction in this way. */
export function compilingAs(way: keyof typeof PRODUCTS) {
  return (bytes) => {
    const key = `${way} ${bytes.length}`;
    if (!modules.has(key)) modules.set(key, threads.compileRelaxed(rewritten(bytes, way)));
    return modules.get(key);
  };
}
