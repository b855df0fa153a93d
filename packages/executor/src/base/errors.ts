import { PlumblineError } from "@plumbline/vocab";

export type ExecutorErrorCode =
  | "invalid-input"
  | "no-kernel"
  | "no-gpu"
  | "gpu-failed"
  | "cpu-failed"
  | "non-finite"
  | "out-of-memory"
  | "context-exceeded"
  | "disposed";

export class ExecutorError extends PlumblineError<ExecutorErrorCode> {}

export type GpuFault = "lost" | "out-of-memory" | "validation" | "hang" | "non-finite" | "miscompiled" | "internal";

/** The device failed, not the input: the same work can go on to the CPU. */
export class GpuError extends ExecutorError {
  constructor(
    readonly fault: GpuFault,
    problem: string,
    options?: ErrorOptions,
  ) {
    super("gpu-failed", problem, 'use `backend: "cpu"`, or update the GPU\'s driver.', options);
  }
}

export function isFault(error: unknown, fault: GpuFault): boolean {
  return error instanceof GpuError && error.fault === fault;
}
