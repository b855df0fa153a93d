import type { EmbeddingModelV3, LanguageModelV3, ProviderV3, RerankingModelV3 } from "@ai-sdk/provider";
import { untilAborted } from "@plumbline/vocab/internal";
import { LlmError, quote } from "../base/errors.js";
import { DEFAULT_MODEL, type LoadOptions, loadModel } from "../runtime/load.js";
import type { Model } from "../runtime/model.js";
import { embeddingModel } from "./embedding-model.js";
import { languageModel } from "./language-model.js";
import type { ModelHandle } from "./request.js";
import { rerankingModel } from "./reranking-model.js";

/** How the provider loads each model that it is given by name. */
export type ProviderOptions = Omit<LoadOptions, "embedding" | "signal">;

/** Each method takes what `loadModel` takes as a string, or a model that is already loaded. */
export interface PlumblineProvider extends ProviderV3 {
  (model?: string | Model): LanguageModelV3;
  languageModel(model?: string | Model): LanguageModelV3;
  embeddingModel(model: string | Model): EmbeddingModelV3;
  rerankingModel(model: string | Model): RerankingModelV3;
  /** Frees the models that the provider loaded. A later call loads its model again. */
  dispose(): Promise<void>;
}

type Task = "generate" | "embed" | "rerank";

/** A provider for the Vercel AI SDK. A model is loaded by the first call that needs it, and kept for the others. */
export function createPlumbline(options: ProviderOptions = {}): PlumblineProvider {
  const loads = new Map<string, Promise<Model>>();

  function load(source: string | undefined, task: Task): Promise<Model> {
    const key = JSON.stringify([source, task]);
    const known = loads.get(key);
    if (known) return known;
    const draft = task === "generate" ? options.draft : undefined;
    const loading = loadModel(source, { ...options, draft, embedding: task === "embed" });
    loads.set(key, loading);
    loading.catch(() => loads.get(key) === loading && loads.delete(key));
    return loading;
  }

  function handleOf(model: string | Model | undefined, task: Task): ModelHandle {
    if (typeof model === "object") return { id: "loaded-model", get: async () => model };
    return {
      // A URL's query can hold a secret, and the id goes into logs and traces.
      id: model?.replace(/^(https?:[^?]*)\?.*/i, "$1") ?? DEFAULT_MODEL,
      async get(signal) {
        signal?.throwIfAborted();
        return untilAborted(load(model, task), signal);
      },
    };
  }

  const language = (model?: string | Model): LanguageModelV3 => languageModel(handleOf(model, "generate"));
  return Object.assign(language, {
    specificationVersion: "v3" as const,
    languageModel: language,
    embeddingModel: (model: string | Model) => embeddingModel(handleOf(model, "embed")),
    rerankingModel: (model: string | Model) => rerankingModel(handleOf(model, "rerank")),
    imageModel(id: string): never {
      throw new LlmError("wrong-task", `Plumbline runs no image model, such as ${quote(id)}.`, "use another provider.");
    },
    async dispose(): Promise<void> {
      const all = [...loads.values()];
      loads.clear();
      for (const load of await Promise.allSettled(all)) if (load.status === "fulfilled") await load.value.dispose();
    },
  });
}

/** The provider with the default options. */
export const plumbline: PlumblineProvider = /* @__PURE__ */ createPlumbline();
