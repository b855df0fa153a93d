/// <reference types="@webgpu/types" preserve="true" />
export type { Sampling, WeightReader } from "./backend/backend.js";
export { ExecutorError, type ExecutorErrorCode, GpuError, type GpuFault } from "./base/errors.js";
export type { ComputeOp, RunOptions } from "./cascade/compute-op.js";
export type { FallbackEvent } from "./cascade/fallback.js";
export type { Drafter } from "./engine/drafts.js";
export type { Engine, EngineOptions, EvaluateOptions, GenerateOptions, GenerateResult } from "./engine/engine.js";
export type { Evaluation } from "./engine/jobs.js";
export type { PromptOptions } from "./engine/prompt.js";
export type { Occupancy } from "./engine/scheduler.js";
export { type BackendChoice, Executor, type ExecutorOptions } from "./executor/executor.js";
export type { Plan } from "./plan/plan.js";
export type { KernelProfile, StepProfile } from "./profile/profile.js";
export type { Dispatch } from "./programs/chain.js";
export { chainOp, type ProgramInputs, type ProgramOutputs, programOp } from "./programs/ops.js";
export type { GpuContext } from "./webgpu/context.js";
export { type AdapterReport, type GpuReport, inspectGpu } from "./webgpu/report.js";
