import { GpuError, type GpuFault } from "../base/errors.js";
import { messageOf } from "./context.js";

/** Innermost first, which is also the order of blame: running out of memory causes validation errors in its wake. */
const SCOPES = ["out-of-memory", "validation", "internal"] as const satisfies (GPUErrorFilter & GpuFault)[];

/**
 * Catches the device's errors from now on. The function that it returns stops that at once, and yields the error to
 * blame, if there was one. A lost device reports none.
 */
export function openScopes(device: GPUDevice): () => Promise<GpuError | undefined> {
  for (const scope of SCOPES.toReversed()) device.pushErrorScope(scope);
  return async () => {
    const reports = await Promise.allSettled(SCOPES.map(() => device.popErrorScope()));
    for (const [index, report] of reports.entries()) {
      const cause = report.status === "fulfilled" ? report.value : report.reason;
      if (cause) return new GpuError(SCOPES[index], `The GPU reported an error: ${messageOf(cause)}`, { cause });
    }
    return undefined;
  };
}
