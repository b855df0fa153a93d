// Which head a checkpoint has, from its own files or from the caller.

import { isObject } from "../base/checks.js";
import { quote } from "../base/errors.js";
import { Settings, unsupported } from "../formats/settings.js";
import { corrupt, type Folder, type ModelFile, readJson, readText, requireFile, staysInside } from "../hub/files.js";
import type { Family } from "../models/parts/family.js";
import type { EmbeddingConfig, Head, Pooling } from "../models/parts/head.js";
import type { OpenOptions } from "./checkpoint.js";

/** For a checkpoint that says no more than its pooling. */
function pooledBy(pooling: Pooling): Head {
  return { task: "embed", embedding: { pooling, normalize: true, prompts: {} } };
}

/** The head that the files state. Failing that, a language model generates unless it is asked to embed. */
export function chooseHead({ heads }: Family, stated: Head | undefined, { embedding }: OpenOptions): Head {
  if (stated && !heads[stated.task]) {
    throw unsupported(`The model has a head to ${stated.task} with, which is not supported in its family.`);
  }
  if (stated || !heads.generate) return stated ?? pooledBy("mean");
  return embedding ? pooledBy("last") : { task: "generate" };
}

/** By a GGUF's `pooling_type`. */
const GGUF_HEADS = [undefined, pooledBy("mean"), pooledBy("first"), pooledBy("last"), { task: "score" }] as const;

export function ggufHead(metadata: Settings): Head | undefined {
  metadata.allowOnly({ pooling_type: [...GGUF_HEADS.keys()] });
  return GGUF_HEADS[Number(metadata.get("pooling_type") ?? 0)];
}

const MODULES = ["Transformer", "Pooling", "Normalize"];

/** By `pooling_mode`, and by the flag that older checkpoints set in its place. */
const POOLINGS: Readonly<Record<string, Pooling>> = {
  mean: "mean",
  mean_tokens: "mean",
  cls: "first",
  cls_token: "first",
  lasttoken: "last",
  max: "max",
  max_tokens: "max",
};

/** The folder of each module, by the name of its class. */
async function readModules(file: ModelFile): Promise<Map<string, string>> {
  const text = await readText(file);
  let modules: unknown;
  try {
    modules = JSON.parse(text);
  } catch (cause) {
    throw corrupt(file, "is not JSON.", cause);
  }
  if (!Array.isArray(modules) || !modules.every(isObject)) throw corrupt(file, "is not a list of modules.");
  return new Map(
    modules.map(({ type, path }) => {
      const name = String(type).replace(/^sentence_transformers\..*\./, "");
      if (MODULES.includes(name)) return [name, String(path)];
      throw unsupported(`${quote(file.label)} has the module ${quote(type)}; supported: ${MODULES.join(", ")}.`);
    }),
  );
}

function poolingOf({ label }: ModelFile, json: Record<string, unknown>): Pooling {
  const flagged = Object.keys(json).filter((key) => key.startsWith("pooling_mode_") && json[key]);
  const modes = [json.pooling_mode ?? flagged.map((key) => key.slice("pooling_mode_".length))].flat();
  return Settings.of(label, { pooling_mode: modes.join(" and ") }).pick("pooling_mode", POOLINGS);
}

async function optionalSettings(folder: Folder, name: string): Promise<Settings> {
  const file = await folder.open(name);
  return Settings.of(file?.label ?? name, file ? await readJson(file) : {});
}

function promptsOf(model: Settings): Pick<EmbeddingConfig, "prompts" | "defaultPrompt"> {
  const listed = model.get("prompts") ?? {};
  if (!isObject(listed) || !Object.values(listed).every((prompt) => typeof prompt === "string")) {
    throw model.invalid("prompts", "an object of texts");
  }
  const prompts = listed as Record<string, string>;
  const key = "default_prompt_name";
  return { prompts, defaultPrompt: model.has(key) ? model.pick(key, prompts) : undefined };
}

/** Reads the files that sentence-transformers saves beside a model, if the folder has them. */
export async function sentenceHead(folder: Folder): Promise<Head | undefined> {
  const list = await folder.open("modules.json");
  if (!list) return undefined;
  const modules = await readModules(list);
  const path = modules.get("Pooling");
  if (path === undefined || !staysInside(path)) throw corrupt(list, "has no Pooling module inside the model's folder.");
  const poolingFile = await requireFile(folder, `${path}/config.json`, "which says how the model pools");
  const pooling = await readJson(poolingFile);
  const encoder = await optionalSettings(folder, "sentence_bert_config.json");
  // Newer checkpoints leave the length to the tokenizer.
  const length =
    encoder.optionalPositive("max_seq_length") ??
    (await optionalSettings(folder, "tokenizer_config.json")).optionalPositive("model_max_length");
  const embedding = {
    pooling: poolingOf(poolingFile, pooling),
    normalize: modules.has("Normalize"),
    skipsPrompt: pooling.include_prompt === false,
    lowercase: encoder.flag("do_lower_case"),
    maxTokens: length,
    ...promptsOf(await optionalSettings(folder, "config_sentence_transformers.json")),
  };
  return { task: "embed", embedding };
}
