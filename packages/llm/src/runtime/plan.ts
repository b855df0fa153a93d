import { Executor } from "@plumbline/executor";
import type { StepProfile } from "@plumbline/executor/internal";
import { BOOLEAN, checkOptions } from "../base/checks.js";
import type { ModelSource } from "../checkpoint/checkpoint.js";
import { adaptersOf, buildLoaded, LOAD_RULES, type LoadOptions, openSource, policyOf } from "./load.js";

export interface PlanOptions extends Omit<LoadOptions, "draft"> {
  /** `true` loads the weights, and measures each kernel in a prompt step and a decode step. */
  readonly profile?: boolean;
}

export type ModelPlan = Awaited<ReturnType<Executor["plan"]>> & { readonly profile?: readonly StepProfile[] };

/** The plan that `loadModel` would start with, and its memory in bytes. Only a profile fetches weights. */
export async function planModel(source?: ModelSource, options: PlanOptions = {}): Promise<ModelPlan> {
  const { draft: _, ...rules } = LOAD_RULES;
  checkOptions(options, { ...rules, profile: BOOLEAN });
  const { backend, gpu, onNotice, maxMemory, cpuExperts, gpuLayers } = options;
  const numerics = policyOf(options);
  const checkpoint = await openSource(source, options);
  let executor: Executor | undefined;
  try {
    const { graph: base, context } = buildLoaded(checkpoint, options);
    const { threads, signal, onProgress } = options;
    const { graph, read } = await adaptersOf(checkpoint, base, options).open(
      { ...options, lora: options.lora ?? checkpoint.adapter },
      { signal, onProgress },
    );
    executor = await Executor.create({ backend, gpu, onNotice });
    const sizing = { numerics, context, cacheTokens: options.cacheTokens, maxMemory, cpuExperts, gpuLayers };
    const planned = await executor.plan(graph, sizing);
    if (!options.profile) return planned;
    return { ...planned, profile: await executor.profile(graph, read, { ...sizing, threads, signal }) };
  } finally {
    await Promise.all([executor?.dispose(), checkpoint.close()]);
  }
}
