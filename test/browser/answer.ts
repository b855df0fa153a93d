import { type LoadOptions, loadModel, type ModelSource } from "../../packages/llm/src/index.js";

export interface Answer {
  readonly backend: string;
  readonly tokens: number[];
  readonly notices: string[];
}

/** Loads a model, and generates eight tokens greedily. */
export async function answer(source: ModelSource, options: LoadOptions = {}): Promise<Answer> {
  const notices: string[] = [];
  const model = await loadModel(source, { numerics: "exact", onNotice: (text) => notices.push(text), ...options });
  try {
    const tokens: number[] = [];
    const settings = { maxTokens: 8, temperature: 0, ignoreEos: true };
    for await (const { token } of model.generate("The river", settings)) tokens.push(token);
    return { backend: model.backend, tokens, notices };
  } finally {
    await model.dispose();
  }
}
