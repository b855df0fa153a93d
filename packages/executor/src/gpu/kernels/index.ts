import type { Capabilities } from "../device.js";
import type { GpuKernel } from "../site.js";
import { attentionRowKernel } from "./attention-row.js";
import { attentionTileKernel } from "./attention-tile.js";
import { elementwiseKernel } from "./elementwise.js";
import { embedKernel } from "./embed.js";
import { gemvKernels } from "./gemv.js";
import { headsKernel } from "./heads.js";
import { matrixTileKernels } from "./matrix-tile.js";
import { rowKernel } from "./row.js";
import { sampleKernel } from "./sample.js";
import { tileKernel } from "./tile.js";

/** Every kernel that this device can run, best first. */
export function gpuKernels(capabilities: Capabilities): GpuKernel[] {
  return [
    ...gemvKernels(capabilities),
    ...matrixTileKernels(capabilities),
    tileKernel(capabilities),
    attentionRowKernel,
    attentionTileKernel,
    headsKernel,
    rowKernel,
    elementwiseKernel,
    embedKernel,
    sampleKernel,
  ];
}
