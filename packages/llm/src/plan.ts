import { Executor } from "@plumbline/executor";
import { buildModel } from "./architectures/model.js";
import type { ModelSource } from "./checkpoint/checkpoint.js";
import { checkOptions } from "./generation/checks.js";
import { LOAD_RULES, type LoadOptions, openSource, policyOf } from "./load.js";

/** The plan that `loadModel` would start with, and its memory in bytes. It fetches no weights. */
export async function planModel(source?: ModelSource, options: LoadOptions = {}): ReturnType<Executor["plan"]> {
  checkOptions(options, LOAD_RULES);
  const { backend, gpu, onNotice, maxMemory } = options;
  const numerics = policyOf(options);
  const checkpoint = await openSource(source, options);
  let executor: Executor | undefined;
  try {
    const { graph, context } = buildModel(checkpoint, options.context, options.embedding);
    executor = await Executor.create({ backend, gpu, onNotice });
    return await executor.plan(graph, { numerics, context, maxMemory });
  } finally {
    await Promise.all([executor?.dispose(), checkpoint.close()]);
  }
}
