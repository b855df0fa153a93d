import { programOp } from "@plumbline/executor";
import type { Program, ProgramInput } from "@plumbline/ir";
import { type BufferDeclaration, bytesOf, elementBytes } from "@plumbline/ir/internal";
import { ConformError } from "../errors.js";

/** Of all of a run's outputs together. */
export const MAX_OUTPUT_BYTES: number = 2 ** 30;

/** The buffers that take an input, in order. */
export function boundBuffers({ buffers }: Program): BufferDeclaration[] {
  return buffers.filter(({ access }) => access !== "workgroup");
}

export function outputBuffers({ buffers }: Program): BufferDeclaration[] {
  return buffers.filter(({ access }) => access === "read_write");
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export function expectWithinCap(what: string, bytes: number): void {
  if (bytes <= MAX_OUTPUT_BYTES) return;
  const problem = `${what} ${bytes} bytes of output; the limit is ${MAX_OUTPUT_BYTES} (1 GiB).`;
  throw new ConformError("output-too-large", problem, "check the kernel on smaller buffers.");
}

function boundLength({ element }: BufferDeclaration, input: ProgramInput): number {
  return input?.byteLength || elementBytes(element);
}

/** Each output's byte length. It refuses a bad program, bad inputs and outputs over the cap, and copies nothing. */
export function outputLengths(program: Program, inputs: readonly ProgramInput[]): number[] {
  const op = programOp(program);
  const lengths = boundBuffers(program).flatMap((buffer, index) =>
    buffer.access === "read_write" ? boundLength(buffer, inputs[index]) : [],
  );
  expectWithinCap(`${program.name} would give`, sum(lengths));
  op.validate?.(inputs);
  return lengths;
}

/** One fresh copy for each bound buffer. An empty or absent input becomes one element of zeros. */
export function copyInputs(program: Program, inputs: readonly ProgramInput[]): Uint8Array<ArrayBuffer>[] {
  return boundBuffers(program).map((buffer, index) => {
    const input = inputs[index];
    const copy = new Uint8Array(boundLength(buffer, input));
    if (input) copy.set(bytesOf(input));
    return copy;
  });
}

export function expectLength(what: string, found: number, expected: number): void {
  if (found === expected) return;
  const problem = `${what} is ${found < expected ? "truncated" : "padded"}: found ${found} bytes; expected exactly ${expected}.`;
  throw new ConformError("output-size", problem, "return each read-write buffer at the length of its input.");
}
