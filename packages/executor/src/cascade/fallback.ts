import { ExecutorError, GpuError } from "../base/errors.js";
import { messageOf } from "../webgpu/context.js";

/** Work that left the GPU for the CPU. */
export interface FallbackEvent {
  /** A `ComputeOp`'s name; for a model, "load" or "step". */
  readonly op: string;
  /** `invalid-input`: the GPU's path refused this input or model. `backend`: the GPU failed. */
  readonly kind: "backend" | "invalid-input";
  readonly cause: Error;
}

export function fallbackOf(op: string, error: unknown): FallbackEvent {
  const refused = error instanceof ExecutorError && (error.code === "invalid-input" || error.code === "no-kernel");
  const cause = error instanceof Error ? error : new GpuError("internal", messageOf(error), { cause: error });
  return { op, kind: refused ? "invalid-input" : "backend", cause };
}

export function describeFallback({ op, cause }: FallbackEvent): string {
  const problem = cause.message.replace(/\s*Fix: .*$/s, "").replace(/\s+/g, " ");
  return `Moved ${op} from the GPU to the CPU. ${problem}`;
}
