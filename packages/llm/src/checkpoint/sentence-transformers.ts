// Reads the files that sentence-transformers saves beside a model: its modules after the transformer, and its prompts.
import { isObject } from "../base/checks.js";
import { quote } from "../base/errors.js";
import { floatTensor, readSafetensors } from "../formats/safetensors/header.js";
import { Settings, unsupported } from "../formats/settings.js";
import type { Tensor } from "../formats/tensor.js";
import { CONFIG, SAFETENSORS } from "../hub/choose.js";
import { corrupt, type Folder, type ModelFile, readJson, readText, requireFile, staysInside } from "../hub/files.js";
import type { Dense, Head, InputConfig, Pooling } from "../models/parts/head.js";

/** The head that a folder states, with the weights that its modules keep in files of their own. */
export interface StatedHead {
  readonly head?: Head;
  readonly tensors?: readonly Tensor[];
  readonly files?: readonly ModelFile[];
}

interface Module {
  /** Of its class. */
  readonly name: string;
  readonly path: string;
}

const MODULES = ["Transformer", "Pooling", "Dense", "Normalize", "LogitScore"];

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

const TANH = "torch.nn.modules.activation.Tanh";
const IS_TANH = { "torch.nn.modules.linear.Identity": false, [TANH]: true };

async function readModules(file: ModelFile): Promise<Module[]> {
  const text = await readText(file);
  let modules: unknown;
  try {
    modules = JSON.parse(text);
  } catch (cause) {
    throw corrupt(file, "is not JSON.", cause);
  }
  if (!Array.isArray(modules) || !modules.every(isObject)) throw corrupt(file, "is not a list of modules.");
  return modules.map(({ type, path }) => {
    const name = String(type).replace(/^sentence_transformers\..*\./, "");
    if (MODULES.includes(name)) return { name, path: String(path) };
    throw unsupported(`${quote(file.label)} has the module ${quote(type)}; supported: ${MODULES.join(", ")}.`);
  });
}

function moduleFile(folder: Folder, { name, path }: Module, file: string): Promise<ModelFile> {
  if (!staysInside(path)) throw corrupt(folder, `has no ${name} module inside the model's folder.`);
  return requireFile(folder, `${path}/${file}`, `a file of its ${name} module`);
}

async function moduleSettings(folder: Folder, module: Module): Promise<Settings> {
  const file = await moduleFile(folder, module, CONFIG);
  return Settings.of(file.label, await readJson(file));
}

async function optionalSettings(folder: Folder, name: string): Promise<Settings> {
  const file = await folder.open(name);
  return Settings.of(file?.label ?? name, file ? await readJson(file) : {});
}

async function readPooling(folder: Folder, module: Module): Promise<{ pooling: Pooling; skipsPrompt: boolean }> {
  const file = await moduleFile(folder, module, CONFIG);
  const json = await readJson(file);
  const flagged = Object.keys(json).filter((key) => key.startsWith("pooling_mode_") && json[key]);
  const modes = [json.pooling_mode ?? flagged.map((key) => key.slice("pooling_mode_".length))].flat();
  const pooling = Settings.of(file.label, { pooling_mode: modes.join(" and ") }).pick("pooling_mode", POOLINGS);
  return { pooling, skipsPrompt: json.include_prompt === false };
}

/** A GGUF names the module by its place in the list. */
async function readDense(
  folder: Folder,
  module: Module,
  index: number,
): Promise<Dense & Required<Omit<StatedHead, "head">>> {
  const settings = await moduleSettings(folder, module);
  const pooled = ["sentence_embedding"];
  settings.allowOnly({ use_residual: [false], module_input_name: pooled, module_output_name: pooled });
  const tanh = settings.pick("activation_function", IS_TANH, TANH);
  const file = await moduleFile(folder, module, SAFETENSORS);
  const name = `dense_${index}`;
  const stored = (await readSafetensors(file, /^$/)).map(floatTensor);
  if (settings.flag("bias", true) !== stored.some((tensor) => tensor.name === "linear.bias")) {
    throw corrupt(file, `disagrees with ${quote(settings.label)} on whether there is a bias.`);
  }
  const tensors = stored.map((tensor) => ({ ...tensor, name: `${name}.${tensor.name.replace(/^linear\./, "")}` }));
  return { module: name, tanh, tensors, files: [file] };
}

async function readInputConfig(folder: Folder, model: Settings, encoder: Settings): Promise<InputConfig> {
  const listed = model.get("prompts") ?? {};
  if (!isObject(listed) || !Object.values(listed).every((prompt) => typeof prompt === "string")) {
    throw model.invalid("prompts", "an object of texts");
  }
  const prompts = listed as Record<string, string>;
  const key = "default_prompt_name";
  // Newer checkpoints leave the length to the tokenizer.
  const maxTokens =
    encoder.optionalPositive("max_seq_length") ??
    (await optionalSettings(folder, "tokenizer_config.json")).optionalPositive("model_max_length");
  const defaultPrompt = model.has(key) ? model.pick(key, prompts) : undefined;
  return { prompts, defaultPrompt, maxTokens, lowercase: encoder.flag("do_lower_case") };
}

function answersOf(settings: Settings): number[] {
  return ["true_token_id", ...(settings.has("false_token_id") ? ["false_token_id"] : [])].map((key) =>
    settings.get(key) === 0 ? 0 : settings.count(key),
  );
}

/** `list` is modules.json. Only the transformer's own config says that it `classifies`, as a cross-encoder does. */
export async function sentenceHead(
  folder: Folder,
  list: ModelFile | undefined,
  classifies: boolean,
): Promise<StatedHead> {
  const modules = list ? await readModules(list) : [{ name: "Transformer", path: "" }];
  const order = modules.map(({ name }) => name).join(", ");
  const model = await optionalSettings(folder, "config_sentence_transformers.json");
  const encoder = await optionalSettings(folder, "sentence_bert_config.json");
  const input = await readInputConfig(folder, model, encoder);

  const isPrompted = order === "Transformer, LogitScore";
  // With a `message`, every text goes through the chat template.
  const modalities = encoder.section("modality_config");
  if (isPrompted) modalities.section("message").allowOnly({ format: ["flat"] });
  else modalities.allowOnly({ message: [] });
  encoder.allowOnly({ query_expansion: [] });

  if (order === "Transformer" && classifies) return { head: { task: "score", scoring: input } };
  if (isPrompted) {
    const answers = answersOf(await moduleSettings(folder, modules[1]));
    const variables = encoder.section("processing_kwargs").get("chat_template");
    const templateVariables = isObject(variables) ? variables : undefined;
    return { head: { task: "score", scoring: { ...input, answers, templateVariables } } };
  }
  if (!/^Transformer, Pooling(, Dense)*(, Normalize)?$/.test(order)) {
    const supported = "Transformer, then Pooling with any Dense and Normalize, or else LogitScore";
    throw unsupported(`${quote(list?.label)} has the modules ${quote(order)}; supported: ${supported}.`);
  }
  if (model.get("model_type") === "CrossEncoder")
    throw unsupported("A cross-encoder with a Pooling module is not supported.");
  const pooling = await readPooling(folder, modules[1]);
  const layers = await Promise.all(
    modules.flatMap((module, index) => (module.name === "Dense" ? readDense(folder, module, index) : [])),
  );
  const dense = layers.map(({ module, tanh }) => ({ module, tanh }));
  return {
    head: { task: "embed", embedding: { ...input, ...pooling, dense, normalize: order.endsWith("Normalize") } },
    tensors: layers.flatMap(({ tensors }) => tensors),
    files: layers.flatMap(({ files }) => files),
  };
}
