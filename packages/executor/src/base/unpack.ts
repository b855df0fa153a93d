import { decompress } from "fzstd";

interface Packed {
  readonly packed: string;
}

/** The header of a frame with a window of 2 MiB. */
const FRAME_HEADER = [0x28, 0xb5, 0x2f, 0xfd, 0, 0x58];
const BLOCK_BYTES = 2 ** 16;

function bytesOf({ packed }: Packed): Uint8Array {
  return Uint8Array.from(atob(packed), (byte) => byte.charCodeAt(0));
}

/** A generated module's bytes, which it holds as Zstandard in base64. */
export function unpack(module: Packed): Uint8Array<ArrayBuffer> {
  return decompress(bytesOf(module)) as Uint8Array<ArrayBuffer>;
}

/** Those of one that was packed with `earlier` as its dictionary. fzstd takes none, so that starts the frame, as raw blocks. */
export function unpackAfter(earlier: Uint8Array, module: Packed): Uint8Array<ArrayBuffer> {
  const parts: ArrayLike<number>[] = [FRAME_HEADER];
  for (let at = 0; at < earlier.length; at += BLOCK_BYTES) {
    const block = earlier.subarray(at, at + BLOCK_BYTES);
    parts.push([block.length << 3, block.length >> 5, block.length >> 13], block);
  }
  parts.push(bytesOf(module));
  const frame = new Uint8Array(parts.reduce((sum, { length }) => sum + length, 0));
  let end = 0;
  for (const part of parts) {
    frame.set(part, end);
    end += part.length;
  }
  return decompress(frame).slice(earlier.length);
}
