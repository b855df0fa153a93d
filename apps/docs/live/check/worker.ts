import { type CaseResult, openSubject, type Report, reportHtml, reportOf, runCases } from "@plumbline/conform";
import { expose } from "comlink";

const UPDATE_MS = 250;

const api = {
  /** Runs the cases that match the filters, or all. `update` gets the report so far, and at last the whole. */
  async check(
    backend: "gpu" | "cpu",
    filters: string[],
    update: (report: Report, total: number) => void,
  ): Promise<Record<"json" | "html", string>> {
    const subject = await openSubject({ backend });
    const results: CaseResult[] = [];
    const report = (): Report => reportOf(subject, results, { browser: navigator.userAgent });
    try {
      const run = runCases(subject, filters);
      let updated = Number.NEGATIVE_INFINITY;
      for await (const result of run) {
        results.push(result);
        if (performance.now() - updated < UPDATE_MS) continue;
        updated = performance.now();
        update(report(), run.total);
      }
      await update(report(), run.total);
      return { json: JSON.stringify(report(), null, 2), html: reportHtml(report()) };
    } finally {
      subject.dispose();
    }
  },
};

export type CheckApi = typeof api;
expose(api);
