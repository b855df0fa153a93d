// Opens a folder that transformers saved, and gives its tensors the names and values that a GGUF has.
import { encodeValues } from "@plumbline/codecs";
import { LlmError, quote } from "../base/errors.js";
import { openWeights, textIn } from "../formats/safetensors/folder.js";
import { Settings, unsupported } from "../formats/settings.js";
import { textConfig } from "../formats/source.js";
import { byName, readValues, type Tensor, type Tensors, transposed } from "../formats/tensor.js";
import { CONFIG } from "../hub/choose.js";
import { type Folder, readJson, requireFile } from "../hub/files.js";
import type { ModelConfig } from "../models/parts/config.js";
import { withStackedExperts } from "../models/parts/experts.js";
import type { MtpFamily, TransformersDialect } from "../models/parts/family.js";
import { readTransformersConfig } from "../models/parts/from-transformers.js";
import { familiesBy } from "../models/registry.js";
import type { OpenOptions, StoredModel } from "./checkpoint.js";
import { withHead } from "./head.js";

/** What base models, multimodal ones, task heads and `torch.compile` put before a module's name. */
const PREFIXES = ["model", "language_model", "_orig_mod"];

/** What the oldest checkpoints call a norm's parameters. */
const OLD_KINDS: Readonly<Record<string, string>> = { gamma: "weight", beta: "bias" };

/** A layer's number, an expert's, or that of a table's shard. */
const NUMBER = /(?<=\.)\d+(?=\.)|(?<=\.shard_)\d+$/g;

function prefixOf(dialect: TransformersDialect): RegExp {
  return new RegExp(`^((${PREFIXES.concat(dialect.prefix ?? []).join("|")})\\.)+`);
}

export function knowsModule(dialect: TransformersDialect, path: string): boolean {
  return Object.hasOwn(dialect.modules, path.replace(prefixOf(dialect), "").replace(NUMBER, "#"));
}

export function canonical(stored: Tensor, dialect: TransformersDialect, { architecture }: ModelConfig): Tensor {
  const prefix = prefixOf(dialect);
  // Stacked experts and a recurrence's rates are bare parameters, with no `.weight`.
  const [, path = "", kind = "weight"] =
    stored.name.replace(prefix, "").match(/^(.+?)(?:\.(weight|bias|gamma|beta))?$/) ?? [];
  const numbers = path.match(NUMBER) ?? [];
  const module = path.replace(NUMBER, "#");
  const numbered = (name: string): string => name.replace(/#/g, () => numbers.shift() ?? "");
  if (dialect.parameters && Object.hasOwn(dialect.parameters, module)) {
    return { ...stored, name: numbered(dialect.parameters[module]) };
  }
  if (!Object.hasOwn(dialect.modules, module)) {
    throw unsupported(`Tensor ${quote(stored.name)} is not supported: a ${architecture} model has no use for it.`);
  }
  const tensor = dialect.transposed?.test(stored.name) ? transposed(stored) : stored;
  return { ...tensor, name: `${numbered(dialect.modules[module])}.${OLD_KINDS[kind] ?? kind}` };
}

/** No answer depends on an MTP head, so one of another make is left out. Of several layers, the first is enough. */
function withHeadAsLayer(
  tensors: readonly Tensor[],
  { nameAsLayer }: MtpFamily,
  dialect: TransformersDialect,
  config: ModelConfig,
): Tensor[] {
  const layer = `layers.${config.layers.length}.`;
  const head = tensors.flatMap((tensor) => {
    const name = nameAsLayer(tensor.name, config);
    return name?.startsWith(layer) ? { ...tensor, name } : [];
  });
  const modules = head.map(({ name }) => name.replace(/\.(weight|bias)$/, ""));
  const isKnown = modules.includes(`${layer}fc`) && modules.every((module) => knowsModule(dialect, module));
  const model = tensors.filter(({ name }) => nameAsLayer(name, config) === undefined);
  return isKnown && config.head.task === "generate" ? [...model, ...head] : model;
}

function disagreement(problem: string, { label }: { label: string }): LlmError {
  const fix = "use the config that belongs to these weights.";
  return new LlmError("corrupt-model", `The weights disagree with ${quote(label)}: ${problem}.`, fix);
}

/** Graphs use the biases that they find, so these must be the ones that the config asks for. */
function reconcileBiases(tensors: Map<string, Tensor>, biased: readonly string[], settings: Settings): void {
  for (const name of tensors.keys()) {
    const module = name.replace(/\.\w+$/, "");
    const wanted = biased.includes(module.replace(/^blk\.\d+\./, ""));
    if (wanted === tensors.has(`${module}.bias`)) continue;
    // AutoGPTQ gives every matrix a bias, which is zeros where the model has none.
    if (!wanted && settings.section("quantization_config").get("quant_method") === "gptq") continue;
    const state = wanted ? "missing" : "present";
    throw disagreement(`${module}.bias is ${state}, against its model_type, attention_bias or mlp_bias`, settings);
  }
}

/** Likewise for the head. */
function reconcileHead(tensors: Map<string, Tensor>, settings: Settings): void {
  const head = tensors.get("output.weight");
  const isTied = settings.flag("tie_word_embeddings");
  if (!isTied && !head) throw disagreement("tie_word_embeddings is not true, but lm_head.weight is missing", settings);
  if (isTied && head && !tensors.has("token_embd.weight")) {
    tensors.delete(head.name);
    tensors.set("token_embd.weight", { ...head, name: "token_embd.weight" });
  }
}

/** The rows of a language model's head for a reranker's answers, which are all that a GGUF keeps of it. */
function answerRows(tensors: Tensors, answers: readonly number[], settings: Settings): Tensor {
  const head = tensors.get("output.weight") ?? tensors.get("token_embd.weight");
  if (!head || answers.some((token) => token >= head.rows)) {
    throw disagreement(`its head has no rows for the LogitScore module's tokens, ${answers.join(" and ")}`, settings);
  }
  async function read(firstRow: number, rowCount: number): Promise<Uint8Array> {
    const rows = await Promise.all(
      answers.slice(firstRow, firstRow + rowCount).map((token) => readValues(head as Tensor, token, 1)),
    );
    return encodeValues("f32", Float32Array.from(rows.flatMap((row) => [...row])));
  }
  return { name: "cls.output.weight", format: "f32", rows: answers.length, columns: head.columns, read };
}

/** `entry` is a weights file, an index of them, or the config. */
export async function openTransformers(folder: Folder, entry: string, options: OpenOptions): Promise<StoredModel> {
  const configFile = await requireFile(folder, CONFIG, "which says what model the weights are for");
  const json = await readJson(configFile);
  const { load, architectures } = Settings.of(configFile.label, json).pick("model_type", familiesBy("modelTypes"));
  const { default: family } = await load();
  const dialect = family.transformers[json.model_type as string];
  const settings = Settings.of(configFile.label, { ...dialect.defaults, ...textConfig(json) });
  const list = await folder.open("modules.json");
  const classifies = String(settings.get("architectures")).endsWith("ForSequenceClassification");
  const stated =
    list || classifies ? await (await import("./sentence-transformers.js")).sentenceHead(folder, list, classifies) : {};
  const architecture = architectures[0] ?? json.model_type;
  const fromJson = withHead(family, stated.head, options, (head) =>
    readTransformersConfig(settings, family, dialect, { architecture, head }),
  );
  const { head } = fromJson;

  const unused = head.task === "score" ? [dialect.ignored] : [dialect.ignored, dialect.scoringOnly ?? []].flat();
  const ignored = new RegExp(unused.map(({ source }) => source).join("|"));
  const { tensors: found, files, companions } = await openWeights(folder, entry, settings, ignored);
  const named = (family.mtp ? withHeadAsLayer(found, family.mtp, dialect, fromJson) : found).map((tensor) =>
    canonical(tensor, dialect, fromJson),
  );
  const converted = { config: fromJson, tensors: named.flatMap((each) => dialect.convert?.(each, fromJson) ?? each) };
  const { config, tensors: finished } = (await dialect.finish?.(converted, settings, files)) ?? converted;
  const separate = byName(finished, folder);
  reconcileBiases(separate, dialect.biased(settings), settings);
  const answers = head.task === "score" ? head.scoring.answers : undefined;
  if (head.task === "generate" || answers) reconcileHead(separate, settings);
  const headTensors = answers ? [answerRows(separate, answers, settings)] : (stated.tensors ?? []);
  const tensors = byName([...withStackedExperts([...separate.values()], config), ...headTensors], folder);
  return {
    container: "safetensors",
    family,
    config,
    tensors,
    text: textIn(folder),
    files: [...files, ...(stated.files ?? [])],
    companions,
  };
}
