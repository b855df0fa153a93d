import { roundUp } from "../base/counting.js";
import { MAP_MODE_WRITE, USAGE } from "../webgpu/device.js";
import type { ProgramDevice, Uploader } from "./device.js";

/** One is filled while the device takes the others. */
const STAGING_BUFFERS = 3;
/** Of a binding's start, on any device. */
const ALIGNMENT = 256;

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
  readonly runs: {
    readonly from: number;
    readonly length: number;
    readonly pipeline: GPUComputePipeline;
    readonly target: GPUBuffer;
    readonly workgroups: number;
  }[];
  used: number;
}

/** Uploads through a few staging buffers that take turns. `writeBuffer` maps new memory as it goes, at a fifth of the speed. */
export class StagingUploader implements Uploader<GPUBuffer, GPUComputePipeline> {
  readonly #buffers: GPUBuffer[] = [];
  /** Oldest first. Each resolves once the device has taken its contents and it is mapped again. */
  readonly #sent: Promise<GPUBuffer>[] = [];
  /** Where programs read what was staged, since a buffer that can be mapped cannot be bound. */
  #input: GPUBuffer | undefined;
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

  run(
    pipeline: GPUComputePipeline,
    pieces: readonly Uint8Array[],
    target: GPUBuffer,
    workgroups: number,
  ): Promise<void> {
    const length = roundUp(
      pieces.reduce((sum, piece) => sum + piece.length, 0),
      4,
    );
    this.#turn = this.#turn.then(async () => {
      if (this.#batch && roundUp(this.#batch.used, ALIGNMENT) + length >= this.stagingBytes) this.#send(this.#batch);
      this.#batch ??= await this.#open();
      const batch = this.#batch;
      const from = roundUp(batch.used, ALIGNMENT);
      let at = from;
      for (const piece of pieces) {
        batch.bytes.set(piece, at);
        at += piece.length;
      }
      batch.runs.push({ from, length, pipeline, target, workgroups });
      batch.used = from + length;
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
    this.#input?.destroy();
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
      return { staging, bytes: new Uint8Array(staging.getMappedRange()), copies: [], runs: [], used: 0 };
    });
  }

  #encodeRuns(encoder: GPUCommandEncoder, { staging, runs, used }: Batch): void {
    this.#input ??= this.device.createBuffer({ size: this.stagingBytes, usage: USAGE.storage | USAGE.copyTarget });
    encoder.copyBufferToBuffer(staging, 0, this.#input, 0, used);
    const pass = encoder.beginComputePass();
    for (const { from, length, pipeline, target, workgroups } of runs) {
      const resources = [{ buffer: this.#input, offset: from, size: length }, { buffer: target }];
      const entries = resources.map((resource, binding) => ({ binding, resource }));
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, this.device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
      pass.dispatchWorkgroups(workgroups);
    }
    pass.end();
  }

  #send(batch: Batch): void {
    const { staging, copies, runs } = batch;
    this.#batch = undefined;
    const taken = this.guard(async () => {
      staging.unmap();
      const encoder = this.device.createCommandEncoder();
      for (const { from, target, to, length } of copies) encoder.copyBufferToBuffer(staging, from, target, to, length);
      if (runs.length > 0) this.#encodeRuns(encoder, batch);
      this.device.queue.submit([encoder.finish()]);
      await staging.mapAsync(MAP_MODE_WRITE);
      return staging;
    });
    // A failure is met when the buffer is next wanted, or by `finish`.
    taken.catch(() => {});
    this.#sent.push(taken);
  }
}
