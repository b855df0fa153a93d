import { createHash } from "node:crypto";
import type { ModelInfo } from "@plumbline/llm";
import { z } from "zod";
import type { Exchange, Inquiry } from "../../core/exchange.js";
import { FIELDS } from "../../core/request.js";

const SHOW = {
  schema: z.object({ model: FIELDS.model, name: FIELDS.model }),
  ignored: ["verbose"],
  neutral: { system: "", template: "", options: {} },
};

/** The API has no way to say that a model never expires, so it does in centuries. */
const NEVER = Date.UTC(2300, 0);

/** The format that most of the bytes are in. */
function formatOf({ tensors }: ModelInfo): string {
  const bytes = new Map<string, number>();
  for (const tensor of tensors) bytes.set(tensor.format, (bytes.get(tensor.format) ?? 0) + tensor.bytes);
  return [...bytes].reduce((most, each) => (each[1] > most[1] ? each : most))[0].toUpperCase();
}

/** A list leaves these empty, since filling them in would open every model. */
function detailsOf(info?: ModelInfo): object {
  return {
    parent_model: "",
    format: info?.container ?? "",
    family: info?.architecture ?? "",
    families: info ? [info.architecture] : [],
    parameter_size: info?.parameters.toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 }) ?? "",
    quantization_level: info ? formatOf(info) : "",
  };
}

/** Clients use the digest to tell models apart, so it is of the name. */
function entryOf(name: string, size: number): object {
  return { name, model: name, size, digest: createHash("sha256").update(name).digest("hex"), details: detailsOf() };
}

export async function tags({ models }: Inquiry): Promise<object> {
  const listed = await models.list();
  return {
    models: listed.map(({ name, bytes, modified }) => ({ ...entryOf(name, bytes), modified_at: new Date(modified) })),
  };
}

export function ps({ models }: Inquiry): object {
  const running = models.residents.map(({ name, bytes, expires, served: { model } }) => ({
    ...entryOf(name, bytes),
    expires_at: new Date(Math.min(expires, NEVER)),
    size_vram: model.backend === "gpu" ? bytes : 0,
    context_length: model.contextLength,
  }));
  return { models: running };
}

export async function show({ read, models }: Exchange): Promise<object> {
  const body = await read(SHOW);
  const listed = await models.named(await models.find(body.model || body.name, "generate"));
  const info = await models.inspect(listed);
  const { architecture: family, chatTemplate } = info;
  const context = models.contextOf(listed.name, info);
  const embeds = models.resident(listed.name)?.served.model.embeds ?? info.embeds;
  const thinks = /think|reasoning/.test(chatTemplate ?? "");
  const sees = info.takesImages || models.resident(listed.name)?.served.hasMmproj;
  const chatting = [
    "completion",
    ...(sees ? ["vision"] : []),
    ...(chatTemplate ? ["tools"] : []),
    ...(thinks ? ["thinking"] : []),
  ];
  return {
    modelfile: "",
    parameters: `num_ctx ${context}`,
    template: chatTemplate ?? "",
    details: detailsOf(info),
    model_info: {
      "general.architecture": family,
      "general.basename": listed.name,
      "general.parameter_count": info.parameters,
      // Clients size their prompts by this, so it is what the server takes, and not the most that the model could.
      [`${family}.context_length`]: context,
      [`${family}.embedding_length`]: info.hidden,
      [`${family}.block_count`]: info.layers,
      [`${family}.attention.head_count`]: info.heads,
      [`${family}.attention.head_count_kv`]: info.kvHeads,
    },
    capabilities: embeds ? ["embedding"] : info.reranks ? [] : chatting,
    modified_at: new Date(listed.modified),
  };
}
