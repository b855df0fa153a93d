// The WebAssembly instructions that programs compile to, as their bytes.

export function unsignedLeb(value: number): number[] {
  return value < 0x80 ? [value] : [0x80 | (value & 0x7f), ...unsignedLeb(value >>> 7)];
}

function signedLeb(value: number): number[] {
  return -0x40 <= value && value < 0x40 ? [value & 0x7f] : [0x80 | (value & 0x7f), ...signedLeb(value >> 7)];
}

function prefixed<Name extends string>(prefix: number, opcodes: Record<Name, number>): Record<Name, number[]> {
  const entries = Object.entries<number>(opcodes).map(([name, opcode]) => [name, [prefix, ...unsignedLeb(opcode)]]);
  return Object.fromEntries(entries);
}

export const VALUE_TYPES = { i32: 0x7f, f32: 0x7d, v128: 0x7b } as const;
const NO_RESULT = 0x40;

export const CONTROL = {
  block: [0x02, NO_RESULT],
  loop: [0x03, NO_RESULT],
  if: [0x04, NO_RESULT],
  else: 0x05,
  end: 0x0b,
  br: 0x0c,
  brIf: 0x0d,
  call: 0x10,
  /** Takes the value for true, the value for false, and the condition. */
  select: 0x1b,
  get: 0x20,
  set: 0x21,
  fill: [0xfc, 0x0b, 0],
} as const;

// biome-ignore format: a table
export const I32 = {
  load: 0x28, store: 0x36,
  eqz: 0x45, eq: 0x46, ne: 0x47, ltS: 0x48, ltU: 0x49, gtS: 0x4a, gtU: 0x4b, leS: 0x4c, leU: 0x4d, geS: 0x4e, geU: 0x4f,
  clz: 0x67, popcnt: 0x69, add: 0x6a, sub: 0x6b, mul: 0x6c, divS: 0x6d, divU: 0x6e, remS: 0x6f, remU: 0x70,
  and: 0x71, or: 0x72, xor: 0x73, shl: 0x74, shrS: 0x75, shrU: 0x76,
} as const;

// biome-ignore format: a table
export const V128 = prefixed(0xfd, {
  load: 0x00, load32Splat: 0x09, store: 0x0b, shuffle: 0x0d,
  not: 0x4d, and: 0x4e, andNot: 0x4f, or: 0x50, xor: 0x51, bitselect: 0x52, anyTrue: 0x53,
  load16Lane: 0x55, load32Lane: 0x56, store16Lane: 0x59, store32Lane: 0x5a,
});

export const I16X8 = prefixed(0xfd, { shl: 0x8b, shrS: 0x8c, shrU: 0x8d });

// biome-ignore format: a table
export const I32X4 = prefixed(0xfd, {
  splat: 0x11, extract: 0x1b, replace: 0x1c,
  eq: 0x37, ne: 0x38, ltS: 0x39, ltU: 0x3a, gtS: 0x3b, gtU: 0x3c, leS: 0x3d, leU: 0x3e, geS: 0x3f, geU: 0x40,
  abs: 0xa0, neg: 0xa1, allTrue: 0xa3, shl: 0xab, shrS: 0xac, shrU: 0xad, add: 0xae, sub: 0xb1, mul: 0xb5,
  dotI16: 0xba, truncateS: 0xf8, truncateU: 0xf9,
});

// biome-ignore format: a table
export const F32X4 = prefixed(0xfd, {
  extract: 0x1f, replace: 0x20, eq: 0x41, ne: 0x42, lt: 0x43, gt: 0x44, le: 0x45, ge: 0x46,
  ceil: 0x67, floor: 0x68, nearest: 0x6a, abs: 0xe0, neg: 0xe1, sqrt: 0xe3,
  add: 0xe4, sub: 0xe5, mul: 0xe6, div: 0xe7, pmin: 0xea, pmax: 0xeb, convertS: 0xfa, convertU: 0xfb,
});

export const ATOMIC = prefixed(0xfe, { add: 0x1e, and: 0x2c, or: 0x33, compareExchange: 0x48 });

/** What follows a load or a store. Only atomics need their alignment stated, as a power of two. */
export function at(offset: number, alignment = 0): number[] {
  return [alignment, ...unsignedLeb(offset)];
}

export function i32(value: number): number[] {
  return [0x41, ...signedLeb(value | 0)];
}

function v128(lanes: Int32Array | Float32Array): number[] {
  return [0xfd, 0x0c, ...new Uint8Array(lanes.buffer)];
}

export function i32x4(value: number): number[] {
  return v128(new Int32Array(4).fill(value));
}

export function f32x4(value: number): number[] {
  return v128(new Float32Array(4).fill(value));
}

/** 0, 1, 2, 3. */
export const LANE_NUMBERS: readonly number[] = v128(Int32Array.of(0, 1, 2, 3));

/** Picks four of the eight 32-bit lanes of two vectors. */
export function shuffle(...lanes: number[]): number[] {
  return [...V128.shuffle, ...lanes.flatMap((lane) => [0, 1, 2, 3].map((byte) => 4 * lane + byte))];
}
