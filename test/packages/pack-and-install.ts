import { cp, mkdtemp, realpath, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestProject } from "vitest/node";
import { ROOT, run } from "./commands.js";

declare module "vitest" {
  export interface ProvidedContext {
    /** A folder outside the checkout, removed after the tests. */
    scratch: string;
    /** Paths, by package name. */
    tarballs: Record<string, string>;
    /** A copy of `apps` with every tarball installed. */
    project: string;
  }
}

export default async function packAndInstall({ provide }: TestProject): Promise<() => Promise<void>> {
  const scratch = await realpath(await mkdtemp(join(tmpdir(), "plumbline-packages-")));
  const { stdout } = await run({ cwd: ROOT })`npm pack --workspace packages --json --pack-destination ${scratch}`;
  const packed: { name: string; filename: string }[] = JSON.parse(stdout);
  const tarballs = Object.fromEntries(packed.map(({ name, filename }) => [name, join(scratch, filename)]));

  const project = join(scratch, "project");
  await cp(join(ROOT, "test/packages/apps"), project, { recursive: true });
  await run({ cwd: project })`npm install ${Object.values(tarballs)}`;

  provide("scratch", scratch);
  provide("tarballs", tarballs);
  provide("project", project);
  return () => rm(scratch, { recursive: true, force: true, maxRetries: 5 });
}
