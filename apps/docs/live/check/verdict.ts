import type { Report } from "@plumbline/conform";
import type { GpuReport } from "@plumbline/executor/internal";
import { countOf, formatCount } from "../format.js";

export interface CheckState {
  readonly stage: "idle" | "running" | "stopped" | "done";
  readonly gpu: GpuReport | undefined;
  readonly backend: "gpu" | "cpu" | undefined;
  /** The results so far, of `total` cases. */
  readonly report: Pick<Report, "cases" | "passed" | "failed" | "unsupported"> | undefined;
  readonly total: number;
}

export interface Verdict {
  readonly sentence: string;
  readonly detail: string;
  readonly tone?: "good" | "bad";
}

/** What is being checked, and what a reader who came to check a GPU must know about that. */
function subjectOf({ adapter, reason }: GpuReport, backend: CheckState["backend"]): { name: string; caveat: string } {
  if (!adapter) return { name: "CPU backend", caveat: `There is no GPU to check: ${reason}.` };
  if (backend === "cpu") return { name: "CPU backend", caveat: "This says nothing about your GPU." };
  if (!adapter.software) return { name: "GPU", caveat: `The adapter is ${adapter.name}.` };
  return { name: "software adapter", caveat: `This is not a real GPU: ${adapter.name} imitates one on the CPU.` };
}

export function verdictOf({ stage, gpu, backend, report, total }: CheckState): Verdict {
  if (!gpu) return { sentence: "Looking for a GPU…", detail: "" };
  const { name, caveat: detail } = subjectOf(gpu, backend);
  if (stage === "idle") {
    if (gpu.adapter) return { sentence: `Your ${name} has not been checked yet.`, detail };
    return { sentence: detail, detail: "You can check the CPU backend, which Plumbline would use here." };
  }
  const { cases = [], passed = 0, unsupported = 0 } = report ?? {};
  const lost = cases.filter(({ deviceLost }) => deviceLost).length;
  const failed = (report?.failed ?? 0) - lost;
  const progress = `${formatCount(cases.length - lost)} of ${countOf(total, "case")}`;
  const soFar = `Of those, ${failed === 0 ? "none" : formatCount(failed)} failed.`;

  if (lost > 0) {
    const sentence = `The GPU device was lost after ${progress}, so the check did not finish.`;
    return { sentence, detail: `${soFar} A driver reset or sleep can do this. Run it again. ${detail}`, tone: "bad" };
  }
  if (stage === "running") return { sentence: report ? `Checked ${progress}…` : "Starting…", detail };
  if (stage === "stopped") {
    if (!report) return { sentence: "Stopped before any case was checked.", detail };
    return { sentence: `Stopped after ${progress}, so there is no verdict.`, detail: `${soFar} ${detail}` };
  }

  const ran = countOf(passed + failed, "case");
  const rest = unsupported > 0 ? `${detail} It has no kernel for ${countOf(unsupported, "other case")}.` : detail;
  if (failed > 0)
    return { sentence: `Your ${name} failed ${formatCount(failed)} of ${ran}.`, detail: rest, tone: "bad" };
  if (passed === 0) return { sentence: `Your ${name} could run none of the cases.`, detail: rest };
  const sentence = `Your ${name} gave the right results in all ${ran}.`;
  if (name === "GPU") return { sentence, detail: rest, tone: "good" };
  return { sentence: `No ${backend === "gpu" ? "real " : ""}GPU was checked. ${sentence}`, detail: rest };
}
