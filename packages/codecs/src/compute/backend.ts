import type { Slot } from "../contract/codec.js";

/** What fits the `backend` slot: an object that runs an operation on the GPU or else the CPU, as an `Executor` does. */
export interface ComputeBackend {
  run<Input, Output>(
    op: {
      readonly name: string;
      gpu(context: { readonly device: unknown }, input: Input): Promise<Output>;
      cpu(input: Input): Output | Promise<Output>;
    },
    input: Input,
  ): Promise<Output>;
}

export const backendSlot: Slot<ComputeBackend> = {
  role: "compute backend",
  fits: (candidate): candidate is ComputeBackend => typeof Object(candidate).run === "function",
  fallback: { run: async (op, input) => op.cpu(input) },
};
