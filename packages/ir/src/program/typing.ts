import { BUILTINS, type BuiltinName } from "./builtins/index.js";
import { isRepresentable } from "./numbers.js";
import { ProgramError, swizzleIndices } from "./program.js";
import { type ScalarOrVector, type ScalarType, scalarOf, typeOf, type ValueType, widthOf } from "./types.js";

// The typing rules that the builder and the validator share.

export function mismatch(problem: string, fix = "convert the operands; nothing is promoted implicitly."): ProgramError {
  return new ProgramError("type-mismatch", problem, fix);
}

export function checkLiteral(type: ScalarType, value: number): void {
  if (isRepresentable(type, value)) return;
  throw mismatch(`${value} is not a value of ${type}.`, "use a finite number in range, or bitcast the bits you mean.");
}

export function expectType(what: string, found: ValueType, ...allowed: ValueType[]): void {
  if (!allowed.includes(found)) throw mismatch(`${what} is ${found}; expected ${allowed.join(" or ")}.`);
}

export function callType(fn: BuiltinName, args: readonly ValueType[], wanted?: ValueType): ValueType {
  const type = args.length > 0 ? BUILTINS[fn].signature(args, wanted) : undefined;
  if (!type) throw mismatch(`${fn} does not take (${args.join(", ")})${wanted ? ` to give ${wanted}` : ""}.`);
  return type;
}

export function checkConstruct(type: ValueType, args: readonly ValueType[]): void {
  if (args.length === 0) return;
  const width = args.reduce((sum, arg) => sum + widthOf(arg), 0);
  const alike = widthOf(type) > 1 && args.every((arg) => scalarOf(arg) === scalarOf(type));
  if (!alike || (width !== 1 && width !== widthOf(type))) throw mismatch(`(${args.join(", ")}) do not make a ${type}.`);
}

export function componentType(vector: ValueType): ScalarType {
  if (widthOf(vector) < 2) throw mismatch(`A component is taken of ${vector}; expected a vector.`);
  return scalarOf(vector as ScalarOrVector);
}

export function swizzleType(vector: ValueType, letters: string): ScalarOrVector {
  const scalar = componentType(vector);
  if (!/^[xyzw]{1,4}$/.test(letters) || swizzleIndices(letters).some((index) => index >= widthOf(vector))) {
    throw mismatch(`${vector} has no components ${JSON.stringify(letters)}.`);
  }
  return typeOf(scalar, letters.length);
}

export function undeclared(what: "buffer" | "local", name: string): ProgramError {
  return new ProgramError(
    "undeclared-name",
    `No ${what} named ${JSON.stringify(name)} is in scope where it is used.`,
    "declare it first, in the same block or an enclosing one.",
  );
}
