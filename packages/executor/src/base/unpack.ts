import { decompress } from "fzstd";

/** A generated module's bytes, which it holds as Zstandard in base64. */
export function unpack({ packed }: { readonly packed: string }): Uint8Array<ArrayBuffer> {
  return decompress(Uint8Array.from(atob(packed), (byte) => byte.charCodeAt(0))) as Uint8Array<ArrayBuffer>;
}
