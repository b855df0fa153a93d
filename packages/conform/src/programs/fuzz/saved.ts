import { type Program, validateProgram } from "@plumbline/ir";
import { bytesOf } from "@plumbline/ir/internal";
import { integer, list, oneOf, record } from "../../case-file.js";
import type { CaseResult } from "../../results.js";
import { type BackendDefinition, referenceBackend } from "../backend.js";
import { judge } from "../check-program.js";
import { outputBuffers } from "../sizes.js";
import { caseExpectation, type ProgramCase } from "./case.js";
import { LAW_NAMES } from "./laws.js";

/** A program that a backend gets wrong. `JSON.stringify` saves it. */
export interface SavedProgram {
  readonly version: 1;
  readonly kind: "program";
  /** The law that its two outputs break. Without one, they differ from the reference's. */
  readonly law: string | null;
  readonly program: Program;
  /** The 32-bit words of each bound buffer. */
  readonly inputs: readonly (readonly number[])[];
}

const MOST_INPUTS = 64;
const MOST_WORDS = 2 ** 20;

const checkSaved = record<SavedProgram>({
  version: oneOf([1]),
  kind: oneOf(["program"]),
  law: oneOf([...LAW_NAMES, null]),
  program: (program) => validateProgram(program as Program),
  inputs: list(list(integer(0, 2 ** 32 - 1), MOST_WORDS), MOST_INPUTS),
});

export function savedProgram({ program, inputs, law }: ProgramCase): SavedProgram {
  const words = inputs.map((bytes) => [...new Uint32Array(bytes.slice().buffer)]);
  return { version: 1, kind: "program", law: law ?? null, program, inputs: words };
}

/** Runs a saved case, given as parsed JSON, on one backend. */
export async function replayProgram(backend: BackendDefinition, saved: unknown): Promise<CaseResult> {
  checkSaved(saved, "case");
  const { program, law, inputs: words } = saved as SavedProgram;
  const id = "program.replay";
  if (law !== null) oneOf([2])(outputBuffers(program).length, "The number of a law's outputs");
  else if (backend === referenceBackend) {
    const reason = "Here a program runs in the interpreter, which is what it would be compared with.";
    return { id, status: "unsupported", reason, checked: 0, undecided: 0 };
  }
  const inputs = words.map((input) => bytesOf(Uint32Array.from(input)));
  const expectation = caseExpectation({ program, inputs, law: law ?? undefined });
  const [verdict] = await judge(program, inputs, expectation, { backends: [backend] });
  return { id, ...verdict };
}
