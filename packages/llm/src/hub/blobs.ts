import { LlmError, quote } from "../base/errors.js";
import { isProjector } from "./choose.js";
import type { Location, ModelFile } from "./files.js";

export function blobFile(blob: Blob, label: string, fix = "choose the file again."): ModelFile {
  return {
    label,
    size: blob.size,
    async read(offset, length) {
      try {
        return new Uint8Array(await blob.slice(offset, offset + length).arrayBuffer());
      } catch (cause) {
        const problem = `${quote(label)} can no longer be read; it may have been moved, changed or removed.`;
        throw new LlmError("storage-failed", problem, fix, { cause });
      }
    },
  };
}

/** `File`s are found by their names. GGUF shards need none, since each states its own number. */
export function locateBlobs(blobs: readonly Blob[]): Location {
  const files = new Map(
    blobs.map((blob, index) => {
      const name = blob instanceof File ? blob.name : `blob ${index + 1}`;
      return [name, blobFile(blob, name)];
    }),
  );
  const names = [...files.keys()];
  const folder = { label: "the given files", names, open: async (name: string) => files.get(name) };
  const hasNames = names.length > 1 && names.some((name) => name.endsWith(".json"));
  const shards = names.length > 1 ? names.filter((name) => !isProjector(name)) : names;
  return { folder, entries: hasNames ? [] : shards };
}
