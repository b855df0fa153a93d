import { adapterName, isSoftware, probeGpu, RAISED_LIMITS } from "./context.js";

export interface AdapterReport {
  readonly name: string;
  readonly vendor: string;
  readonly architecture: string;
  /** The `auto` backend passes over a software adapter. */
  readonly software: boolean;
  /** Those that the executor's device gets. */
  readonly features: readonly string[];
  readonly limits: Readonly<Record<string, number>>;
}

/** What WebGPU offers here, or a clause that says why it offers nothing. */
export type GpuReport =
  | { readonly adapter: AdapterReport; readonly reason?: undefined }
  | { readonly adapter?: undefined; readonly reason: string };

/** Probes as an executor would, software adapters included, and lets the device go. */
export async function inspectGpu(gpu?: GPU): Promise<GpuReport> {
  const probe = await probeGpu({ gpu, acceptSoftware: true });
  if (!probe.context) return { reason: probe.reason };
  const { adapter, device } = probe.context;
  const report = {
    name: adapterName(adapter),
    vendor: adapter.info?.vendor ?? "",
    architecture: adapter.info?.architecture ?? "",
    software: isSoftware(adapter),
    features: [...device.features].sort(),
    limits: Object.fromEntries(RAISED_LIMITS.map((limit) => [limit, device.limits[limit]])),
  };
  device.destroy();
  return { adapter: report };
}
