import type { ChatOptions, Model } from "@plumbline/llm";
import { ApiError, quote } from "./api-error.js";

export interface ServedModel {
  readonly name: string;
  /** What it was loaded from, which requests may call it too. */
  readonly source?: string;
  readonly model: Model;
  /** What a chat request gets unless it says otherwise. */
  readonly chatDefaults: Pick<ChatOptions, "thinking" | "chatTemplate" | "templateVariables" | "overflow">;
  /** How often it has left the GPU, its load included. */
  fallbacks(): number;
}

function namesOf(models: readonly ServedModel[]): string {
  return models.map(({ name }) => quote(name)).join(", ") || "none";
}

export function modelNamed(models: readonly ServedModel[], name: string): ServedModel {
  const found = models.find((each) => each.name === name) ?? models.find((each) => each.source === name);
  if (found) return found;
  const problem = `The model ${quote(name)} does not exist; this server has ${namesOf(models)}.`;
  throw new ApiError("model_not_found", problem, "name one of those, or serve yours with -m NAME=SOURCE.", "model");
}

/** A request need not name its model if only one can serve it. */
export function modelFor(
  models: readonly ServedModel[],
  name: string | undefined,
  task: "generate" | "embed",
): ServedModel {
  const able = models.filter(({ model }) => model.embeds === (task === "embed"));
  const choices = `of this server's models, ${namesOf(able)} can ${task}`;
  const fix = able.length > 0 ? "name one that can." : `serve one with ${task === "embed" ? "--embed" : "-m"}.`;
  if (!name) {
    if (able.length === 1) return able[0];
    throw new ApiError("missing_required_parameter", `model is missing; ${choices}.`, fix, "model");
  }
  const served = modelNamed(models, name);
  if (able.includes(served)) return served;
  throw new ApiError("invalid_value", `${quote(name)} cannot ${task}; ${choices}.`, fix, "model");
}

export function describeModel({ name, model }: ServedModel, created: number): object {
  return { id: name, object: "model", created, owned_by: "plumbline", max_model_len: model.contextLength };
}
