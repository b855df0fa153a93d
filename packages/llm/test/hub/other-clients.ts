import { createHash } from "node:crypto";
import { existsSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";

function write(path: string, contents: Uint8Array | string): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, contents);
}

/** Does to a repository's folder what `hf_hub_download` does, and says where the file is and whether it was fetched. */
export function takeAsPython(root: string, commit: string, name: string, bytes: Uint8Array) {
  const hasher = name.endsWith(".json") ? createHash("sha1").update(`blob ${bytes.length}\0`) : createHash("sha256");
  const blob = join(root, "blobs", hasher.update(bytes).digest("hex"));
  const path = join(root, "snapshots", commit, name);
  const wasFetched = !existsSync(blob);
  write(join(root, "refs", "main"), commit);
  if (wasFetched) write(blob, bytes);
  mkdirSync(dirname(path), { recursive: true });
  if (!existsSync(path)) symlinkSync(relative(dirname(path), blob), path);
  return { path, wasFetched };
}

/** Writes a blob into Ollama's store, and gives its entry for a manifest. */
export function ollamaBlob(store: string, mediaType: string, contents: Uint8Array | string) {
  const hash = createHash("sha256").update(contents).digest("hex");
  write(join(store, "blobs", `sha256-${hash}`), contents);
  return { mediaType, digest: `sha256:${hash}`, size: contents.length };
}

export function ollamaManifest(store: string, layers: Record<string, Uint8Array | string>): string {
  return JSON.stringify({
    schemaVersion: 2,
    mediaType: "application/vnd.docker.distribution.manifest.v2+json",
    layers: Object.entries(layers).map(([kind, blob]) =>
      ollamaBlob(store, `application/vnd.ollama.image.${kind}`, blob),
    ),
  });
}

/** `path` is such as `manifests/registry.ollama.ai/library/tiny/latest`. */
export function pullAsOllama(store: string, path: string, manifest: string): void {
  write(join(store, path), manifest);
}
