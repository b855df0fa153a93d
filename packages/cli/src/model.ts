import type { LoadOptions, Model } from "@plumbline/llm";
import { hushDawn } from "./dawn.js";
import { loadOptionsOf, type ModelFlags } from "./flags.js";

/** Loads the model that the flags name, with a progress bar. The caller disposes of it. */
export async function loadWithProgress(flags: ModelFlags, options: LoadOptions): Promise<Model> {
  const [{ loadModel }, { withProgress }] = await Promise.all([import("@plumbline/llm"), import("./progress.js")]);
  await hushDawn(flags.backend);
  return withProgress((hooks) => loadModel(flags.model, { ...loadOptionsOf(flags), ...options, ...hooks }));
}

/** The same, and disposes of it after `use`. */
export async function withModel(
  flags: ModelFlags,
  options: LoadOptions,
  use: (model: Model, loadMs: number) => Promise<void>,
): Promise<void> {
  const started = performance.now();
  const model = await loadWithProgress(flags, options);
  try {
    await use(model, performance.now() - started);
  } finally {
    await model.dispose();
  }
}
