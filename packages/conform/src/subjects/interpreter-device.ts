import type { BufferRange, Call, Capabilities, Copy, ProgramDevice } from "@plumbline/executor/backends";
import type { interpret, Program } from "@plumbline/ir";
import { elementBytes } from "@plumbline/ir/internal";
import { Violation } from "./violation.js";

interface Bound {
  readonly program: Program;
  readonly ranges: readonly BufferRange<Uint8Array>[];
}

function bytesOf({ buffer, offset, bytes }: BufferRange<Uint8Array>): Uint8Array {
  return buffer.subarray(offset, offset + bytes);
}

/** Runs GPU kernels with no GPU. A race, an access out of bounds or a read of unwritten memory fails the step. */
export class InterpreterDevice implements ProgramDevice<Uint8Array, Program, Bound> {
  constructor(
    readonly capabilities: Capabilities,
    private readonly execute: typeof interpret,
  ) {}

  async guard<T>(work: () => T | Promise<T>): Promise<T> {
    return work();
  }

  allocate(bytes: number): Uint8Array {
    return new Uint8Array(bytes);
  }

  free(): void {}

  write(buffer: Uint8Array, offset: number, data: ArrayBufferView): void {
    buffer.set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength), offset);
  }

  copy(from: Uint8Array, to: Uint8Array): void {
    to.set(from);
  }

  async compile(program: Program): Promise<Program> {
    const shared = program.buffers.filter(({ access }) => access === "workgroup");
    const bytes = shared.reduce((sum, { element, length = 1 }) => sum + length * elementBytes(element), 0);
    if (bytes > this.capabilities.workgroupBytes) {
      throw new Violation(`${program.name} takes ${bytes} bytes of workgroup memory, which is over the limit.`);
    }
    return program;
  }

  bind(program: Program, ranges: readonly BufferRange<Uint8Array>[]): Bound {
    return { program, ranges };
  }

  async run(
    calls: readonly Call<Bound>[],
    reads: readonly BufferRange<Uint8Array>[],
    _mostAtOnce?: number,
    copy?: Copy<Uint8Array>,
  ): Promise<ArrayBuffer[]> {
    for (const call of calls) this.#dispatch(call);
    copy?.to.set(bytesOf(copy.from));
    return reads.map((range) => bytesOf(range).slice().buffer);
  }

  #dispatch({ bound: { program, ranges }, workgroups }: Call<Bound>): void {
    const subgroupSize = this.capabilities.matrix?.subgroupSize;
    // Invocations run in step here, which would hide a lost barrier between atomics.
    const options = { workgroups, subgroupSize, strictAtomics: true, maxSteps: Infinity };
    const { outputs, hazards } = this.execute(program, ranges.map(bytesOf), options);
    if (hazards.length > 0) throw new Violation(`${program.name}: ${hazards[0].message}`);
    const bindings = program.buffers.filter(({ access }) => access !== "workgroup");
    const written = ranges.filter((_, binding) => bindings[binding].access === "read_write");
    for (const [index, range] of written.entries()) bytesOf(range).set(outputs[index]);
  }

  dispose(): void {}
}
