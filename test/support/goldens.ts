import { fileURLToPath } from "node:url";

/** The path of a file or folder under `test/goldens`. */
export function golden(path: string): string {
  return fileURLToPath(new URL(`../goldens/${path}`, import.meta.url));
}
