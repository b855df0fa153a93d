import { inspectGpu } from "@plumbline/executor";
import type { GpuReport } from "@plumbline/executor/internal";
import { onMounted, type Ref, shallowRef } from "vue";

let probe: Promise<GpuReport> | undefined;

/** What WebGPU offers here. It is undefined until the browser has said. */
export function useGpu(): Readonly<Ref<GpuReport | undefined>> {
  const report = shallowRef<GpuReport>();
  onMounted(async () => {
    probe ??= inspectGpu();
    report.value = await probe;
  });
  return report;
}
