import { USAGE } from "./device.js";
import { openScopes } from "./scopes.js";

/** The answer is right to one part in this many of `most`. */
const PIECES = 128;

/** A driver gets a destroyed buffer's memory back only once the queue has moved on. */
async function reclaim({ queue }: GPUDevice): Promise<void> {
  queue.submit([]);
  await queue.onSubmittedWorkDone();
}

/** How many more bytes the device can allocate, up to `most`. WebGPU has no figure for that, so this tries. */
export async function measureRoom(device: GPUDevice, most: number): Promise<number> {
  const size = Math.min(256 * Math.ceil(most / PIECES / 256), device.limits.maxBufferSize);
  const buffers: GPUBuffer[] = [];
  await reclaim(device);
  try {
    for (let room = 0; room < most; room += size) {
      const close = openScopes(device);
      buffers.push(device.createBuffer({ size, usage: USAGE.storage }));
      if (await close()) return room;
    }
    return most;
  } finally {
    for (const buffer of buffers) buffer.destroy();
    await reclaim(device);
  }
}
