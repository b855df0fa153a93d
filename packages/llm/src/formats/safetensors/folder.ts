import { isObject } from "../../base/checks.js";
import { quote } from "../../base/errors.js";
import { CONFIG, SAFETENSORS, SAFETENSORS_INDEX, shardCount, shardName } from "../../hub/choose.js";
import { corrupt, type Folder, type ModelFile, readJson, readText, requireFile, staysInside } from "../../hub/files.js";
import type { Settings } from "../settings.js";
import type { TextSource } from "../source.js";
import type { Tensor } from "../tensor.js";
import { floatTensor, isFloat, readSafetensors } from "./header.js";
import { mxfp4Tensors } from "./mxfp4.js";
import { MODELOPT_CONFIG } from "./scheme.js";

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

export function textIn(folder: Folder): TextSource {
  const reader =
    <T>(parse: (file: ModelFile) => Promise<T>) =>
    async (name: string): Promise<T | undefined> => {
      const file = await folder.open(name);
      return file && parse(file);
    };
  return { kind: "files", read: reader(readText), readJson: reader(readJson) };
}

/** The weights under their stored names, less those that are `ignored`. `entry` is a weights file, an index, or the config. */
export async function openWeights(
  folder: Folder,
  entry: string,
  config: Settings,
  ignored: RegExp,
): Promise<{ tensors: Tensor[]; files: ModelFile[]; companions: string[] }> {
  const isMxfp4 = config.section("quantization_config").get("quant_method") === "mxfp4";
  const scaled = () => import("./scaled/on-use.js");
  const isConfigured = !isMxfp4 && (config.has("quantization") || config.has("quantization_config"));
  const configured = isConfigured ? (await scaled()).quantizationIn(config) : undefined;
  const names = await weightFileNames(folder, entry);
  const files: ModelFile[] = [];
  for (const [index, name] of names.entries()) {
    files.push(await requireFile(folder, name, `shard ${index + 1} of ${names.length}`));
  }
  const entries = (await Promise.all(files.map((file) => readSafetensors(file, ignored)))).flat();
  const quantization =
    configured ?? (entries.every(isFloat) ? undefined : await (await scaled()).quantizationBeside(folder));
  const tensors = isMxfp4
    ? mxfp4Tensors(entries)
    : quantization
      ? (await scaled()).scaledTensors(entries, quantization, folder)
      : entries.map(floatTensor);
  return { tensors, files, companions: COMPANIONS.filter((name) => folder.names?.includes(name)) };
}
