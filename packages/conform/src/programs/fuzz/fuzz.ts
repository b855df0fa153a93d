import { interpret } from "@plumbline/ir";
import { PlumblineError } from "@plumbline/vocab";
import fc from "fast-check";
import { ConformError } from "../../errors.js";
import type { CaseResult, CaseRun } from "../../results.js";
import { type BackendDefinition, defineBackend, referenceBackend } from "../backend.js";
import { type Expectation, judge, type Verdict } from "../check-program.js";
import { type BackendOptions, backendRegistry } from "../registry.js";
import { outputBuffers, sum } from "../sizes.js";
import { caseExpectation, type ProgramCase } from "./case.js";
import { Dice } from "./dice.js";
import { randomCase } from "./generate.js";
import { lawCases } from "./laws.js";
import { type SavedProgram, savedProgram } from "./saved.js";
import { smallerCases } from "./shrink.js";

export interface ProgramFuzzOptions extends BackendOptions {
  /** Random programs for each backend, besides the laws. */
  readonly runs: number;
  readonly seed?: number;
}

export interface ProgramResult extends CaseResult {
  readonly backend: string;
  /** The smallest case found that fails too. The reason is about this one. */
  readonly counterexample?: SavedProgram;
}

/** Each variant is a shader to compile. So that a backend that is wrong everywhere ends too, few failures are shrunk. */
const MOST_SHRUNK = 3;
const MOST_VARIANTS = 500;
/** Far more than any generated case takes. */
const MOST_STEPS = 50_000;
const MOST_RUNS = 1_000_000;

/** Valid, race-free programs whose every branch and integer is the same on all right backends. */
export class RandomPrograms extends fc.Arbitrary<ProgramCase> {
  generate(random: fc.Random): fc.Value<ProgramCase> {
    const subject = randomCase(new Dice(random));
    return caseExpectation(subject).inDoubt ? this.generate(random) : new fc.Value(subject, 0);
  }

  canShrinkWithoutContext(_value: unknown): _value is ProgramCase {
    return false;
  }

  /** The context is the position of the last variant that failed. The search goes on from there, and wraps round. */
  shrink(subject: ProgramCase, position: unknown): fc.Stream<fc.Value<ProgramCase>> {
    function* variants(): Generator<fc.Value<ProgramCase>> {
      let index = 0;
      for (const variant of smallerCases(subject)) yield new fc.Value(variant, index++);
    }
    const [later, earlier] = [fc.stream(variants()), fc.stream(variants())];
    return later.drop(position as number).join(earlier.take(position as number));
  }
}

/** A variant that shrinking made may be invalid, endless, racy, in doubt, or left with nothing to compare. */
function soundExpectation(subject: ProgramCase): Expectation | undefined {
  try {
    interpret(subject.program, subject.inputs, { maxSteps: MOST_STEPS });
    const expectation = caseExpectation(subject);
    return expectation.inDoubt || outputBuffers(subject.program).length === 0 ? undefined : expectation;
  } catch (error) {
    if (error instanceof PlumblineError) return undefined;
    throw error;
  }
}

interface Trial {
  readonly id: string;
  readonly cases: fc.Arbitrary<ProgramCase>;
  readonly seed: number;
}

/** Runs one case, and up to `variants` smaller ones if it fails. */
async function runTrial({ id, cases, seed }: Trial, options: BackendOptions, variants: number): Promise<ProgramResult> {
  const verdicts: Verdict[] = [];
  const holds = async (subject: ProgramCase): Promise<boolean> => {
    const expectation = verdicts.length <= variants && soundExpectation(subject);
    if (!expectation) return true;
    const [verdict] = await judge(subject.program, subject.inputs, expectation, options);
    verdicts.push(verdict);
    return verdict.status !== "failed";
  };
  const outcome = await fc.check(fc.asyncProperty(cases, holds), { seed, numRuns: 1, unbiased: true });
  if (!outcome.counterexample) return { id, ...verdicts[0] };
  const smallest = verdicts.findLast(({ status }) => status === "failed") as Verdict;
  return { id, ...smallest, counterexample: savedProgram(outcome.counterexample[0]) };
}

function trialsFor(backend: BackendDefinition, seed: number, runs: number): Trial[] {
  const seedOf = (index: number): number => Math.imul(seed, 0x9e3779b1) ^ index;
  const laws = [...lawCases()].map(([id, cases], index) => ({ id: `${id};seed=${seed}`, cases, seed: seedOf(index) }));
  // Only the laws can find fault with the reference.
  const programs = Array.from({ length: backend === referenceBackend ? 0 : runs }, (_, run) => ({
    id: `program.random:seed=${seed};run=${run}`,
    cases: new RandomPrograms(),
    seed: seedOf(run),
  }));
  return [...laws, ...programs];
}

/** Holds every backend to algebraic laws, and to the reference on random programs. A failure is shrunk first. */
export function fuzzPrograms(options: ProgramFuzzOptions): CaseRun<ProgramResult> {
  const { backends = backendRegistry(), runs, seed = 1, timeoutMs } = options;
  if (!Number.isInteger(runs) || runs < 0 || runs > MOST_RUNS || !Number.isInteger(seed)) {
    const problem = `Fuzzing was given ${runs} runs and the seed ${seed}; expected whole numbers, and at most ${MOST_RUNS} runs.`;
    throw new ConformError("bad-argument", problem, "correct them.");
  }
  const plans = backends.map((backend) => ({
    backend: defineBackend(backend),
    trials: trialsFor(backend, seed, runs),
  }));
  return {
    total: sum(plans.map(({ trials }) => trials.length)),
    async *[Symbol.asyncIterator]() {
      for (const { backend, trials } of plans) {
        let failures = 0;
        for (const trial of trials) {
          const result = await runTrial(
            trial,
            { backends: [backend], timeoutMs },
            failures < MOST_SHRUNK ? MOST_VARIANTS : 0,
          );
          if (result.status === "failed") failures++;
          yield result;
        }
      }
    },
  };
}
