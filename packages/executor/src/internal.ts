// For Plumbline's other packages, which pin this one's exact version. Any release may change it.

export { threads } from "#platform";
export { GREEDY } from "./backend/backend.js";
export type { PenaltySettings } from "./backend/penalties.js";
export { applyMask, truncates, UNTRUNCATED } from "./backend/steering.js";
export { MOST_LISTED, type Ranking, rankingOf } from "./backend/survey.js";
// Also here so that a page whose model is in a worker bundles no executor.
export { ExecutorError, GpuError } from "./base/errors.js";
export { unpack } from "./base/unpack.js";
export type { Drafter } from "./engine/drafts.js";
export type { GenerateResult } from "./engine/engine.js";
export type { Candidates, Guess, Guide, Sample, Shortlist, Steering } from "./engine/picker.js";
export type { EmbeddedRows, PromptOptions } from "./engine/prompt.js";
export { MTP_SEGMENT } from "./plan/plan.js";
export type { Thread } from "./platform/threads.js";
export type { KernelProfile, StepProfile } from "./profile/profile.js";
export { adapterName, type GpuContext } from "./webgpu/context.js";
export type { GpuReport } from "./webgpu/report.js";
