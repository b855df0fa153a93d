import { type Program, printWgsl } from "@plumbline/ir";
import { awaitReadback, compilerFor } from "#platform";
import { GpuError } from "../base/errors.js";
import { type GpuContext, isSoftware } from "../webgpu/context.js";
import { MAP_MODE_READ, USAGE } from "../webgpu/device.js";
import { openScopes } from "../webgpu/scopes.js";
import type { BufferRange, Call, Capabilities, Copy, MatrixConfig, ProgramDevice, Uploader } from "./device.js";
import { type Bound, encodePass, Submitter } from "./submitter.js";
import { timePasses } from "./timing.js";
import { StagingUploader } from "./uploader.js";

interface OfferedMatrices {
  readonly componentType: string;
  readonly resultComponentType: string;
  readonly M: number;
  readonly N: number;
  readonly K: number;
}

function offeredMatrices({ adapter, device }: GpuContext): OfferedMatrices[] {
  const needed = ["shader-f16", "subgroups", "chromium-experimental-subgroup-matrix"];
  if (!needed.every((feature) => device.features.has(feature))) return [];
  const info: GPUAdapterInfo & { subgroupMatrixConfigs?: Iterable<OfferedMatrices> } = adapter.info;
  return [...(info.subgroupMatrixConfigs ?? [])];
}

/** f16 operands if they can have f32 sums, and else f32 ones, as on Apple's GPUs. Sums in f16 would lose too much. */
export function matrixConfigOf(context: GpuContext): MatrixConfig | undefined {
  const usable = offeredMatrices(context).filter(
    ({ resultComponentType, M, N, K }) =>
      resultComponentType === "f32" && [M, N, K].every((size) => size === 8 || size === 16),
  );
  for (const component of ["f16", "f32"] as const) {
    const own = usable.filter(({ componentType }) => componentType === component);
    const [largest] = own.sort((a, b) => b.M * b.N * b.K - a.M * a.N * a.K);
    if (largest) return { component, rows: largest.M, columns: largest.N, depth: largest.K };
  }
  return undefined;
}

function matrixSupport(context: GpuContext): Capabilities["matrix"] {
  const { info } = context.adapter;
  const square = offeredMatrices(context).find(
    ({ componentType, resultComponentType, M, N, K }) =>
      componentType === "f16" && resultComponentType === "f32" && M === N && N === K && M <= 16,
  );
  // The kernel deals out its tile by subgroup, so it must know how many there are.
  const subgroupSize = info?.subgroupMaxSize;
  return square && subgroupSize && subgroupSize === info.subgroupMinSize ? { side: square.M, subgroupSize } : undefined;
}

const printed = new WeakMap<Program, string>();

/** Printed once, for the compiler and for the key of the check's verdict. */
export function wgslOf(program: Program): string {
  const code = printed.get(program) ?? printWgsl(program);
  printed.set(program, code);
  return code;
}

export function capabilitiesOf(context: GpuContext): Capabilities {
  const { maxBufferSize, maxStorageBufferBindingSize, maxComputeWorkgroupStorageSize } = context.device.limits;
  const { maxComputeInvocationsPerWorkgroup, maxComputeWorkgroupSizeX } = context.device.limits;
  return {
    bindingBytes: Math.min(maxBufferSize, maxStorageBufferBindingSize),
    workgroupBytes: maxComputeWorkgroupStorageSize,
    workgroupThreads: Math.min(maxComputeInvocationsPerWorkgroup, maxComputeWorkgroupSizeX),
    compact: isSoftware(context.adapter),
    // Conformance's `linear.faint` tests this. On an H200 the guard costs the matmuls 3% to 7%.
    keepsF16Subnormals: context.adapter.info?.vendor === "nvidia",
    matrix: matrixSupport(context),
    // A software adapter's matrices are only loops.
    matrixConfig: isSoftware(context.adapter) ? undefined : matrixConfigOf(context),
  };
}

interface Readback {
  readonly buffer: GPUBuffer;
  readonly bytes: number;
  /** Where the buffer goes afterwards. */
  readonly idle: GPUBuffer[];
}

export class WebGpuDevice implements ProgramDevice<GPUBuffer, GPUComputePipeline, Bound> {
  readonly capabilities: Capabilities;
  readonly #device: GPUDevice;
  readonly #compile: ReturnType<typeof compilerFor>;
  /** By their WGSL, which like kernels of different stages may share. */
  readonly #pipelines = new Map<string, Promise<GPUComputePipeline>>();
  readonly #submitter: Submitter;
  readonly #buffers = new Set<GPUBuffer>();
  /** By size, which Dawn is slow to tell. */
  readonly #idleReadbacks = new Map<number, GPUBuffer[]>();
  #uploader: Uploader<GPUBuffer, GPUComputePipeline> | undefined;
  #lost: string | undefined;
  /** Read-backs under way. With none, the device is idle. */
  #reading = 0;

  constructor(context: GpuContext) {
    this.capabilities = capabilitiesOf(context);
    this.#device = context.device;
    this.#compile = compilerFor(context, (work) => this.guard(work));
    this.#submitter = new Submitter(context.device);
    context.device.lost.then(({ message, reason }) => {
      this.#lost = message || reason;
    });
  }

  async guard<T>(work: () => T | Promise<T>): Promise<T> {
    // Closed before anything is awaited, so that steps in flight never hold each other's scopes.
    const close = openScopes(this.#device);
    const outcome = Promise.allSettled([(async () => work())()]);
    const error = await close();
    const [result] = await outcome;
    if (this.#lost !== undefined) throw new GpuError("lost", `The GPU device was lost: ${this.#lost}`);
    if (error) throw error;
    if (result.status === "fulfilled") return result.value;
    const cause: unknown = result.reason;
    if (cause instanceof GpuError) throw cause;
    const aborted = cause instanceof Error && cause.name === "AbortError";
    throw new GpuError(aborted ? "lost" : "internal", `A GPU call failed: ${cause}`, { cause });
  }

  #create(bytes: number, usage: number): GPUBuffer {
    const buffer = this.#device.createBuffer({ size: bytes, usage });
    this.#buffers.add(buffer);
    return buffer;
  }

  allocate(bytes: number, also?: "uniform"): GPUBuffer {
    return this.#create(bytes, USAGE.storage | USAGE.copySource | USAGE.copyTarget | (also ? USAGE[also] : 0));
  }

  free(buffer: GPUBuffer): void {
    this.#buffers.delete(buffer);
    buffer.destroy();
  }

  write(buffer: GPUBuffer, offset: number, data: Uint8Array | Uint32Array | Float32Array): void {
    this.#device.queue.writeBuffer(buffer, offset, data.buffer, data.byteOffset, data.byteLength);
  }

  uploader(): Uploader<GPUBuffer, GPUComputePipeline> {
    this.#uploader = new StagingUploader(this.#device, (work) => this.guard(work));
    return this.#uploader;
  }

  copy(from: GPUBuffer, to: GPUBuffer): void {
    const encoder = this.#device.createCommandEncoder();
    encoder.copyBufferToBuffer(from, 0, to, 0, from.size);
    this.#device.queue.submit([encoder.finish()]);
  }

  compile(program: Program): Promise<GPUComputePipeline> {
    const code = wgslOf(program);
    const pipeline = this.#pipelines.get(code) ?? this.#compile({ label: program.name, code });
    this.#pipelines.set(code, pipeline);
    return pipeline;
  }

  bind(pipeline: GPUComputePipeline, ranges: readonly BufferRange<GPUBuffer>[]): Bound {
    const entries = ranges.map(({ buffer, offset, bytes }, binding) => ({
      binding,
      resource: { buffer, offset, size: bytes },
    }));
    return { pipeline, group: this.#device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }) };
  }

  /** Sizes are powers of two, so that a few buffers serve every step. */
  #readback(bytes: number): Readback {
    const size = 2 ** Math.ceil(Math.log2(Math.max(bytes, 256)));
    const idle = this.#idleReadbacks.get(size) ?? [];
    this.#idleReadbacks.set(size, idle);
    return { bytes, idle, buffer: idle.pop() ?? this.#create(size, USAGE.mapRead | USAGE.copyTarget) };
  }

  run(
    calls: readonly Call<Bound>[],
    reads: readonly BufferRange<GPUBuffer>[],
    mostAtOnce = Number.POSITIVE_INFINITY,
    copy?: Copy<GPUBuffer>,
  ): Promise<ArrayBuffer[]> {
    const readbacks = reads.map(({ bytes }) => this.#readback(bytes));
    this.#submitter.submit(calls, mostAtOnce, this.#reading, (encoder) => {
      if (copy) encoder.copyBufferToBuffer(copy.from.buffer, copy.from.offset, copy.to, 0, copy.from.bytes);
      for (const [index, { buffer, offset, bytes }] of reads.entries()) {
        encoder.copyBufferToBuffer(buffer, offset, readbacks[index].buffer, 0, bytes);
      }
    });
    return Promise.all(readbacks.map((readback) => this.#take(readback)));
  }

  time(batches: readonly (readonly Call<Bound>[])[]): Promise<number[]> {
    const passes = batches.map((calls) => (pass: GPUComputePassEncoder) => encodePass(pass, calls));
    return timePasses(
      this.#device,
      passes,
      async (buffer) => (await this.run([], [{ buffer, offset: 0, bytes: buffer.size }]))[0],
    );
  }

  async #take({ buffer, bytes, idle }: Readback): Promise<ArrayBuffer> {
    this.#reading++;
    try {
      await awaitReadback(buffer.mapAsync(MAP_MODE_READ, 0, bytes));
    } finally {
      this.#reading--;
    }
    const copy = buffer.getMappedRange(0, bytes).slice(0);
    buffer.unmap();
    idle.push(buffer);
    return copy;
  }

  dispose(): void {
    // Destroying a buffer also cancels its pending map, which would spin a core on a hung device.
    for (const buffer of this.#buffers) this.free(buffer);
    this.#uploader?.dispose();
  }
}
