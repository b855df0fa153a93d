import type { Program } from "@plumbline/ir";

export type Grid = readonly [x: number, y: number, z: number];

/** Subgroup matrices with f32 sums: one of `rows` × `depth` times one of `depth` × `columns`. Each size is 8 or 16. */
export interface MatrixConfig {
  readonly component: "f16" | "f32";
  readonly rows: number;
  readonly columns: number;
  readonly depth: number;
}

/** What decides which kernels a device gets, and their shapes. */
export interface Capabilities {
  readonly bindingBytes: number;
  readonly workgroupBytes: number;
  /** The most invocations in a workgroup; 256 if absent. */
  readonly workgroupThreads?: number;
  /**
   * Asks for short programs: small tiles, and loops left rolled. A software adapter compiles each load for each lane,
   * which on lavapipe took 10 ms a load and a minute for one unrolled kernel.
   */
  readonly compact?: boolean;
  /** It is known never to flush subnormal f16 values to zero, so scales need no guard against that. */
  readonly keepsF16Subnormals?: boolean;
  /** The side of its f16 subgroup matrices with f32 results, and the subgroup size that they run at. */
  readonly matrix?: { readonly side: number; readonly subgroupSize: number };
  /** Matrices for a kernel that works at any subgroup size. It serves where `matrix` does not. */
  readonly matrixConfig?: MatrixConfig;
}

/** WebGPU's default limits and no optional feature: what every device has. */
export const PORTABLE: Capabilities = { bindingBytes: 128 * 2 ** 20, workgroupBytes: 16_384 };

export interface BufferRange<Buffer> {
  readonly buffer: Buffer;
  readonly offset: number;
  readonly bytes: number;
}

/** Of a range to the start of a buffer. */
export interface Copy<Buffer> {
  readonly from: BufferRange<Buffer>;
  readonly to: Buffer;
}

export interface Call<Bound> {
  readonly bound: Bound;
  readonly workgroups: Grid;
}

/** Large enough that the fixed cost of a read and of a submission counts for little. */
export const STAGED_BYTES = 8 * 2 ** 20;

/** A long run of large writes, which waits for the device so that the host holds only a few. */
export interface Uploader<Buffer, Compiled = unknown> {
  /** Resolves once `data` may be changed. */
  write(buffer: Buffer, offset: number, data: Uint8Array): Promise<void>;
  /**
   * Runs a program on `header` followed by what `read` gives, and on `target`. Bytes that are read into `spare`, which
   * has `STAGED_BYTES`, need no copy on the host.
   */
  run(
    program: Compiled,
    header: Uint8Array,
    read: (spare: ArrayBuffer) => Promise<Uint8Array>,
    target: Buffer,
    workgroups: number,
  ): Promise<void>;
  /** Resolves once the device has it all. */
  finish(): Promise<void>;
  dispose(): void;
}

/** Something that runs `Program`s in order: WebGPU, or the interpreter when kernels are examined without a GPU. */
export interface ProgramDevice<Buffer = unknown, Compiled = unknown, Bound = unknown> {
  readonly capabilities: Capabilities;
  /** Runs `work`, and rejects with a `GpuError` if a call that it makes before its first `await` fails. */
  guard<T>(work: () => T | Promise<T>): Promise<T>;
  /** For storage, and if asked also for use as a uniform buffer. */
  allocate(bytes: number, also?: "uniform"): Buffer;
  free(buffer: Buffer): void;
  write(buffer: Buffer, offset: number, data: Uint8Array | Uint32Array | Float32Array): void;
  uploader?(): Uploader<Buffer, Compiled>;
  /** Copies all of `from` to the start of `to`. */
  copy(from: Buffer, to: Buffer): void;
  compile(program: Program): Promise<Compiled>;
  bind(compiled: Compiled, ranges: readonly BufferRange<Buffer>[]): Bound;
  /** Runs the calls, at most `mostAtOnce` in a submission, and then reads each range back and makes the copy. */
  run(
    calls: readonly Call<Bound>[],
    reads: readonly BufferRange<Buffer>[],
    mostAtOnce?: number,
    copy?: Copy<Buffer>,
  ): Promise<ArrayBuffer[]>;
  /** Runs the batches in order, and gives the milliseconds that each took. */
  time?(batches: readonly (readonly Call<Bound>[])[]): Promise<number[]>;
  /** Frees every buffer, and rejects the work under way without waiting for it. */
  dispose(): void;
}
