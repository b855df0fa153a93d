import type { Capabilities } from "../device.js";
import type { GpuKernel } from "../site.js";
import { argmaxKernel } from "./argmax.js";
import { attentionGatherKernels } from "./attention-gather.js";
import { attentionMatrixKernels } from "./attention-matrix.js";
import { attentionOutputsKernel, attentionRowKernel } from "./attention-row.js";
import { attentionTileKernel } from "./attention-tile.js";
import { elementwiseKernels } from "./elementwise.js";
import { embedKernel } from "./embed.js";
import { emulateKernel } from "./emulate.js";
import { gatesKernel } from "./gates.js";
import { gemvKernel } from "./gemv.js";
import { headsKernel } from "./heads.js";
import { indexScoresKernel, indexSelectKernel } from "./indexer.js";
import { matrixTileKernels } from "./matrix-tile.js";
import { blendKernel, receiveKernel } from "./mixture.js";
import { poolKernel } from "./pool.js";
import { recurrenceKernel } from "./recurrence.js";
import { rowKernel } from "./row.js";
import { runNormKernel } from "./run-norm.js";
import { sampleKernel } from "./sample.js";
import { convolutionKernel, snapshotKernel } from "./state.js";
import { subgroupTileKernels } from "./subgroup-tile.js";
import { tileKernel } from "./tile.js";
import { topKKernel } from "./top-k.js";
import { visionKernels } from "./vision.js";

/** Every kernel that this device can run, best first. */
export function gpuKernels(capabilities: Capabilities): GpuKernel[] {
  return [
    gemvKernel(capabilities),
    ...matrixTileKernels(capabilities),
    ...subgroupTileKernels(capabilities),
    tileKernel(capabilities),
    ...attentionGatherKernels,
    attentionRowKernel,
    attentionOutputsKernel,
    ...attentionMatrixKernels(capabilities),
    attentionTileKernel,
    indexScoresKernel,
    indexSelectKernel,
    headsKernel,
    rowKernel,
    poolKernel,
    ...visionKernels,
    emulateKernel,
    ...elementwiseKernels,
    topKKernel,
    blendKernel,
    receiveKernel,
    snapshotKernel,
    convolutionKernel,
    recurrenceKernel,
    runNormKernel,
    gatesKernel,
    embedKernel,
    sampleKernel,
    argmaxKernel,
  ];
}
