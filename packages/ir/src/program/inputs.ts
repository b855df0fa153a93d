import type { BufferDeclaration } from "./program.js";
import { loadedType, scalarOf } from "./types.js";

export type ProgramInput = ArrayBufferView | ArrayBuffer | undefined;

const BYTES = ["Undefined", "ArrayBuffer", "SharedArrayBuffer", "DataView", "Uint8Array"];
/** Narrower integers are taken as packed into words. */
const INTEGERS = ["Uint32Array", "Int32Array", "Uint16Array", "Int16Array", "Int8Array", "Uint8ClampedArray"];
const ARRAYS = { f32: ["Float32Array"], f16: ["Uint16Array", "Float16Array"], u32: INTEGERS, i32: INTEGERS, bool: [] };

/** Why this is no input for the buffer, if it is not: the bits of another kind of number would be misread. */
export function inputProblem({ name, element }: BufferDeclaration, input: unknown): string | undefined {
  const kind = Object.prototype.toString.call(input).slice("[object ".length, -1);
  const arrays: readonly string[] = ARRAYS[scalarOf(loadedType(element))];
  if (BYTES.includes(kind) || arrays.includes(kind)) return undefined;
  return `The input for ${name} is of type ${kind}, but the buffer holds ${element}; expected ${arrays[0]}, or bytes.`;
}

export const INPUT_FIX = "convert its values with .from(), or pass a Uint8Array over it if its bits are what you mean.";

export function bytesOf(input: ProgramInput): Uint8Array {
  if (input === undefined) return new Uint8Array(0);
  return ArrayBuffer.isView(input)
    ? new Uint8Array(input.buffer, input.byteOffset, input.byteLength)
    : new Uint8Array(input);
}
