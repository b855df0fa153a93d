import { times } from "../base/counting.js";
import type { GpuContext } from "../webgpu/context.js";
import { openScopes } from "../webgpu/scopes.js";
import type { ProgramDevice } from "./device.js";

/** Dawn compiles on two threads for each device. One more shader waits, so that neither is idle. */
const LANES = 3;
const SIBLINGS = 3;
/** No shader takes this long if the driver has it in its cache. */
const UNCACHED_MS = 250;
/** Fewer would be done before a new device is ready. */
const FEWEST_SHARED = 12;

interface Shader {
  readonly label: string;
  readonly code: string;
  readonly cost: number;
  resolve(pipeline: Promise<GPUComputePipeline>): void;
}

/** A driver takes far longer over matrix operations than their text suggests. */
function costOf(code: string): number {
  return code.length * (code.includes("subgroup_matrix") ? 16 : 1);
}

function build(device: GPUDevice, { label, code }: Pick<Shader, "label" | "code">): Promise<GPUComputePipeline> {
  const module = device.createShaderModule({ label, code });
  return device.createComputePipelineAsync({ label, layout: "auto", compute: { module } });
}

/**
 * Compiles each distinct shader once. Where two threads would take seconds over them, more devices on the same adapter
 * share the work: what they compile is thrown away, but the driver's cache keeps it for the real device.
 */
export class Compiler {
  readonly #known = new Map<string, Promise<GPUComputePipeline>>();
  readonly #waiting: Shader[] = [];
  #hasHelp = false;
  #lanes = 0;

  constructor(
    private readonly context: GpuContext,
    private readonly guard: ProgramDevice["guard"],
    private readonly uncachedMs = UNCACHED_MS,
  ) {}

  compile(label: string, code: string): Promise<GPUComputePipeline> {
    const pipeline = this.#known.get(code) ?? this.#start(label, code);
    this.#known.set(code, pipeline);
    return pipeline;
  }

  #start(label: string, code: string): Promise<GPUComputePipeline> {
    if (!this.context.sibling) return build(this.context.device, { label, code });
    return new Promise((resolve) => {
      this.#waiting.push({ label, code, cost: costOf(code), resolve });
      // The slowest goes first, so that it is not left to the end.
      this.#waiting.sort((a, b) => a.cost - b.cost);
      if (this.#lanes < LANES) void this.#runLane();
    });
  }

  #finish(shader: Shader): Promise<unknown> {
    const pipeline = this.guard(() => build(this.context.device, shader));
    shader.resolve(pipeline);
    return Promise.allSettled([pipeline]);
  }

  async #runLane(): Promise<void> {
    this.#lanes++;
    for (let shader = this.#waiting.pop(); shader; shader = this.#waiting.pop()) {
      const timer = setInterval(() => this.#getHelp(), this.uncachedMs);
      await this.#finish(shader);
      clearInterval(timer);
    }
    this.#lanes--;
  }

  #getHelp(): void {
    if (this.#hasHelp || this.#waiting.length < FEWEST_SHARED) return;
    this.#hasHelp = true;
    void this.#help(SIBLINGS - 1);
  }

  /** A sibling only saves time, so whatever goes wrong on it is left for the real device to meet. */
  async #help(others: number): Promise<void> {
    const device = this.#waiting.length > 0 ? await this.context.sibling?.() : undefined;
    if (!device) return;
    // Opening a device holds the thread, so the event loop gets a turn before the next.
    if (others > 0) setTimeout(() => void this.#help(others - 1));
    const runLane = async (): Promise<void> => {
      for (let shader = this.#waiting.pop(); shader; shader = this.#waiting.pop()) {
        const close = openScopes(device);
        await Promise.allSettled([(async () => build(device, shader))(), close()]);
        void this.#finish(shader);
      }
    };
    await Promise.all(times(2, runLane));
    // Destroying a device waits for any shader that the driver is compiling, and holds the thread meanwhile.
    await Promise.allSettled(this.#known.values());
    setTimeout(() => device.destroy(), 10 * others);
  }
}
