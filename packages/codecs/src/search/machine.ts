import type { BlockDescription } from "../blocks/description.js";
import { aimsOf, type Settings } from "./settings.js";

type Region =
  | "VALUES"
  | "WEIGHTS"
  | "AIMS"
  | "NEAREST_LEVELS"
  | "NEAREST_CODES"
  | "CODES"
  | "LOW_PLANE"
  | "HIGH_PLANE"
  | "SCALES"
  | "OFFSETS"
  | "SUPER_SCALES"
  | "SUPER_OFFSETS";

interface Exports extends Record<Region | "CAPACITY" | keyof Settings, WebAssembly.Global> {
  readonly memory: WebAssembly.Memory;
}

/** A module that holds the search in `assembly/search`, and typed views of its buffers. */
export class Machine<Own = unknown> {
  readonly wasm: Exports & Own;
  readonly capacity: number;
  #table?: readonly number[];

  constructor(bytes: Uint8Array<ArrayBuffer>) {
    this.wasm = new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports as unknown as Exports & Own;
    this.capacity = this.wasm.CAPACITY.value;
  }

  floats(region: Region, length: number): Float32Array {
    return new Float32Array(this.wasm.memory.buffer, this.wasm[region].value, length);
  }

  words(region: Region, length: number): Uint32Array {
    return new Uint32Array(this.wasm.memory.buffer, this.wasm[region].value, length);
  }

  configure(description: BlockDescription, settings: Settings): void {
    const { codes } = description.layout;
    const aims = aimsOf(description, settings);
    for (const [name, value] of Object.entries(settings)) this.wasm[name as keyof Settings].value = Number(value);
    this.floats("AIMS", aims.length).set(aims);
    if (codes.kind === "table" && codes.table !== this.#table) this.#loadTable(codes.table);
  }

  /** Levels are integers, so the nearest one changes only at a multiple of a half. */
  #loadTable(table: readonly number[]): void {
    const levels = this.floats("NEAREST_LEVELS", 512);
    const codes = this.words("NEAREST_CODES", 512);
    for (let cell = 0; cell < 512; cell++) {
      const centre = (cell - 256) / 2 + 0.25;
      const distances = table.map((level) => Math.abs(level - centre));
      codes[cell] = distances.indexOf(Math.min(...distances));
      levels[cell] = table[codes[cell]];
    }
    this.#table = table;
  }
}
