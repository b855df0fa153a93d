import { GpuError, isFault } from "../base/errors.js";
import type { ProgramDevice } from "./device.js";
import type { GpuKernel, Launch } from "./site.js";

/** The device refused a kernel that a plan can do without. */
export class Uncompiled extends GpuError {
  constructor(
    readonly kernel: string,
    cause: GpuError,
  ) {
    super(cause.fault, `This GPU cannot compile the ${kernel} kernel.`, { cause });
  }
}

/** A plan's compiled programs. The driver compiles on its own threads while the host goes on. */
export class Pipelines {
  readonly #compiled = new Map<Launch, unknown>();
  readonly #started: Promise<void>[] = [];

  constructor(private readonly device: ProgramDevice) {}

  start(launch: Launch, kernel: GpuKernel, onCompiled?: () => void): void {
    const compiling = this.#compile(launch, kernel, onCompiled);
    compiling.catch(() => {});
    this.#started.push(compiling);
  }

  async #compile(launch: Launch, { id, isExperimental }: GpuKernel, onCompiled?: () => void): Promise<void> {
    const { device } = this;
    try {
      this.#compiled.set(launch, await device.guard(() => device.compile(launch.program).finally(onCompiled)));
    } catch (error) {
      const isRefused = isFault(error, "validation") || isFault(error, "internal");
      throw isExperimental && isRefused ? new Uncompiled(id, error as GpuError) : error;
    }
  }

  /** Waits for the host's work and every program, whichever fails: Dawn crashes if the process exits as it compiles. */
  async finish(work: Promise<void>): Promise<void> {
    await Promise.allSettled([work]);
    await Promise.allSettled(this.#started);
    await Promise.all([work, ...this.#started]);
  }

  of(launch: Launch): unknown {
    return this.#compiled.get(launch);
  }
}
