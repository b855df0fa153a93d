// Loads one model, in a process of its own, and prints a line of JSON for each of the given benchmarks.
import { spawn } from "node:child_process";
import { benchmark, loadModel } from "@plumbline/llm";

const { model: path, device, load, benchmarks } = JSON.parse(process.argv[2]);

/** What a device is asked for. A stock browser has no subgroup matrices. */
const DEVICES = {
  portable: () => ({}),
  browser: ({ requiredLimits, requiredFeatures }) => ({
    requiredLimits,
    requiredFeatures: requiredFeatures.filter((feature) => !feature.startsWith("chromium-experimental")),
  }),
};

async function limitedGpu(limit) {
  const gpu = (await import("webgpu")).create([]);
  return {
    async requestAdapter(options) {
      const adapter = await gpu.requestAdapter(options);
      const { info, features, limits } = adapter;
      return { info, features, limits, requestDevice: (wanted) => adapter.requestDevice(limit(wanted)) };
    },
  };
}

const gpu = device && (await limitedGpu(DEVICES[device]));
const started = performance.now();
const model = await loadModel(path, { ...load, gpu, fallback: false, onNotice() {} });
const loadMs = performance.now() - started;
for (const { neighbour, ...options } of benchmarks) {
  const busy = neighbour ? spawn(process.execPath, ["-e", "while (performance.now() < 600_000);"]) : undefined;
  const rates = await benchmark(model, options).finally(() => busy?.kill());
  console.log(JSON.stringify({ ...rates, loadMs, peakRssBytes: 1024 * process.resourceUsage().maxRSS }));
}
await model.dispose();
