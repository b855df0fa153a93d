import { nativeGpu, threads } from "#platform";

export interface GpuContext {
  readonly adapter: GPUAdapter;
  readonly device: GPUDevice;
  /** Opens another device like it. Only Dawn in Node has use for one, and only with cores to spare. */
  readonly sibling?: () => Promise<GPUDevice | undefined>;
}

/** A device, or a clause that says why there is none. */
export type Probe = { readonly context: GpuContext } | { readonly context?: undefined; readonly reason: string };

export interface ProbeOptions {
  /** In place of `navigator.gpu`. */
  readonly gpu?: GPU;
  /** Whether an adapter that only emulates a GPU will do. It is slower than the CPU backend. */
  readonly acceptSoftware: boolean;
}

const WANTED_FEATURES = ["shader-f16", "subgroups", "timestamp-query", "chromium-experimental-subgroup-matrix"];

/** The limits that a device gets at its adapter's maximum. */
export const RAISED_LIMITS = [
  "maxBufferSize",
  "maxStorageBufferBindingSize",
  "maxStorageBuffersPerShaderStage",
  "maxComputeWorkgroupStorageSize",
  "maxComputeInvocationsPerWorkgroup",
  "maxComputeWorkgroupSizeX",
  "maxComputeWorkgroupSizeY",
  "maxComputeWorkgroupSizeZ",
] as const;

export function adapterName({ info }: GPUAdapter): string {
  return info?.description || [info?.vendor, info?.architecture].join(" ").trim() || "an unnamed adapter";
}

export function isSoftware({ info }: GPUAdapter): boolean {
  // Not every implementation sets the flag.
  const names = `${info?.architecture} ${info?.description}`;
  return info?.isFallbackAdapter || /software|swiftshader|llvmpipe|basic render/i.test(names);
}

/** Asks for the fastest adapter's device, with all that the kernels can use. It never rejects. */
export async function probeGpu({ gpu, acceptSoftware }: ProbeOptions): Promise<Probe> {
  try {
    const entry = gpu ?? globalThis.navigator?.gpu ?? (await nativeGpu(acceptSoftware));
    if (typeof entry === "string") return { reason: entry };
    const adapter = await entry.requestAdapter({ powerPreference: "high-performance" });
    if (!adapter) return { reason: "WebGPU found no adapter" };
    if (!acceptSoftware && isSoftware(adapter)) {
      return { reason: `the only WebGPU adapter is a software one, ${adapterName(adapter)}` };
    }
    const device = await adapter.requestDevice({
      requiredFeatures: WANTED_FEATURES.filter((feature) => adapter.features.has(feature)) as GPUFeatureName[],
      requiredLimits: Object.fromEntries(RAISED_LIMITS.map((limit) => [limit, adapter.limits[limit]])),
    });
    const hasSiblings = !gpu && !globalThis.navigator?.gpu && !isSoftware(adapter) && threads.parallelism() >= 8;
    const sibling = async () => (await probeGpu({ gpu: entry, acceptSoftware })).context?.device;
    return { context: { adapter, device, sibling: hasSiblings ? sibling : undefined } };
  } catch (error) {
    return { reason: `WebGPU would not start (${messageOf(error)})` };
  }
}

/** WebGPU's own errors have a message but are not `Error`s. */
export function messageOf(error: unknown): string {
  return String((error as { message?: string } | undefined)?.message ?? error).trim();
}
