import { atOnce } from "@plumbline/vocab/internal";
import { loadCodebooksOf } from "../../backend/weight-bytes.js";
import { serveRequests } from "../../workers/serve.js";
import { dataOf, type Exam, type TrialData } from "./trial-data.js";

export interface Request {
  readonly type: "prepare";
  readonly exam: Exam;
}

export interface Answers {
  readonly prepare: TrialData[];
}

/** The large ones, which are handed over and not copied. */
function buffersOf({ writes, rows }: TrialData): ArrayBufferLike[] {
  const arrays = rows.flatMap((row) => [...row.values.values()].flatMap(({ values, errors }) => [values, errors]));
  return [...writes.map(({ data }) => data), ...arrays].map(({ buffer }) => buffer);
}

serveRequests<Request, Answers>(async ({ exam }, answer) => {
  await loadCodebooksOf({ nodes: [...exam.nodes.values()] });
  const data = atOnce(dataOf(exam));
  answer(data, [...new Set(data.flatMap(buffersOf))]);
});
