import type { Program } from "@plumbline/ir";
import { type Expectation, expectationOf } from "../check-program.js";
import { compareValues, EXACT } from "../compare.js";
import { componentsOf } from "../elements.js";
import { outputBuffers, outputLengths } from "../sizes.js";

/** A program and its inputs. Under a law its two outputs must be equal; otherwise they must be the reference's. */
export interface ProgramCase {
  readonly program: Program;
  readonly inputs: readonly Uint8Array[];
  readonly law?: string;
}

export function caseExpectation({ program, inputs, law }: ProgramCase): Expectation {
  if (law === undefined) return expectationOf(program, inputs);
  outputLengths(program, inputs);
  return {
    inDoubt: false,
    examine(outputs) {
      const [left, right] = outputBuffers(program).map((buffer, index) => componentsOf(buffer, outputs[index]));
      const findings = compareValues({ actual: left.values, expected: right.values, place: left.place, bound: EXACT });
      return { ...findings, failure: findings.failure && `The law "${law}" is broken: ${findings.failure}` };
    },
  };
}
