import { interpret, type Program, type ProgramInput } from "@plumbline/ir";
import { ConformError } from "../errors.js";
import type { CaseResult } from "../results.js";
import { referenceBackend } from "./backend.js";
import { type DerivedBounds, deriveBounds } from "./bounds/derive.js";
import { type Bound, boundOf, compareValues, EXACT, type Findings, mergeFindings, type Tolerance } from "./compare.js";
import { componentsOf, holdsFloats } from "./elements.js";
import { type BackendOptions, type BackendResult, backendRegistry, withEveryBackend } from "./registry.js";
import { copyInputs, outputBuffers, outputLengths } from "./sizes.js";

export interface CheckProgramOptions extends BackendOptions {
  /** For floats, in place of the bound that is derived from WGSL's accuracy. */
  readonly tolerance?: Tolerance;
}

export interface Verdict extends Omit<CaseResult, "id"> {
  readonly backend: string;
}

export interface Expectation {
  /** Whether a backend could leave the bounds and still be right. */
  readonly inDoubt: boolean;
  examine(outputs: readonly Uint8Array[]): Findings;
}

const DOUBT_NOTE =
  "This run branches on an inexact float, makes an integer of one, or stores a float matrix, which the bound omits.";

/** What a right backend gives. A program with a hazard has no one right answer, and is refused. */
export function expectationOf(program: Program, given: readonly ProgramInput[], tolerance?: Tolerance): Expectation {
  outputLengths(program, given);
  const inputs = copyInputs(program, given);
  const { outputs, hazards } = interpret(program, inputs);
  if (hazards.length > 0) {
    throw new ConformError(
      "hazard",
      `${program.name} has no one right answer. ${hazards[0].message}`,
      "correct the program.",
    );
  }
  const derived: DerivedBounds = tolerance ? { errors: new Map(), inDoubt: false } : deriveBounds(program, inputs);
  const wanted = outputBuffers(program).map((buffer, index) => {
    const { values: expected, place } = componentsOf(buffer, outputs[index]);
    const errors = derived.errors.get(buffer.name);
    const floatBound: Bound = tolerance ? boundOf(tolerance, expected) : (at) => errors?.[at] ?? 0;
    return { buffer, expected, place, bound: holdsFloats(buffer) ? floatBound : EXACT };
  });
  return {
    inDoubt: derived.inDoubt,
    examine(actual) {
      const findings = mergeFindings(
        wanted.map((each, index) =>
          compareValues({ ...each, actual: componentsOf(each.buffer, actual[index]).values }),
        ),
      );
      return findings.failure && derived.inDoubt
        ? { ...findings, failure: `${findings.failure} ${DOUBT_NOTE}` }
        : findings;
    },
  };
}

function verdictOn(backend: string, result: BackendResult, expectation: Expectation): Verdict {
  if (!result.ok) {
    const status = "code" in result.error && result.error.code === "unsupported" ? "unsupported" : "failed";
    return { backend, status, reason: result.error.message, checked: 0, undecided: 0 };
  }
  const { failure, ...counts } = expectation.examine(result.outputs);
  return { backend, status: failure ? "failed" : "passed", reason: failure, ...counts };
}

export async function judge(
  program: Program,
  inputs: readonly ProgramInput[],
  expectation: Expectation,
  options: BackendOptions,
): Promise<Verdict[]> {
  const verdicts: Verdict[] = [];
  await withEveryBackend(
    program,
    inputs,
    (name, result) => verdicts.push(verdictOn(name, result, expectation)),
    options,
  );
  return verdicts;
}

/** Holds every backend to the interpreter, and throws if any fails. The verdicts tell "unsupported" from "passed". */
export async function checkProgram(
  program: Program,
  inputs: readonly ProgramInput[],
  { backends = backendRegistry(), tolerance, timeoutMs }: CheckProgramOptions = {},
): Promise<Verdict[]> {
  if (backends.every((backend) => backend === referenceBackend)) {
    const problem = "There is no backend to compare with the reference; expected at least one.";
    throw new ConformError("bad-argument", problem, "pass another backend, or leave backends out.");
  }
  const verdicts = await judge(program, inputs, expectationOf(program, inputs, tolerance), { backends, timeoutMs });
  const failures = verdicts.filter(({ status }) => status === "failed");
  if (failures.length === 0 && verdicts.some(({ status, checked }) => status === "passed" && checked === 0)) {
    const problem = `No output of ${program.name} could be checked: it has none, or WGSL allows any value for each.`;
    throw new ConformError("undecided", problem, "use inputs that do not overflow or make a NaN, or pass a tolerance.");
  }
  if (failures.length === 0) return verdicts;
  const problem = failures.map(({ backend, reason }) => `${program.name} fails on ${backend}: ${reason}`).join("\n");
  throw new ConformError("mismatch", problem, "correct the backend, or pass a tolerance if the bound does not apply.");
}
