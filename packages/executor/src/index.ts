/// <reference types="@webgpu/types" preserve="true" />
export type { WeightReader } from "./backend/backend.js";
export type { WeightSource } from "./backend/weight-source.js";
export { ExecutorError, type ExecutorErrorCode, GpuError } from "./base/errors.js";
export type { ComputeOp } from "./cascade/compute-op.js";
export type { FallbackEvent } from "./cascade/fallback.js";
export type { Engine, EngineOptions, GenerateOptions } from "./engine/engine.js";
export type { Occupancy } from "./engine/scheduler.js";
export { Executor, type ExecutorOptions } from "./executor/executor.js";
export type { Plan } from "./plan/plan.js";
export { chainOp, programOp } from "./programs/ops.js";
export { inspectGpu } from "./webgpu/report.js";
