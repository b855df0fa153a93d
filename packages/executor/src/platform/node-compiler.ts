import { type Compile, type Guard, pipelineFrom, type Shader } from "./shader.js";

/**
 * Dawn compiles on two threads for each device, but starts the second only when a third shader waits. So a device has
 * three lanes, and the last takes no slow shader, which would wait there behind two others.
 */
const LANES = ["slowest", "slowest", "quickest"] as const;
/** Opening one takes the host a tenth of a second, and with these the host is what a load waits for. */
const SIBLINGS = 3;
/** No shader takes this long if the driver has it in its cache. */
const UNCACHED_MS = 250;
/** Fewer would be done before a new device is ready. */
const FEWEST_SHARED = 12;

type Lane = (typeof LANES)[number];

interface Devices {
  readonly device: GPUDevice;
  /** Opens another like it. */
  readonly sibling?: () => Promise<GPUDevice | undefined>;
}

interface Waiting extends Shader {
  /** A driver takes far longer over matrix operations than their text suggests. */
  readonly isSlow: boolean;
  resolve(pipeline: Promise<GPUComputePipeline>): void;
}

/**
 * Where two threads would take seconds over the shaders, more devices on the same adapter share the work: what they
 * compile is thrown away, but the driver's cache keeps it for the real device.
 */
class SharingCompiler {
  readonly #pipelines: Promise<GPUComputePipeline>[] = [];
  /** Quickest first. */
  readonly #waiting: Waiting[] = [];
  readonly #idle: Lane[] = [...LANES];
  #hasHelp = false;

  constructor(
    private readonly context: Devices,
    private readonly guard: Guard,
    private readonly uncachedMs: number,
  ) {}

  readonly compile: Compile = (shader) => {
    const pipeline = new Promise<GPUComputePipeline>((resolve) => {
      this.#waiting.push({ ...shader, isSlow: shader.code.includes("subgroup_matrix"), resolve });
    });
    this.#pipelines.push(pipeline);
    this.#waiting.sort((a, b) => Number(a.isSlow) - Number(b.isSlow) || a.code.length - b.code.length);
    for (const lane of this.#idle.splice(0)) void this.#runLane(lane);
    return pipeline;
  };

  *#shadersFor(lane: Lane): Generator<Waiting> {
    const waiting = this.#waiting;
    while (waiting.length > 0 && (lane === "slowest" || !waiting[0].isSlow))
      yield (lane === "slowest" ? waiting.pop() : waiting.shift()) as Waiting;
  }

  #finish(shader: Waiting): Promise<unknown> {
    const pipeline = this.guard(() => pipelineFrom(this.context.device, shader));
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
    // Dawn prints any error that no scope catches.
    for (const scope of ["validation", "out-of-memory", "internal"] as const) device.pushErrorScope(scope);
    // Opening a device holds the thread, so the event loop gets a turn before the next.
    if (others > 0) setTimeout(() => void this.#help(others - 1));
    const runLane = async (lane: Lane): Promise<void> => {
      for (const shader of this.#shadersFor(lane)) {
        await Promise.allSettled([(async () => pipelineFrom(device, shader))()]);
        void this.#finish(shader);
      }
    };
    await Promise.all(LANES.map(runLane));
    // Destroying a device waits for any shader that the driver is compiling, and holds the thread meanwhile.
    await Promise.allSettled(this.#pipelines);
    setTimeout(() => device.destroy(), 10 * others);
  }
}

export function compilerFor(context: Devices, guard: Guard, uncachedMs = UNCACHED_MS): Compile {
  if (!context.sibling) return (shader) => pipelineFrom(context.device, shader);
  return new SharingCompiler(context, guard, uncachedMs).compile;
}
