// What a test finds in `plumbline`, in a page or in a worker.
import * as llm from "../../packages/llm/src/index.js";
import { logitsOf } from "../../packages/llm/test/golden-logits.js";

export interface Answer {
  readonly backend: string;
  readonly tokens: number[];
  readonly notices: string[];
}

/** Loads a model, and generates eight tokens greedily. */
async function answer(source: llm.ModelSource, options: llm.LoadOptions = {}): Promise<Answer> {
  const notices: string[] = [];
  const model = await llm.loadModel(source, { numerics: "exact", onNotice: (text) => notices.push(text), ...options });
  try {
    const tokens: number[] = [];
    const settings = { maxTokens: 8, temperature: 0, ignoreEos: true };
    for await (const { token } of model.generate("The river", settings)) tokens.push(token);
    return { backend: model.backend, tokens, notices };
  } finally {
    await model.dispose();
  }
}

export const page = { ...llm, logitsOf, answer };

declare global {
  var plumbline: typeof page;
}
globalThis.plumbline = page;
