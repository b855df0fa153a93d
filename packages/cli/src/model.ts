import type { LoadOptions, Model } from "@plumbline/llm";
import { loadOptionsOf, type ModelFlags } from "./flags.js";
import { note } from "./terminal.js";

/** Loads the model that the flags name, with a progress bar, and disposes of it after `use`. */
export async function withModel(
  flags: ModelFlags,
  options: LoadOptions,
  use: (model: Model, loadMs: number) => Promise<void>,
): Promise<void> {
  const started = performance.now();
  const [{ loadModel }, { ProgressBar }] = await Promise.all([import("@plumbline/llm"), import("./progress.js")]);

  const bar = new ProgressBar();
  let loading = true;
  const model = await loadModel(flags.model, {
    ...loadOptionsOf(flags),
    ...options,
    // A fallback loads the weights again, in the middle of an answer that a bar would overwrite.
    onProgress: (progress) => loading && bar.update(progress),
    onNotice(notice) {
      bar.stop();
      note(notice);
    },
  }).finally(() => {
    loading = false;
    bar.stop();
  });
  try {
    await use(model, performance.now() - started);
  } finally {
    await model.dispose();
  }
}
