import { listCachedModels } from "@plumbline/llm";
import { MODELS } from "./models.js";

export { removeCachedModel } from "@plumbline/llm";

export interface StoredModel {
  readonly name: string;
  readonly cacheName: string;
  readonly bytes: number;
}

/** Those of the chat's models that take room in the browser. Another app on this origin may have others. */
export async function storedModels(): Promise<StoredModel[]> {
  return (await listCachedModels()).flatMap(({ name: cacheName, bytes }) => {
    const own = Object.values(MODELS).find(({ source }) => cacheName.startsWith(source()));
    return own ? { name: own.name, cacheName, bytes } : [];
  });
}
