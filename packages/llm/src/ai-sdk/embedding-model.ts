import type { EmbeddingModelV3 } from "@ai-sdk/provider";
import { type ModelHandle, PROVIDER } from "./request.js";

/** Any option of `Model.embed` can be in `providerOptions.plumbline`. */
export function embeddingModel(handle: ModelHandle): EmbeddingModelV3 {
  return {
    specificationVersion: "v3",
    provider: PROVIDER,
    modelId: handle.id,
    maxEmbeddingsPerCall: undefined,
    supportsParallelCalls: true,
    async doEmbed({ values, abortSignal: signal, providerOptions }) {
      const model = await handle.get(signal);
      const vectors = await model.embed(values, { ...providerOptions?.[PROVIDER], signal });
      let tokens = 0;
      for (const value of values) tokens += Math.min(model.contextLength, (await model.tokenize(value)).length);
      return { embeddings: vectors.map((vector) => Array.from(vector)), usage: { tokens }, warnings: [] };
    },
  };
}
