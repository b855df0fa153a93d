import type { BufferRange, Call, Capabilities, ProgramDevice } from "@plumbline/executor/backends";
import type { Program } from "@plumbline/ir";
import { Violation } from "./violation.js";

/** A NaN both as an f32 and as two f16 values, so that a kernel which uses one spoils its result. */
const GUARD_WORD = 0x7fd57fd5;

interface Compiled {
  readonly program: Program;
  readonly inner: unknown;
}

/**
 * Wraps a device so that activations, scratch memory and caches start as guard words, where WebGPU would give zeros.
 * A buffer that a step reads back is filled afresh, and must still hold guard words around the values.
 */
export class GuardedDevice implements ProgramDevice<unknown, Compiled> {
  readonly #sizes = new Map<unknown, number>();
  readonly #guarded = new Set<unknown>();

  constructor(
    private readonly inner: ProgramDevice,
    readonly capabilities: Capabilities,
  ) {}

  async guard<T>(work: () => T | Promise<T>): Promise<T> {
    // The inner device would take a violation for a failure of its own.
    try {
      return await this.inner.guard(work);
    } catch (error) {
      throw error instanceof Error && error.cause instanceof Violation ? error.cause : error;
    }
  }

  allocate(bytes: number, also?: "uniform"): unknown {
    const buffer = this.inner.allocate(bytes, also);
    this.#sizes.set(buffer, bytes);
    return buffer;
  }

  free(buffer: unknown): void {
    this.#sizes.delete(buffer);
    this.#guarded.delete(buffer);
    this.inner.free(buffer);
  }

  write(buffer: unknown, offset: number, data: Uint8Array | Uint32Array | Float32Array): void {
    this.inner.write(buffer, offset, data);
  }

  copy(from: unknown, to: unknown): void {
    this.#fill(to);
    this.inner.copy(from, to);
  }

  async compile(program: Program): Promise<Compiled> {
    return { program, inner: await this.inner.compile(program) };
  }

  bind({ program, inner }: Compiled, ranges: readonly BufferRange<unknown>[]): unknown {
    const bindings = program.buffers.filter(({ access }) => access !== "workgroup");
    for (const [index, { access, element }] of bindings.entries()) {
      const { buffer } = ranges[index];
      // Atomics are flags and counters, which rightly count on starting at zero.
      if (access === "read_write" && !element.startsWith("atomic") && !this.#guarded.has(buffer)) this.#fill(buffer);
    }
    return this.inner.bind(inner, ranges);
  }

  async run(calls: readonly Call<unknown>[], reads: readonly BufferRange<unknown>[]): Promise<ArrayBuffer[]> {
    const buffers = [...new Set(reads.map(({ buffer }) => buffer))];
    const watched = buffers.filter((buffer) => this.#guarded.has(buffer));
    for (const buffer of watched) this.#fill(buffer);
    const wholes = buffers.map((buffer) => ({ buffer, offset: 0, bytes: this.#sizes.get(buffer) as number }));
    const contents = await this.inner.run(calls, wholes);
    const contentOf = (buffer: unknown): ArrayBuffer => contents[buffers.indexOf(buffer)];
    const values = reads.map(({ buffer, offset, bytes }) => contentOf(buffer).slice(offset, offset + bytes));

    for (const { buffer, offset, bytes } of reads)
      new Uint32Array(contentOf(buffer), offset, bytes / 4).fill(GUARD_WORD);
    for (const buffer of watched) {
      const spoilt = new Uint32Array(contentOf(buffer)).findIndex((word) => word !== GUARD_WORD);
      if (spoilt >= 0) throw new Violation(`A kernel wrote outside its output, to word ${spoilt} of the buffer.`);
    }
    return values;
  }

  #fill(buffer: unknown): void {
    this.#guarded.add(buffer);
    this.inner.write(buffer, 0, new Uint32Array((this.#sizes.get(buffer) as number) / 4).fill(GUARD_WORD));
  }

  dispose(): void {
    this.inner.dispose();
  }
}
