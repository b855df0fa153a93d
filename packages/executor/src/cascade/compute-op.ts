import type { GpuContext } from "../webgpu/context.js";

export interface RunOptions {
  /** Stops the run, which rejects with the signal's reason. It stops a program on the CPU even in an endless loop. */
  readonly signal?: AbortSignal;
  /** The most threads that a program takes on the CPU. By default it depends on the cores. */
  readonly threads?: number;
}

/** One thing done both ways. The two give the same bits, unless the op documents a tolerance. */
export interface ComputeOp<Input, Output> {
  readonly name: string;
  /** Throws for bad input, before either path runs. */
  validate?(input: Input): void;
  /** May fail for any reason. Attempts on a device take turns, so it must not wait for another `Executor.run`. */
  gpu(context: GpuContext, input: Input): Output | Promise<Output>;
  /** A real and complete implementation. */
  cpu(input: Input, options?: RunOptions): Output | Promise<Output>;
}
