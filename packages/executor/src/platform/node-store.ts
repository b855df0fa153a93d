import { randomUUID } from "node:crypto";
import { mkdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import type { Store } from "./store.js";

function pathOf(name: string): string {
  const { PLUMBLINE_CACHE, XDG_CACHE_HOME } = process.env;
  const root = PLUMBLINE_CACHE || join(XDG_CACHE_HOME || join(homedir(), ".cache"), "plumbline");
  return join(root, "verdicts", `${name}.json`);
}

export const store: Store = {
  read: async (name) => readFile(pathOf(name), "utf8"),

  async write(name, text) {
    const path = pathOf(name);
    const part = `${path}.${randomUUID()}.part`;
    await mkdir(dirname(path), { recursive: true });
    try {
      await writeFile(part, text);
      await rename(part, path);
    } finally {
      await rm(part, { force: true });
    }
  },
};
