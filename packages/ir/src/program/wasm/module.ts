import { unsignedLeb, VALUE_TYPES } from "./instructions.js";

/** What WebAssembly has no instruction for. The host computes these as the interpreter does. */
export const HOST_FUNCTIONS = {
  exp: (x: number): number => Math.exp(x),
  exp2: (x: number): number => 2 ** x,
  log: (x: number): number => Math.log(x),
  log2: (x: number): number => Math.log2(x),
  tanh: (x: number): number => Math.tanh(x),
  mod: (x: number, y: number): number => x % y,
} as const;
export type HostFunction = keyof typeof HOST_FUNCTIONS;

export function hostIndex(name: HostFunction): number {
  return Object.keys(HOST_FUNCTIONS).indexOf(name);
}

const PREAMBLE = [0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0];
const SECTIONS = { types: 1, imports: 2, functions: 3, exports: 7, code: 10 };
const KINDS = { function: 0, memory: 2 };
const FUNCTION_TYPE = 0x60;
const MAX_PAGES = 65_536;

function sized(bytes: readonly number[]): number[] {
  return unsignedLeb(bytes.length).concat(bytes);
}

function list(items: readonly (readonly number[])[]): number[] {
  return unsignedLeb(items.length).concat(items.flat());
}

function name(text: string): number[] {
  return sized([...new TextEncoder().encode(text)]);
}

function signature(parameter: number, count: number, results: number[]): number[] {
  return [FUNCTION_TYPE, ...sized(new Array(count).fill(parameter)), ...sized(results)];
}

export interface WasmFunction {
  /** How many i32 it takes. It returns nothing. */
  readonly parameters: number;
  readonly locals: readonly (keyof typeof VALUE_TYPES)[];
  readonly code: readonly number[];
}

/** A module that imports `host.memory` and the host's functions, and exports the function as `run`. */
export function encodeModule({ parameters, locals, code }: WasmFunction, shared: boolean): Uint8Array<ArrayBuffer> {
  const { i32, f32 } = VALUE_TYPES;
  // A host function's type is at the index of its number of operands.
  const types = [signature(i32, parameters, []), signature(f32, 1, [f32]), signature(f32, 2, [f32])];
  const functions = Object.entries(HOST_FUNCTIONS).map(([key, fn]) => [...name(key), KINDS.function, fn.length]);
  const limits = shared ? [3, 0, ...unsignedLeb(MAX_PAGES)] : [0, 0];
  const imports = [...functions, [...name("memory"), KINDS.memory, ...limits]];
  const contents = {
    types,
    imports: imports.map((entry) => [...name("host"), ...entry]),
    functions: [[0]],
    exports: [[...name("run"), KINDS.function, functions.length]],
    code: [sized(list(locals.map((type) => [1, VALUE_TYPES[type]])).concat(code))],
  };
  const sections = Object.entries(SECTIONS).map(([key, id]) =>
    [id].concat(sized(list(contents[key as keyof typeof SECTIONS]))),
  );
  return Uint8Array.from(PREAMBLE.concat(...sections));
}
