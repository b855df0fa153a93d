import { LlmError, quote } from "../../base/errors.js";
import type { TextSource } from "../../checkpoint/checkpoint.js";
import { sentenceEmbedding } from "../../checkpoint/embedding.js";
import { FAMILIES } from "../../checkpoint/families/index.js";
import { unsupported } from "../../checkpoint/settings.js";
import { CONFIG, SAFETENSORS, SAFETENSORS_INDEX, shardCount, shardName } from "../../hub/choose.js";
import {
  corrupt,
  type Folder,
  isObject,
  type ModelFile,
  readJson,
  readText,
  requireFile,
  staysInside,
} from "../../hub/files.js";
import { MODELOPT_CONFIG, quantizationBeside, quantizationIn } from "../scaled/config.js";
import { scaledTensors } from "../scaled/tensors.js";
import { byName, type StoredModel, type Tensor, transposed } from "../tensor.js";
import { readTransformersConfig, type TransformersConfig } from "./config.js";
import { floatTensor, isFloat, readSafetensors } from "./header.js";

/** Fetched with the weights, so that a model that has loaded once can do everything offline. */
const COMPANIONS = [
  "tokenizer.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "generation_config.json",
  "chat_template.jinja",
  "chat_template.json",
  "additional_chat_templates/tool_use.jinja",
  MODELOPT_CONFIG,
];

/** What base models, multimodal ones, task heads and `torch.compile` put before a module's name. */
const PREFIX = /^((model|language_model|transformer|backbone|bert|_orig_mod)\.)+/;

/** What the first BERT checkpoints call a norm's parameters. */
const OLD_KINDS: Readonly<Record<string, string>> = { gamma: "weight", beta: "bias" };

/** A layer's number, or an expert's. */
const NUMBER = /(?<=\.)\d+(?=\.)/g;

async function shardsInIndex(index: ModelFile): Promise<string[]> {
  const { weight_map: map } = await readJson(index);
  if (!isObject(map)) throw corrupt(index, "has no weight_map.");
  const names = [...new Set(Object.values(map))].map((name) => {
    if (typeof name === "string" && staysInside(name)) return name;
    throw corrupt(index, `names the file ${quote(name)}; expected one inside the model's folder.`);
  });
  return names.sort();
}

async function weightFileNames(folder: Folder, entry: string): Promise<string[]> {
  if (entry === CONFIG && (await folder.open(SAFETENSORS))) return [SAFETENSORS];
  if (entry.endsWith(".json")) {
    const index = entry.endsWith(".index.json") ? entry : SAFETENSORS_INDEX;
    return shardsInIndex(await requireFile(folder, index, `which lists the weights where there is no ${SAFETENSORS}`));
  }
  return Array.from({ length: shardCount(entry) || 1 }, (_, index) => shardName(entry, index + 1));
}

function canonical(stored: Tensor, { dialect, config }: TransformersConfig): Tensor {
  // Stacked experts and a recurrence's rates are bare parameters, with no `.weight`.
  const [, path = "", kind = "weight"] =
    stored.name.replace(PREFIX, "").match(/^(.+?)(?:\.(weight|bias|gamma|beta))?$/) ?? [];
  const numbers = path.match(NUMBER) ?? [];
  const module = path.replace(NUMBER, "#");
  const numbered = (name: string): string => name.replace(/#/g, () => numbers.shift() ?? "");
  if (dialect.parameters && Object.hasOwn(dialect.parameters, module)) {
    return { ...stored, name: numbered(dialect.parameters[module]) };
  }
  if (!Object.hasOwn(dialect.modules, module)) {
    throw unsupported(`Tensor ${quote(stored.name)} is not supported: a ${config.family} model has no use for it.`);
  }
  const tensor = dialect.transposed?.test(stored.name) ? transposed(stored) : stored;
  return { ...tensor, name: `${numbered(dialect.modules[module])}.${OLD_KINDS[kind] ?? kind}` };
}

function disagreement(problem: string, { label }: { label: string }): LlmError {
  const fix = "use the config that belongs to these weights.";
  return new LlmError("corrupt-model", `The weights disagree with ${quote(label)}: ${problem}.`, fix);
}

/** Architectures use the biases that they find, so these must be the ones that the config asks for. */
function reconcileBiases(tensors: Map<string, Tensor>, { dialect, settings }: TransformersConfig): void {
  const biased = dialect.biased(settings);
  for (const name of tensors.keys()) {
    const module = name.replace(/\.\w+$/, "");
    const wanted = biased.includes(module.replace(/^blk\.\d+\./, ""));
    if (wanted === tensors.has(`${module}.bias`)) continue;
    const state = wanted ? "missing" : "present";
    throw disagreement(`${module}.bias is ${state}, against its model_type, attention_bias or mlp_bias`, settings);
  }
}

/** Likewise for the head. */
function reconcileHead(tensors: Map<string, Tensor>, { settings }: TransformersConfig): void {
  const head = tensors.get("output.weight");
  const isTied = settings.flag("tie_word_embeddings");
  if (!isTied && !head) throw disagreement("tie_word_embeddings is not true, but lm_head.weight is missing", settings);
  if (isTied && head && !tensors.has("token_embd.weight")) {
    tensors.delete(head.name);
    tensors.set("token_embd.weight", { ...head, name: "token_embd.weight" });
  }
}

function textIn(folder: Folder): TextSource {
  const reader =
    <T>(parse: (file: ModelFile) => Promise<T>) =>
    async (name: string): Promise<T | undefined> => {
      const file = await folder.open(name);
      return file && parse(file);
    };
  return { kind: "files", read: reader(readText), readJson: reader(readJson) };
}

/** `entry` is a weights file, an index of them, or the config. */
export async function openSafetensors(folder: Folder, entry: string): Promise<StoredModel> {
  const configFile = await requireFile(folder, CONFIG, "which says what model the weights are for");
  const model = readTransformersConfig(configFile.label, await readJson(configFile));
  const configured = quantizationIn(model.settings);

  const names = await weightFileNames(folder, entry);
  const files: ModelFile[] = [];
  for (const [index, name] of names.entries()) {
    files.push(await requireFile(folder, name, `shard ${index + 1} of ${names.length}`));
  }
  const entries = (await Promise.all(files.map((file) => readSafetensors(file, model.dialect.ignored)))).flat();
  const quantization = configured ?? (entries.every(isFloat) ? undefined : await quantizationBeside(folder));
  const stored = quantization ? scaledTensors(entries, quantization, folder) : entries.map(floatTensor);
  const tensors = byName(
    stored
      .map((tensor) => canonical(tensor, model))
      .map((tensor) => model.dialect.convert?.(tensor, model.config) ?? tensor),
    folder,
  );
  const config = { ...model.config, embedding: await sentenceEmbedding(folder) };
  reconcileBiases(tensors, model);
  if (!config.embedding && !FAMILIES[config.family].isEncoder) reconcileHead(tensors, model);
  const companions = COMPANIONS.filter((name) => folder.names?.includes(name));
  return { container: "safetensors", config, tensors, text: textIn(folder), files, companions };
}
