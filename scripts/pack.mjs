import { compress, compressUsingDict, createCCtx, init } from "@bokuweb/zstd-wasm";

await init();

/** Zstandard in base64, for the executor's `unpack`. It finds repeats that lie too far apart for a server's gzip. */
export function pack(bytes) {
  return Buffer.from(compress(bytes, 19)).toString("base64");
}

/** For `unpackAfter`: the blocks of a frame, without its header, which may repeat parts of `earlier`. */
export function packAfter(earlier, bytes) {
  const frame = compressUsingDict(createCCtx(), bytes, earlier, 19);
  // The magic number and the flags, then the window's size unless the frame is one segment, then the content's size.
  const segment = (frame[4] >> 5) & 1;
  const headerBytes = 6 - segment + [segment, 2, 4, 8][frame[4] >> 6];
  return Buffer.from(frame.subarray(headerBytes)).toString("base64");
}
