import type { ComputeBackend } from "@plumbline/codecs";
import type { Crew, Task } from "@plumbline/codecs/internal/feedback";
import type { Encoders } from "./encoders.js";

/** Gives the codecs' error feedback the GPU, the encoding threads, and memory that those share. */
export class SharedCrew implements Crew {
  /** Reused, since shared memory is freed only once every thread that has seen it collects its garbage. */
  readonly #buffers: SharedArrayBuffer[] = [];
  #taken = 0;

  constructor(
    readonly backend: ComputeBackend,
    private readonly encoders: Encoders,
  ) {}

  get threads(): number {
    return this.encoders.limit;
  }

  floats(length: number): Float32Array {
    const index = this.#taken++;
    const size = this.#buffers[index]?.byteLength ?? 0;
    if (size >= 4 * length && size > 0) return new Float32Array(this.#buffers[index], 0, length).fill(0);
    // Pages that are never touched cost nothing, and the room saves growing by small steps.
    this.#buffers[index] = new SharedArrayBuffer(4 * Math.ceil(1.5 * length));
    return new Float32Array(this.#buffers[index], 0, length);
  }

  /** Takes back all that `floats` has given. */
  release(): void {
    this.#taken = 0;
  }

  perform(task: Task): Promise<void> {
    return this.encoders.perform(task);
  }
}
