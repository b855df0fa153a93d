import { GpuError, isFault } from "../base/errors.js";
import type { GpuContext } from "./context.js";
import { openScopes } from "./scopes.js";
import { Watchdog } from "./watchdog.js";

/** WebGPU's flag values, spelt out since Dawn does not define the globals. */
export const USAGE = {
  mapRead: 0x1,
  mapWrite: 0x2,
  copySource: 0x4,
  copyTarget: 0x8,
  uniform: 0x40,
  storage: 0x80,
} as const;
export const MAP_MODE_READ = 0x1;
export const MAP_MODE_WRITE = 0x2;

const IDLE_POLL_MS = 5000;
const IDLE_ANSWER_MS = 50;

/** Unlike `setTimeout`, this does not hold a Node process open. */
function backgroundDelay(ms: number): Promise<unknown> {
  return new Promise((resolve) => AbortSignal.timeout(ms).addEventListener("abort", resolve));
}

/** Whether the queue answers soon. The read-back is then cancelled, since in Dawn a pending one spins a core. */
async function isIdle(device: GPUDevice): Promise<boolean> {
  const buffer = device.createBuffer({ size: 4, usage: USAGE.mapRead | USAGE.copyTarget });
  device.queue.writeBuffer(buffer, 0, new Uint32Array(1));
  const answered = Promise.allSettled([buffer.mapAsync(MAP_MODE_READ)]).then(() => true);
  const idle = await Promise.race([answered, backgroundDelay(IDLE_ANSWER_MS).then(() => false)]);
  buffer.destroy();
  return idle;
}

/** One device, from its probe until it is lost, abandoned or destroyed. */
export class Device {
  #lost: string | undefined;
  #abandoned = false;
  #attempts: Promise<unknown> = Promise.resolve();

  constructor(readonly context: GpuContext) {
    context.device.lost.then(({ message, reason }) => {
      this.#lost = message || reason;
    });
  }

  get isLost(): boolean {
    return this.#lost !== undefined;
  }

  /** A clause that says why it takes no more work, if it does not. */
  get trouble(): string | undefined {
    if (this.#abandoned) return "the GPU device stopped answering";
    return this.isLost ? `the GPU device was lost (${this.#lost})` : undefined;
  }

  /** Resolves only if the device reported no error and still lives. Error scopes are the device's, so attempts queue. */
  attempt<T>(work: () => T | Promise<T>, watchdogMs: number): Promise<T> {
    const outcome = this.#attempts.then(async () => {
      this.#expectAlive();
      try {
        return await new Watchdog(watchdogMs).watch(this.#scoped(work));
      } catch (error) {
        if (isFault(error, "hang")) this.abandon();
        throw error;
      }
    });
    this.#attempts = outcome.catch(() => {});
    return outcome;
  }

  /** Destroying a device blocks until its kernel ends, so a hung one is destroyed only once it is idle. */
  abandon(): void {
    if (this.#abandoned) return;
    this.#abandoned = true;
    this.#destroyWhenIdle().catch(() => {});
  }

  destroy(): void {
    if (!this.#abandoned) this.context.device.destroy();
  }

  async #destroyWhenIdle(): Promise<void> {
    do await backgroundDelay(IDLE_POLL_MS);
    while (!this.isLost && !(await isIdle(this.context.device)));
    this.context.device.destroy();
  }

  #expectAlive(): void {
    if (this.trouble) throw new GpuError("lost", `No answer can be trusted: ${this.trouble}.`);
  }

  async #scoped<T>(work: () => T | Promise<T>): Promise<T> {
    const close = openScopes(this.context.device);
    const [result] = await Promise.allSettled([(async () => work())()]);
    const error = await close();
    this.#expectAlive();
    if (error) throw error;
    if (result.status === "rejected") throw result.reason;
    return result.value;
  }
}
