import { USAGE } from "../webgpu/device.js";

/** Records one compute pass, and ends it. */
type Pass = (pass: GPUComputePassEncoder) => void;

type Read = (buffer: GPUBuffer) => Promise<ArrayBuffer>;

const QUERY_RESOLVE = 0x200;
/** A query set holds at most 4,096 timestamps. */
const PASSES_AT_ONCE = 2048;

async function byTimestamps(device: GPUDevice, passes: readonly Pass[], read: Read): Promise<number[]> {
  const querySet = device.createQuerySet({ type: "timestamp", count: 2 * passes.length });
  const buffer = device.createBuffer({ size: 8 * querySet.count, usage: QUERY_RESOLVE | USAGE.copySource });
  try {
    const encoder = device.createCommandEncoder();
    for (const [index, pass] of passes.entries()) {
      const timestampWrites = { querySet, beginningOfPassWriteIndex: 2 * index, endOfPassWriteIndex: 2 * index + 1 };
      pass(encoder.beginComputePass({ timestampWrites }));
    }
    encoder.resolveQuerySet(querySet, 0, querySet.count, buffer, 0);
    device.queue.submit([encoder.finish()]);
    const nanoseconds = new BigUint64Array(await read(buffer));
    // A device may reset its counter, which WebGPU says to ignore.
    return passes.map((_, index) => Math.max(0, Number(nanoseconds[2 * index + 1] - nanoseconds[2 * index])) / 1e6);
  } finally {
    querySet.destroy();
    buffer.destroy();
  }
}

/** Each figure includes a round trip to the device. */
async function byClock(device: GPUDevice, passes: readonly Pass[]): Promise<number[]> {
  const times: number[] = [];
  await device.queue.onSubmittedWorkDone();
  for (const pass of passes) {
    const encoder = device.createCommandEncoder();
    pass(encoder.beginComputePass());
    const started = performance.now();
    device.queue.submit([encoder.finish()]);
    await device.queue.onSubmittedWorkDone();
    times.push(performance.now() - started);
  }
  return times;
}

/** Runs the passes in order, and gives each one's milliseconds: by the device's timestamps, if it has them. */
export async function timePasses(device: GPUDevice, passes: readonly Pass[], read: Read): Promise<number[]> {
  if (!device.features.has("timestamp-query")) return byClock(device, passes);
  const times: number[] = [];
  for (let first = 0; first < passes.length; first += PASSES_AT_ONCE) {
    times.push(...(await byTimestamps(device, passes.slice(first, first + PASSES_AT_ONCE), read)));
  }
  return times;
}
