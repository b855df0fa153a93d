import { compress, init } from "@bokuweb/zstd-wasm";

await init();

/** Zstandard in base64, for the executor's `unpack`. It finds repeats that lie too far apart for a server's gzip. */
export function pack(bytes) {
  return Buffer.from(compress(bytes, 19)).toString("base64");
}
