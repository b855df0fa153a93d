export type { Storage } from "./blocks/description.js";
export { layoutOf } from "./blocks/formats.js";
export { toPlanes } from "./blocks/repack.js";
export { CodecError, type CodecErrorCode } from "./errors.js";
export type { Overflow } from "./floats/minifloat.js";
export type { Layout, Planes } from "./layout/layout.js";
export { decodeValues, type EncodeOptions, encodeValues, type StoredFormat, storageOf } from "./values.js";
