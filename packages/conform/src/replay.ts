import { oneOf, record } from "./case-file.js";
import { replayGraph } from "./laws/saved.js";
import { replayProgram } from "./programs/fuzz/saved.js";
import type { CaseResult } from "./results.js";
import type { Subject } from "./subjects/subject.js";

const checkEnvelope = record({ version: oneOf([1]), kind: oneOf(["graph", "program"]) });

/** Runs a case that fuzzing saved, given as parsed JSON. */
export async function replayCase(subject: Subject, saved: unknown): Promise<CaseResult> {
  checkEnvelope(saved, "case");
  const { kind } = saved as { kind: string };
  return kind === "graph" ? replayGraph(subject, saved) : replayProgram(subject.programs, saved);
}
