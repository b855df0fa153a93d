import type { RerankingModelV3 } from "@ai-sdk/provider";
import { type ModelHandle, PROVIDER } from "./request.js";

/** Any option of `Model.rerank` can be in `providerOptions.plumbline`. A document that is an object is read as JSON. */
export function rerankingModel(handle: ModelHandle): RerankingModelV3 {
  return {
    specificationVersion: "v3",
    provider: PROVIDER,
    modelId: handle.id,
    async doRerank({ query, documents, topN, abortSignal: signal, providerOptions }) {
      const model = await handle.get(signal);
      const texts = documents.type === "text" ? documents.values : documents.values.map((each) => JSON.stringify(each));
      const scores = await model.rerank(query, texts, { ...providerOptions?.[PROVIDER], signal });
      const ranking = scores.map((relevanceScore, index) => ({ index, relevanceScore }));
      return { ranking: ranking.sort((a, b) => b.relevanceScore - a.relevanceScore).slice(0, topN), warnings: [] };
    },
  };
}
