import { type LoadOptions, loadModel } from "../src/index.js";

export interface Logits {
  readonly backend: string;
  /** A row for each token, through the prompt kernels and through the decode kernels. */
  readonly byPath: Record<string, Float32Array[]>;
}

/** Runs in Node and in a page. */
export async function logitsOf(source: string, options: LoadOptions, tokens: number[]): Promise<Logits> {
  const settings = { threads: 2, fallback: false, check: false, tokenizer: false, onNotice: () => {}, ...options };
  const model = await loadModel(source, settings);
  try {
    const byPath: Logits["byPath"] = {};
    for (const [path, chunk] of Object.entries({ "whole prompt": undefined, "token by token": 1 })) {
      byPath[path] = [];
      for await (const row of model.logits(tokens, { chunk })) byPath[path].push(row.slice());
    }
    return { backend: model.backend, byPath };
  } finally {
    await model.dispose();
  }
}
