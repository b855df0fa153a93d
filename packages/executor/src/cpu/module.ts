import { unpack, unpackAfter } from "../base/unpack.js";
import type { Threads } from "../platform/threads.js";
import { createMemory, instantiate } from "./wasm.js";

/** A module whose one function is an `i8x16.relaxed_swizzle`. An engine that refuses it is spared the download. */
const PROBE = "0061736d0100000001070160027b7b017b030201000a0b01090020002001fd80020b";

interface Build {
  readonly bytes: Uint8Array;
  readonly module: WebAssembly.Module;
}

async function compileRelaxed(threads: Threads): Promise<Build | undefined> {
  const probe = Uint8Array.from(PROBE.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16));
  if (!(await threads.compileRelaxed(probe).catch(() => undefined))) return undefined;
  const bytes = unpack(await import("./generated/relaxed.js"));
  const module = await threads.compileRelaxed(bytes).catch(() => undefined);
  if (!module) return undefined;
  const { relaxedSimdWorks } = await instantiate([module], createMemory(1, 1));
  return relaxedSimdWorks(-127, 127) && relaxedSimdWorks(113, 63) ? { bytes, module } : undefined;
}

async function compilePlain(): Promise<Build> {
  const bytes = unpack(await import("./generated/plain.js"));
  return { bytes, module: await WebAssembly.compile(bytes) };
}

/** The kernels with relaxed SIMD, if this engine computes it correctly, or else with plain SIMD. */
export async function compileKernels(threads: Threads, withMoreFormats = false): Promise<WebAssembly.Module[]> {
  const relaxed = await compileRelaxed(threads);
  const main = relaxed ?? (await compilePlain());
  if (!withMoreFormats) return [main.module];
  const more = await (relaxed ? import("./generated/more-relaxed.js") : import("./generated/more-plain.js"));
  const bytes = unpackAfter(main.bytes, more);
  return [main.module, await (relaxed ? threads.compileRelaxed(bytes) : WebAssembly.compile(bytes))];
}
