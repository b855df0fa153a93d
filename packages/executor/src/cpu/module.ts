import { unpack, unpackAfter } from "../base/unpack.js";
import type { Threads } from "../platform/threads.js";
import { type Exports as Probe, wasmBytes as probeBytes } from "./generated/probe.js";

/** The builds of the kernels, each with its module for the less common formats. */
const BUILDS = {
  plain: [() => import("./generated/plain.js"), () => import("./generated/more-plain.js")],
  relaxed: [() => import("./generated/relaxed.js"), () => import("./generated/more-relaxed.js")],
  quads: [() => import("./generated/quads.js"), () => import("./generated/more-quads.js")],
};

/**
 * Whether the dot product of four bytes is exact for weights of all eight bits, taken as signed or as unsigned. It is on
 * Arm, and with AVX-VNNI. Other x86 processors saturate, in a stand-in that is slower than the relaxed build's own.
 */
function hasQuadDot({ quadDot }: Probe): boolean {
  const isExactFrom = (least: number): boolean =>
    [least, least + 255].every((weight) => [-127, 127].every((x) => quadDot(x, weight) === 4 * x * weight));
  return isExactFrom(0) || isExactFrom(-128);
}

/** The fastest build that this engine computes correctly. */
export async function chooseBuild(threads: Threads): Promise<keyof typeof BUILDS> {
  const module = await threads.compileRelaxed(probeBytes()).catch(() => undefined);
  if (!module) return "plain";
  const probe = (await WebAssembly.instantiate(module)).exports as unknown as Probe;
  if (!probe.relaxedSimdWorks(-127, 127) || !probe.relaxedSimdWorks(113, 63)) return "plain";
  return hasQuadDot(probe) ? "quads" : "relaxed";
}

export async function compileKernels(threads: Threads, withMoreFormats = false): Promise<WebAssembly.Module[]> {
  const build = await chooseBuild(threads);
  const [main, more] = BUILDS[build];
  const bytes = unpack(await main());
  const all = withMoreFormats ? [bytes, unpackAfter(bytes, await more())] : [bytes];
  return Promise.all(all.map((each) => (build === "plain" ? WebAssembly.compile(each) : threads.compileRelaxed(each))));
}
