import { expectWithin } from "../limits.js";
import type { Program } from "../program.js";
import { checkBody } from "./body.js";
import { checkBuffers } from "./buffers.js";
import { checkShape, malformed } from "./shape.js";
import { checkUniformity } from "./uniformity.js";

/** Throws a `ProgramError` for the first fault. It takes any data, trusted or not. */
export function validateProgram(program: unknown): asserts program is Program {
  checkShape(program);
  const [x, y, z] = program.workgroupSize;
  expectWithin("invocations", x * y * z);
  expectWithin("workgroups", Math.max(...program.workgroups));
  checkBuffers(program.buffers);
  checkBody(program);
  checkUniformity(program);
}

/** Reads and validates what `JSON.stringify(program)` wrote. */
export function parseProgram(text: string): Program {
  expectWithin("textLength", text.length);
  let program: unknown;
  try {
    program = JSON.parse(text.replace(/^\uFEFF/, ""));
  } catch (error) {
    throw malformed(`The program is not JSON: ${(error as Error).message}.`, error);
  }
  validateProgram(program);
  return program;
}
