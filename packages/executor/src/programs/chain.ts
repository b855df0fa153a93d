import { PROGRAM_LIMITS, type Program, type ProgramInput, validateProgram } from "@plumbline/ir";
import {
  type BufferDeclaration,
  bytesOf,
  elementBytes,
  INPUT_FIX,
  inputProblem,
  type Triple,
} from "@plumbline/ir/internal";
import { expectInput, expectInteger } from "../base/checks.js";
import { ExecutorError } from "../base/errors.js";

/** One run of a program within a chain. */
export interface Dispatch {
  readonly program: Program;
  /** By default the program's own. */
  readonly workgroups?: number | Triple;
  /** The chain's name for each of the program's buffers, where it is not the program's own name for it. */
  readonly bind?: Readonly<Record<string, string>>;
}

export interface Pass {
  readonly program: Program;
  readonly workgroups: Triple;
  /** Each buffer that is not workgroup memory, in order, with the chain's name for it. */
  readonly bound: readonly { readonly declaration: BufferDeclaration; readonly name: string }[];
}

/** Passes that run in order over the same buffers. Plain data, so that it can go to a worker. */
export interface Chain {
  readonly passes: readonly Pass[];
  readonly contents: ReadonlyMap<string, Uint8Array>;
  readonly outputs: readonly string[];
}

export function passOf({ program, workgroups = program?.workgroups, bind = {} }: Dispatch): Pass {
  validateProgram(program);
  const counts = typeof workgroups === "number" ? ([workgroups, 1, 1] as const) : workgroups;
  expectInput(counts?.length === 3, "workgroups", workgroups, "one count, or three");
  for (const count of counts) expectInteger("a count of workgroups", count, 0, PROGRAM_LIMITS.workgroups);
  const declarations = program.buffers.filter(({ access }) => access !== "workgroup");
  const names = declarations.map(({ name }) => name);
  for (const key of Object.keys(bind)) {
    expectInput(names.includes(key), "a key of bind", key, `a buffer of ${program.name}: ${names.join(", ")}`);
  }
  const bound = declarations.map((declaration) => ({
    declaration,
    name: Object.hasOwn(bind, declaration.name) ? bind[declaration.name] : declaration.name,
  }));
  for (const each of bound) {
    // WebGPU refuses this, so the CPU must not accept it.
    const isAliased = each.declaration.access === "read_write" && bound.some((b) => b !== each && b.name === each.name);
    expectInput(!isAliased, `a buffer that ${program.name} writes`, each.name, "one that it binds only once");
  }
  return { program, workgroups: counts, bound };
}

/** Checks the inputs against every use of them. An empty or absent read-write one counts as one element of zeros. */
export function contentsOf(passes: readonly Pass[], inputOf: (name: string) => ProgramInput): Map<string, Uint8Array> {
  const contents = new Map<string, Uint8Array>();
  for (const { declaration, name } of passes.flatMap(({ bound }) => bound)) {
    const size = elementBytes(declaration.element);
    if (!contents.has(name)) {
      const problem = inputProblem({ ...declaration, name }, inputOf(name));
      if (problem) throw new ExecutorError("invalid-input", problem, INPUT_FIX);
      const given = bytesOf(inputOf(name));
      contents.set(name, given.length === 0 && declaration.access === "read_write" ? new Uint8Array(size) : given);
    }
    const { length } = contents.get(name) as Uint8Array;
    const least = declaration.length ?? 1;
    const fits = length >= least * size && length % size === 0;
    expectInput(fits, `the byte length of ${name}`, length, `${least} or more elements of ${size}`);
  }
  return contents;
}
