import { lending } from "#platform";
import { roundUp } from "../base/counting.js";
import { MAP_MODE_WRITE, USAGE } from "../webgpu/device.js";
import { type ProgramDevice, STAGED_BYTES, type Uploader } from "./device.js";
import { encodePass } from "./submitter.js";

/** Staging buffers that the device may have before the host waits for the oldest. */
const MOST_SENT = 3;

/** A staging buffer, and its mapped memory. */
interface Staging {
  readonly buffer: GPUBuffer;
  readonly memory: ArrayBuffer;
}

/** Writes that share a staging buffer. */
interface Batch extends Staging {
  readonly copies: [from: number, target: GPUBuffer, to: number, length: number][];
  used: number;
}

/** Uploads through a few staging buffers that take turns. `writeBuffer` maps new memory as it goes, at a fifth of the speed. */
export class StagingUploader implements Uploader<GPUBuffer, GPUComputePipeline> {
  readonly #buffers: GPUBuffer[] = [];
  /** Oldest first. Each resolves once the device has taken its contents and it is mapped again. */
  readonly #sent: Promise<Staging>[] = [];
  /** Where programs read what was staged, since a buffer that can be mapped cannot be bound. */
  #input: GPUBuffer | undefined;
  #batch: Batch | undefined;
  #turn: Promise<void> = Promise.resolve();

  constructor(
    private readonly device: GPUDevice,
    private readonly guard: ProgramDevice["guard"],
    private readonly stagingBytes = STAGED_BYTES,
  ) {}

  write(target: GPUBuffer, offset: number, data: Uint8Array): Promise<void> {
    this.#turn = this.#turn.then(async () => {
      for (let done = 0; done < data.length; ) {
        this.#batch ??= { ...(await this.#open()), copies: [], used: 0 };
        const batch = this.#batch;
        const length = Math.min(data.length - done, this.stagingBytes - batch.used);
        new Uint8Array(batch.memory).set(data.subarray(done, done + length), batch.used);
        batch.copies.push([batch.used, target, offset + done, length]);
        batch.used += length;
        done += length;
        if (batch.used === this.stagingBytes) this.#flush(batch);
      }
    });
    return this.#turn;
  }

  async run(
    pipeline: GPUComputePipeline,
    header: Uint8Array,
    read: (spare: ArrayBuffer) => Promise<Uint8Array>,
    target: GPUBuffer,
    workgroups: number,
  ): Promise<void> {
    const { device } = this;
    const { buffer, memory } = await this.#open();
    const data = await lending([device, buffer], () => read(memory));
    this.#send(buffer, (encoder) => {
      if (data.buffer !== memory || data.byteOffset > 0) new Uint8Array(memory).set(data);
      this.#input ??= this.#create(2 * this.stagingBytes, USAGE.storage | USAGE.copyTarget);
      device.queue.writeBuffer(this.#input, 0, header.buffer, header.byteOffset, header.length);
      encoder.copyBufferToBuffer(buffer, 0, this.#input, header.length, roundUp(data.length, 4));
      const entries = [this.#input, target].map((each, binding) => ({ binding, resource: { buffer: each } }));
      const group = device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
      encodePass(encoder.beginComputePass(), [{ bound: { pipeline, group }, workgroups: [workgroups, 1, 1] }]);
    });
  }

  async finish(): Promise<void> {
    await this.#turn;
    if (this.#batch) this.#flush(this.#batch);
    await Promise.all(this.#sent);
  }

  dispose(): void {
    for (const buffer of this.#buffers) buffer.destroy();
  }

  #create(size: number, usage: number, mappedAtCreation = false): GPUBuffer {
    const buffer = this.device.createBuffer({ size, usage, mappedAtCreation });
    this.#buffers.push(buffer);
    return buffer;
  }

  #open(): Promise<Staging> {
    if (this.#sent.length >= MOST_SENT) return this.#sent.shift() as Promise<Staging>;
    return this.guard(() => {
      const buffer = this.#create(this.stagingBytes, USAGE.mapWrite | USAGE.copySource, true);
      return { buffer, memory: buffer.getMappedRange() };
    });
  }

  #flush({ buffer, copies }: Batch): void {
    this.#batch = undefined;
    this.#send(buffer, (encoder) => {
      for (const copy of copies) encoder.copyBufferToBuffer(buffer, ...copy);
    });
  }

  /** The buffer is still mapped during `encode`. */
  #send(buffer: GPUBuffer, encode: (encoder: GPUCommandEncoder) => void): void {
    const taken = this.guard(async () => {
      const encoder = this.device.createCommandEncoder();
      encode(encoder);
      buffer.unmap();
      this.device.queue.submit([encoder.finish()]);
      await buffer.mapAsync(MAP_MODE_WRITE);
      return { buffer, memory: buffer.getMappedRange() };
    });
    // A failure is met when the buffer is next wanted, or by `finish`.
    taken.catch(() => {});
    this.#sent.push(taken);
  }
}
