import { MAP_MODE_WRITE, USAGE } from "../webgpu/device.js";
import type { ProgramDevice, Uploader } from "./device.js";

/** One is filled while the device takes the others. */
const STAGING_BUFFERS = 3;

/** A mapped staging buffer, and where each part of it is to go. */
interface Batch {
  readonly staging: GPUBuffer;
  readonly bytes: Uint8Array;
  readonly copies: {
    readonly from: number;
    readonly target: GPUBuffer;
    readonly to: number;
    readonly length: number;
  }[];
  used: number;
}

/** Uploads through a few staging buffers that take turns. `writeBuffer` maps new memory as it goes, at a fifth of the speed. */
export class StagingUploader implements Uploader<GPUBuffer> {
  readonly #buffers: GPUBuffer[] = [];
  /** Oldest first. Each resolves once the device has taken its contents and it is mapped again. */
  readonly #sent: Promise<GPUBuffer>[] = [];
  #batch: Batch | undefined;
  #turn: Promise<void> = Promise.resolve();

  constructor(
    private readonly device: GPUDevice,
    private readonly guard: ProgramDevice["guard"],
    private readonly stagingBytes = 16 * 2 ** 20,
  ) {}

  write(target: GPUBuffer, offset: number, data: Uint8Array): Promise<void> {
    this.#turn = this.#turn.then(async () => {
      for (let done = 0; done < data.length; ) {
        this.#batch ??= await this.#open();
        const batch = this.#batch;
        const length = Math.min(data.length - done, this.stagingBytes - batch.used);
        batch.bytes.set(data.subarray(done, done + length), batch.used);
        batch.copies.push({ from: batch.used, target, to: offset + done, length });
        batch.used += length;
        done += length;
        if (batch.used === this.stagingBytes) this.#send(batch);
      }
    });
    return this.#turn;
  }

  async finish(): Promise<void> {
    await this.#turn;
    if (this.#batch) this.#send(this.#batch);
    await Promise.all(this.#sent);
  }

  dispose(): void {
    for (const buffer of this.#buffers) buffer.destroy();
  }

  #create(): GPUBuffer {
    const usage = USAGE.mapWrite | USAGE.copySource;
    const buffer = this.device.createBuffer({ size: this.stagingBytes, usage, mappedAtCreation: true });
    this.#buffers.push(buffer);
    return buffer;
  }

  async #open(): Promise<Batch> {
    const reused = this.#buffers.length < STAGING_BUFFERS ? undefined : await this.#sent.shift();
    return this.guard(() => {
      const staging = reused ?? this.#create();
      return { staging, bytes: new Uint8Array(staging.getMappedRange()), copies: [], used: 0 };
    });
  }

  #send({ staging, copies }: Batch): void {
    this.#batch = undefined;
    const taken = this.guard(async () => {
      staging.unmap();
      const encoder = this.device.createCommandEncoder();
      for (const { from, target, to, length } of copies) encoder.copyBufferToBuffer(staging, from, target, to, length);
      this.device.queue.submit([encoder.finish()]);
      await staging.mapAsync(MAP_MODE_WRITE);
      return staging;
    });
    // A failure is met when the buffer is next wanted, or by `finish`.
    taken.catch(() => {});
    this.#sent.push(taken);
  }
}
