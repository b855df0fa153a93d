import type { Plan } from "@plumbline/executor";
import { type Backend, PORTABLE, referenceBackend, type Span, type StepResult } from "@plumbline/executor/backends";
import type { Subject } from "../../src/index.js";
import { interpretedSubject } from "../../src/subjects/subject.js";

export function subjectOf(backend: Backend): Subject {
  return { ...interpretedSubject(PORTABLE), name: "faulty", backend: () => backend };
}

/** The reference, with each step's result changed. */
export function spoilt(change: (result: StepResult, spans: readonly Span[], plan: Plan) => StepResult): Subject {
  return subjectOf({
    ...referenceBackend,
    async load(plan, read) {
      const runner = await referenceBackend.load(plan, read);
      return {
        plan,
        depth: 1,
        step: async (step) => change(await runner.step(step), step.spans, plan),
        dispose: () => runner.dispose(),
      };
    },
  });
}
