import { type EngineOptions, Executor, type ExecutorOptions, type FallbackEvent } from "../../src/index.js";
import { drain } from "./rig.js";
import type { TinyModel } from "./tiny-model.js";
import { replaced, wrapGpu } from "./wrap-gpu.js";

export interface Outcome {
  readonly streams: number[][];
  readonly backend: string;
  /** The kernels of the plan that ran last. */
  readonly kernels: string[];
  readonly events: FallbackEvent[];
  /** All but the first, which names the adapter. */
  readonly notices: string[];
}

export interface Run extends EngineOptions, Pick<ExecutorOptions, "backend" | "gpu"> {
  readonly prompts: readonly number[][];
  readonly maxTokens: number;
}

/** Loads a model, by default with exact numerics on the GPU, and generates greedily from all the prompts at once. */
export async function generate({ graph, read }: TinyModel, run: Run): Promise<Outcome> {
  const { backend = "gpu", gpu, prompts, maxTokens, ...options } = run;
  const events: FallbackEvent[] = [];
  const notices: string[] = [];
  const executor = await Executor.create({
    backend,
    gpu,
    onFallback: (event) => void events.push(event),
    onNotice: (notice) => void notices.push(notice),
  });
  try {
    const engine = await executor.load(graph, read, { numerics: "exact", context: 128, threads: 1, ...options });
    const results = await Promise.all(prompts.map((prompt) => drain(engine.generate(prompt, { maxTokens }))));
    const kernels = new Set(engine.plan.stages.flatMap(({ groups }) => groups.map(({ kernel }) => kernel)));
    const streams = results.map(({ tokens }) => tokens);
    return { streams, backend: engine.backend, kernels: [...kernels], events, notices: notices.slice(1) };
  } finally {
    await executor.dispose();
  }
}

/** A GPU whose compiler changes the programs whose names match. */
export function miscompiling(names: RegExp, rewrite: (code: string) => string): Promise<GPU> {
  return wrapGpu((device) => {
    const create = device.createShaderModule.bind(device);
    replaced(device, "createShaderModule", ({ label = "", code }) =>
      create({ label, code: names.test(label) ? rewrite(code) : code }),
    );
  });
}

export type Fault = "lost" | "out-of-memory" | "validation" | "hang";

/**
 * A GPU that fails at its `doomed`-th chance to, counted from 0: an allocation, a submission or a read-back, as suits
 * the fault. `chances` counts those that each fault has had.
 */
export async function failing(fault?: Fault, doomed = 0): Promise<{ gpu: GPU; chances: Record<Fault, number> }> {
  const chances = { lost: 0, "out-of-memory": 0, validation: 0, hang: 0 };
  const strikes = (kind: Fault): boolean => chances[kind]++ === doomed && kind === fault;
  const gpu = await wrapGpu((device) => {
    const create = device.createBuffer.bind(device);
    const submit = device.queue.submit.bind(device.queue);
    const { queue } = device;
    replaced(device, "queue", queue);
    replaced(queue, "submit", (commands) => {
      if (strikes("lost")) device.destroy();
      const all = [...commands];
      // Submitting a command buffer twice is invalid, and then none of the work is done.
      return submit(strikes("validation") ? [...all, ...all] : all);
    });
    replaced(device, "createBuffer", (wanted) => {
      // A buffer with no usage is invalid and raises a scoped error, as one that does not fit does.
      const buffer = create(strikes("out-of-memory") ? { ...wanted, usage: 0 } : wanted);
      const map = buffer.mapAsync.bind(buffer);
      return replaced(buffer, "mapAsync", (...range) => {
        if (strikes("hang")) return new Promise(() => {});
        const mapping = map(...range);
        if (strikes("lost")) device.destroy();
        return mapping;
      });
    });
  });
  return { gpu, chances };
}

/** A GPU with only this much memory. Past it, an allocation gives an invalid buffer and an out-of-memory error. */
export function cramped(bytes: number): Promise<GPU> {
  return wrapGpu((device) => {
    const create = device.createBuffer.bind(device);
    const pop = device.popErrorScope.bind(device);
    let used = 0;
    let isFull = false;
    // The innermost scope is the one for memory.
    replaced(device, "popErrorScope", () => {
      const own = isFull ? ({ message: "Out of memory." } as GPUError) : undefined;
      isFull = false;
      return pop().then((error) => own ?? error);
    });
    replaced(device, "createBuffer", (wanted) => {
      if (used + wanted.size > bytes) {
        isFull = true;
        return create({ ...wanted, usage: 0 });
      }
      const buffer = create(wanted);
      const destroy = buffer.destroy.bind(buffer);
      used += wanted.size;
      return replaced(buffer, "destroy", () => {
        used -= wanted.size;
        return destroy();
      });
    });
  });
}
