import { expectWithin } from "../limits.js";
import { type BufferDeclaration, ProgramError } from "../program.js";
import { elementBytes, isAtomic, loadedType, widthOf } from "../types.js";
import { malformed } from "./shape.js";

function bytesOf({ element, length = 0 }: BufferDeclaration): number {
  return length * elementBytes(element);
}

function checkBuffer(buffer: BufferDeclaration): void {
  const { name, element, access, binding, length } = buffer;
  if ((binding === undefined) !== (access === "workgroup")) {
    throw malformed(`${name} is a ${access} buffer; expected ${binding === undefined ? "a" : "no"} binding.`);
  }
  if (access !== "read" && (length === undefined) === (access !== "read_write")) {
    throw malformed(`${name} is a ${access} buffer; expected ${length === undefined ? "a" : "no"} length.`);
  }
  expectWithin("binding", binding ?? 0);
  if (isAtomic(element) && (access === "read" || access === "uniform")) {
    throw new ProgramError("read-only", `${name} holds atomics, but is a ${access} buffer.`, "make it read_write.");
  }
  if (access !== "uniform") return;
  expectWithin("fixedBytes", bytesOf(buffer));
  if (elementBytes(element) !== 16 || widthOf(loadedType(element)) !== 4) {
    throw new ProgramError(
      "type-mismatch",
      `The uniform buffer ${name} holds ${element}; expected vec4u, vec4i or vec4f.`,
      "pack its values four to an element, or use a read buffer.",
    );
  }
}

export function checkBuffers(buffers: readonly BufferDeclaration[]): void {
  expectWithin("buffers", buffers.length);
  buffers.forEach((buffer, position) => {
    const { name, binding } = buffer;
    const earlier = buffers.slice(0, position);
    checkBuffer(buffer);
    if (earlier.some((other) => other.name === name)) {
      throw new ProgramError("duplicate-name", `Two buffers are named ${name}.`, "rename one.");
    }
    const rival = earlier.find((other) => binding !== undefined && other.binding === binding);
    if (rival) {
      throw new ProgramError("duplicate-binding", `${rival.name} and ${name} share binding ${binding}.`, "move one.");
    }
  });
  const shared = buffers.filter((buffer) => buffer.access === "workgroup");
  expectWithin(
    "fixedBytes",
    shared.reduce((sum, buffer) => sum + bytesOf(buffer), 0),
  );
}
