import { loadCodebooks } from "@plumbline/codecs";
import { ExecutorError, GpuError } from "@plumbline/executor";
import { DECODE_ONLY_FORMATS } from "@plumbline/vocab";
import type { Shape } from "../cases/define.js";
import { selectShapes } from "../cases/index.js";
import type { CaseResult, CaseRun } from "../results.js";
import type { Subject } from "../subjects/subject.js";
import type { Comparison } from "./compare.js";
import { Rig } from "./rig.js";

function thrownResult(id: string, error: unknown): CaseResult {
  const status = error instanceof ExecutorError && error.code === "no-kernel" ? "unsupported" : "failed";
  const reason = error instanceof Error ? error.message : String(error);
  const isLost = error instanceof GpuError && error.fault === "lost";
  return { id, status, reason, ...(isLost && { deviceLost: true }), checked: 0, undecided: 0 };
}

/** Whatever goes wrong is a result, so that one failure hides no other. */
export async function settle(id: string, compare: () => Promise<Comparison>): Promise<CaseResult> {
  try {
    await loadCodebooks(DECODE_ONLY_FORMATS);
    const { failure, checked, undecided, worst } = await compare();
    return { id, status: failure ? "failed" : "passed", reason: failure, checked, undecided, worst };
  } catch (error) {
    return thrownResult(id, error);
  }
}

/** Loads a shape once and runs its cases. */
export async function* runShape(
  subject: Subject,
  { model, settings, cases, rejected }: Shape,
): AsyncGenerator<CaseResult> {
  let rig: Rig;
  try {
    await loadCodebooks(DECODE_ONLY_FORMATS);
    rig = await Rig.load(subject, model(), settings);
  } catch (error) {
    yield* cases.map(({ id }) => thrownResult(id, error));
    return;
  }
  try {
    for (const { id, script } of cases) {
      yield await settle(id, () => (rejected ? rig.checkRejection(script()) : rig.check(script())));
    }
  } finally {
    await rig.dispose();
  }
}

/**
 * Runs the cases that match any of the filters; all, if there is none. A filter that matches nothing is an error. A lost
 * device fails one case and ends the run, since every later case would fail for that reason alone.
 */
export function runCases(subject: Subject, filters?: readonly string[]): CaseRun {
  const shapes = selectShapes(filters);
  const total = shapes.reduce((sum, { cases }) => sum + cases.length, 0);
  return {
    total,
    async *[Symbol.asyncIterator]() {
      let left = total;
      for (const shape of shapes) {
        for await (const result of runShape(subject, shape)) {
          left--;
          if (result.deviceLost)
            return yield { ...result, reason: `The run ends, with ${left} not run. ${result.reason}` };
          yield result;
        }
      }
    },
  };
}
