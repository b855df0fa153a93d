import { afterAll, beforeAll } from "vitest";
import { openSubject, type Subject } from "../../src/index.js";

/** A subject that lasts as long as the suite. */
export function opened(backend: "cpu" | "gpu" | "reference" | "interpreter"): () => Subject {
  let subject: Subject;
  beforeAll(async () => {
    subject = await openSubject({ backend, threads: 2 });
  });
  afterAll(() => subject.dispose());
  return () => subject;
}
