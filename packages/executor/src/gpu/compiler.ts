import type { GpuContext } from "../webgpu/context.js";
import { openScopes } from "../webgpu/scopes.js";
import type { ProgramDevice } from "./device.js";

/**
 * Dawn compiles on two threads for each device, but starts the second only when a third shader waits. So a device has
 * three lanes, and the last takes no slow shader, which would wait there behind two others.
 */
const LANES = ["slowest", "slowest", "quickest"] as const;
/** Opening one takes the host a tenth of a second, and with these the host is what a load waits for. */
const SIBLINGS = 2;
/** No shader takes this long if the driver has it in its cache. */
const UNCACHED_MS = 250;
/** Fewer would be done before a new device is ready. */
const FEWEST_SHARED = 12;

type Lane = (typeof LANES)[number];

interface Shader {
  readonly label: string;
  readonly code: string;
  /** A driver takes far longer over matrix operations than their text suggests. */
  readonly isSlow: boolean;
  resolve(pipeline: Promise<GPUComputePipeline>): void;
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
  /** Quickest first. */
  readonly #waiting: Shader[] = [];
  readonly #idle: Lane[] = [...LANES];
  #hasHelp = false;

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
      this.#waiting.push({ label, code, isSlow: code.includes("subgroup_matrix"), resolve });
      this.#waiting.sort((a, b) => Number(a.isSlow) - Number(b.isSlow) || a.code.length - b.code.length);
      for (const lane of this.#idle.splice(0)) void this.#runLane(lane);
    });
  }

  *#shadersFor(lane: Lane): Generator<Shader> {
    const waiting = this.#waiting;
    while (waiting.length > 0 && (lane === "slowest" || !waiting[0].isSlow))
      yield (lane === "slowest" ? waiting.pop() : waiting.shift()) as Shader;
  }

  #finish(shader: Shader): Promise<unknown> {
    const pipeline = this.guard(() => build(this.context.device, shader));
    shader.resolve(pipeline);
    return Promise.allSettled([pipeline]);
  }

  async #runLane(lane: Lane): Promise<void> {
    for (const shader of this.#shadersFor(lane)) {
      const timer = setInterval(() => this.#getHelp(), this.uncachedMs);
      await this.#finish(shader);
      clearInterval(timer);
    }
    this.#idle.push(lane);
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
    const runLane = async (lane: Lane): Promise<void> => {
      for (const shader of this.#shadersFor(lane)) {
        const close = openScopes(device);
        await Promise.allSettled([(async () => build(device, shader))(), close()]);
        void this.#finish(shader);
      }
    };
    await Promise.all(LANES.map(runLane));
    // Destroying a device waits for any shader that the driver is compiling, and holds the thread meanwhile.
    await Promise.allSettled(this.#known.values());
    setTimeout(() => device.destroy(), 10 * others);
  }
}
