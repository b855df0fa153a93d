import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { describeGpu } from "../../../test/support/gpu.js";

const script = fileURLToPath(new URL("support/three-tokens.ts", import.meta.url));

function exitsByItself(backend: string): void {
  test.each(["dispose", "no dispose"])(`a script on the ${backend} backend exits, with %s`, async (ending) => {
    const command = ["--conditions=plumbline-source", "--import=tsx", script, backend, ending];
    const { stdout } = await promisify(execFile)(process.execPath, command, { timeout: 60_000 });
    expect(stdout).toBe(`${backend} 3\n`);
  });
}

exitsByItself("reference");
exitsByItself("cpu");
describeGpu("with a device", () => exitsByItself("gpu"));
