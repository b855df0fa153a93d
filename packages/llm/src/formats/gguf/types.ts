export const DEFAULT_ALIGNMENT = 32;

/** The tensor types that are not supported, so that a refusal can name them. */
export const OTHER_TENSOR_TYPES: Readonly<Record<number, string>> = {
  9: "q8_1",
  15: "q8_k",
  24: "i8",
  25: "i16",
  26: "i32",
  27: "i64",
  28: "f64",
};

export const UINT32 = 4;
export const INT32 = 5;
export const FLOAT32 = 6;
export const BOOL = 7;
export const STRING = 8;
export const ARRAY = 9;
export const UINT64 = 10;

interface Scalar {
  readonly bytes: number;
  get(view: DataView, at: number): number | boolean;
}

/** The metadata types of fixed size, by their numbers. */
export const SCALARS: Readonly<Record<number, Scalar | undefined>> = {
  0: { bytes: 1, get: (view, at) => view.getUint8(at) },
  1: { bytes: 1, get: (view, at) => view.getInt8(at) },
  2: { bytes: 2, get: (view, at) => view.getUint16(at, true) },
  3: { bytes: 2, get: (view, at) => view.getInt16(at, true) },
  [UINT32]: { bytes: 4, get: (view, at) => view.getUint32(at, true) },
  [INT32]: { bytes: 4, get: (view, at) => view.getInt32(at, true) },
  [FLOAT32]: { bytes: 4, get: (view, at) => view.getFloat32(at, true) },
  [BOOL]: { bytes: 1, get: (view, at) => view.getUint8(at) !== 0 },
  [UINT64]: { bytes: 8, get: (view, at) => Number(view.getBigUint64(at, true)) },
  11: { bytes: 8, get: (view, at) => Number(view.getBigInt64(at, true)) },
  12: { bytes: 8, get: (view, at) => view.getFloat64(at, true) },
};

export function alignUp(offset: number, alignment: number): number {
  return Math.ceil(offset / alignment) * alignment;
}
