import { readFileSync } from "node:fs";
import { golden } from "./goldens.js";

/** A file's text, the target of a link, or the first bytes of a golden. */
type Stored = { text: string } | { link: string } | { golden: string; length?: number };

interface OldCache {
  /** What the release that wrote it listed. */
  readonly listed: readonly { name: string; bytes: number; complete: boolean }[];
  /** By path: a file's bytes, or the target of a link. */
  readonly files: readonly (readonly [string, Buffer | string])[];
}

/** A model cache as the first release left it; test/goldens/README.md says how it was made. */
export function oldCache(platform: "node" | "opfs"): OldCache {
  const { listed, files } = JSON.parse(readFileSync(golden(`caches/${platform}.json`), "utf8"));
  const contentsOf = (stored: Stored): Buffer | string => {
    if ("golden" in stored) return readFileSync(golden(stored.golden)).subarray(0, stored.length);
    return "link" in stored ? stored.link : Buffer.from(stored.text);
  };
  return {
    listed: listed.map(({ sharedBytes: _, ...model }: { sharedBytes: number }) => model),
    files: Object.entries<Stored>(files).map(([path, stored]) => [path, contentsOf(stored)]),
  };
}
