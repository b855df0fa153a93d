import { DEFAULT_SUBGROUP_SIZE } from "../builtins/subgroup.js";
import { bytesOf, INPUT_FIX, inputProblem, type ProgramInput } from "../inputs.js";
import { PROGRAM_LIMITS } from "../limits.js";
import { type BufferDeclaration, type Program, ProgramError, type Triple, tripleOf } from "../program.js";
import { elementBytes } from "../types.js";
import { validateProgram } from "../validate/validate.js";
import type { Hazard } from "./hazards.js";
import { Memory } from "./memory.js";
import { Compiler } from "./statements.js";
import { Workgroup } from "./workgroup.js";

export const SUBGROUP_SIZES: readonly number[] = [4, 8, 16, 32, 64, 128];

export interface InterpretOptions {
  /** One of `SUBGROUP_SIZES`; by default 32. Subgroups are runs of consecutive `localIndex`. */
  readonly subgroupSize?: number;
  /** By default the program's own. */
  readonly workgroups?: number | Triple;
  /** Storage buffers whose contents count as garbage until the program writes them. */
  readonly unwritten?: readonly string[];
  /** Also reports a race where no barrier parts an atomic load or store in workgroup memory from another write. */
  readonly strictAtomics?: boolean;
  /** Takes subnormal f16 values for zero, as a GPU may: in arithmetic, conversions, packing and unpacking. */
  readonly flushF16?: boolean;
  /** A step is one statement run by one workgroup. By default ten million. */
  readonly maxSteps?: number;
}

export interface Interpretation {
  /** The read-write buffers, in order. */
  readonly outputs: Uint8Array<ArrayBuffer>[];
  readonly hazards: Hazard[];
  /** How much of `maxSteps` the run took. */
  readonly steps: number;
}

function expectDispatch(holds: boolean, problem: string): void {
  if (!holds) throw new ProgramError("bad-dispatch", problem, "correct the arguments to interpret.");
}

function contentsOf(buffer: BufferDeclaration, input: ProgramInput): Uint8Array {
  const { element, access, length = 1 } = buffer;
  const problem = inputProblem(buffer, input);
  if (problem) throw new ProgramError("bad-dispatch", problem, INPUT_FIX);
  const bytes = bytesOf(input);
  if (access === "read" || access === "uniform") return bytes.byteOffset % 4 === 0 ? bytes : bytes.slice();
  return bytes.length > 0 ? bytes.slice() : new Uint8Array(length * elementBytes(element));
}

function bindInputs(
  { name, buffers }: Program,
  inputs: readonly ProgramInput[],
  { unwritten = [], strictAtomics = false }: InterpretOptions,
): Map<string, Memory> {
  const bound = buffers.filter(({ access }) => access !== "workgroup").map((buffer) => buffer.name);
  expectDispatch(inputs.length <= bound.length, `${name} takes ${bound.length} inputs; found ${inputs.length}.`);
  for (const marked of unwritten) {
    expectDispatch(bound.includes(marked), `${marked} is marked unwritten; ${name} binds ${bound.join(", ")}.`);
  }
  return new Map(
    buffers.map((buffer) => {
      const input = inputs[bound.indexOf(buffer.name)];
      const isOptional = buffer.access === "read_write" || buffer.access === "workgroup";
      expectDispatch(isOptional || input !== undefined, `${name} reads ${buffer.name}, which has no input.`);
      return [
        buffer.name,
        new Memory(buffer, contentsOf(buffer, input), unwritten.includes(buffer.name), strictAtomics),
      ];
    }),
  );
}

/**
 * Validates a program and runs it with no GPU. `inputs` has one entry for each buffer that is not workgroup memory,
 * in order, and is not changed. An empty or absent read-write input counts as one element of zeros.
 */
export function interpret(
  program: Program,
  inputs: readonly ProgramInput[],
  options: InterpretOptions = {},
): Interpretation {
  validateProgram(program);
  const { subgroupSize = DEFAULT_SUBGROUP_SIZE, maxSteps = 10_000_000 } = options;
  const workgroups = tripleOf(options.workgroups ?? program.workgroups);
  expectDispatch(
    SUBGROUP_SIZES.includes(subgroupSize),
    `The subgroup size is ${subgroupSize}; expected one of ${SUBGROUP_SIZES.join(", ")}.`,
  );
  expectDispatch(
    workgroups.length === 3 && workgroups.every((n) => Number.isInteger(n) && n >= 0 && n <= PROGRAM_LIMITS.workgroups),
    `The workgroup counts are ${workgroups.join(", ")}; expected three from 0 to ${PROGRAM_LIMITS.workgroups}.`,
  );
  expectDispatch(maxSteps > 0, `maxSteps is ${maxSteps}; expected a positive number.`);

  const memories = bindInputs(program, inputs, options);
  const withAccess = (access: string): Memory[] =>
    program.buffers.flatMap((buffer) => (buffer.access === access ? (memories.get(buffer.name) as Memory) : []));
  const shared = withAccess("workgroup");
  const group = new Workgroup(program, workgroups, subgroupSize, maxSteps, options.flushF16);
  // Even an empty body takes a step, so that the budget bounds any dispatch.
  const body = new Compiler(group, memories).block([{ kind: "block", body: program.body }]);

  const [width, height, depth] = workgroups;
  for (let i = 0; i < width * height * depth; i++) {
    for (const memory of shared) memory.bytes.fill(0);
    group.begin([i % width, Math.floor(i / width) % height, Math.floor(i / (width * height))]);
    group.run(body);
  }
  const outputs = withAccess("read_write").map((memory) => memory.bytes as Uint8Array<ArrayBuffer>);
  return { outputs, hazards: group.log.hazards, steps: group.steps };
}
