import type { Program, Triple } from "../program.js";
import { elementBytes } from "../types.js";
import { Body } from "./body.js";
import { Buffer, ZERO_BYTES } from "./buffer.js";
import { placementOf } from "./ids.js";
import { at, CONTROL, I32, i32 } from "./instructions.js";
import { Arithmetic, type Lanes } from "./lanes.js";
import { encodeModule, HOST_FUNCTIONS } from "./module.js";
import { StatementWriter } from "./statements.js";
import { cooperates } from "./survey.js";

/** A compiled program. It can be sent to another thread. */
export interface WasmProgram {
  readonly module: WebAssembly.Module;
  /** How much memory of its own each thread needs. */
  readonly scratchBytes: number;
  /** How many workgroups, neighbours along x, make one task. */
  readonly abreast: number;
}

/** The lowest address that a caller may use. */
export const WASM_BASE: number = ZERO_BYTES;

/** Narrow workgroups that share nothing run side by side, so that they fill the four lanes. */
function abreastOf({ workgroupSize: [width], buffers, body }: Program): number {
  if (buffers.some(({ access }) => access === "workgroup") || body.some(cooperates)) return 1;
  return [1, 2, 4].find((count) => (count * width) % 4 === 0) as number;
}

/** Compiles a valid program that has no subgroup matrices, for memory that threads share or not. */
export async function compileWasm(program: Program, sharedMemory: boolean): Promise<WasmProgram> {
  const abreast = abreastOf(program);
  const body = new Body(program.workgroupSize.reduce((product, size) => product * size, abreast));
  const inScratch = (bytes: number) => body.common(body.scratch, i32(body.reserve(bytes)), I32.add);
  let words = 0;
  const nextOfTable = () => body.common(body.table, I32.load, at(4 * words++));

  const workgroupCount = program.workgroups.map((): Lanes => ({ type: "u32", shared: nextOfTable() }));
  const discard = inScratch(ZERO_BYTES);
  const buffers = program.buffers.map(({ name, element, access, length }): [string, Buffer] => {
    if (access !== "workgroup") {
      const [address, bound] = [nextOfTable(), nextOfTable()];
      return [name, new Buffer(body, element, { address, length: length ? i32(length) : bound, discard })];
    }
    const bytes = (length as number) * elementBytes(element);
    const address = inScratch(bytes);
    body.atStart(address, i32(0), i32(bytes), CONTROL.fill);
    return [name, new Buffer(body, element, { address, length: i32(length as number), discard })];
  });

  const math = new Arithmetic(body);
  const placement = placementOf(math, program.workgroupSize, abreast, workgroupCount);
  new StatementWriter(math, placement, new Map(buffers)).block(program.body);
  const written = body.finish();
  const module = await WebAssembly.compile(encodeModule(written, sharedMemory));
  return { module, scratchBytes: written.scratchBytes, abreast };
}

/** The words that tell a program of its dispatch. `bound` has each buffer that is not workgroup memory. */
export function dispatchTable(workgroups: Triple, bound: readonly { address: number; elements: number }[]): number[] {
  return [...workgroups, ...bound.flatMap(({ address, elements }) => [address, elements])];
}

/** Runs the task at (x, y, z), given the addresses of the dispatch's table and of this thread's scratch memory. */
export type WasmTask = (table: number, scratch: number, x: number, y: number, z: number) => void;

export async function instantiateWasm({ module }: WasmProgram, memory: WebAssembly.Memory): Promise<WasmTask> {
  const { exports } = await WebAssembly.instantiate(module, { host: { ...HOST_FUNCTIONS, memory } });
  return exports.run as WasmTask;
}
