// Reads an adapter that PEFT saved.
import { encodeValues } from "@plumbline/codecs";
import type { StoredModel } from "../checkpoint/checkpoint.js";
import { canonical, knowsModule } from "../checkpoint/transformers.js";
import { floatTensor, readSafetensors } from "../formats/safetensors/header.js";
import { unsupported } from "../formats/settings.js";
import { readValues, type Tensor, transposed } from "../formats/tensor.js";
import { type Folder, type ModelFile, requireFile } from "../hub/files.js";
import type { ModelConfig } from "../models/parts/config.js";
import type { TransformersDialect } from "../models/parts/family.js";
import { readPeftScales } from "./peft-config.js";
import { byModule, factors, MERGE, type StoredAdapter, type Update } from "./stored.js";

export const PEFT_CONFIG = "adapter_config.json";
export const PEFT_WEIGHTS = "adapter_model.safetensors";

/** A saved state dict may still have the adapter's own name, such as `default`, after the part. */
const PARTS =
  /^(?:base_model\.model\.)?(.+?)\.(lora_(?:embedding_)?[AB]|base_layer(?=\.weight$))(?:\.(?!bias)\w+)?(?:\.weight)?$/;

/** What the model's converter does to a matrix is done to the factor that shares the rows, or the columns, that change. */
async function converted(update: Update, dialect: TransformersDialect, config: ModelConfig): Promise<Update[]> {
  const { name, left, right } = update;
  // A converter may cut a matrix in parts, and may add vectors of its own beside it.
  const convert = (tensor: Tensor): Tensor[] =>
    [dialect.convert?.({ ...tensor, name }, config) ?? { ...tensor, name }]
      .flat()
      .filter((part) => part.name === name || part.rows > 1);
  const { columns } = right;
  const numbered = (count: number): Float32Array => new Float32Array(count * columns).map((_, at) => at % columns);
  const read: Tensor["read"] = async (_, count) => encodeValues("f32", numbered(count));
  const probes = convert({ name, format: "f32", rows: left.rows, columns, read });
  const firstRows = await Promise.all(probes.map((probe) => readValues(probe, 0, 1)));
  if (firstRows.every((row) => row.length === columns && row.every((value, column) => value === column))) {
    return convert(left).map((part) => ({ ...update, name: part.name, left: part }));
  }
  if (probes.length === 1 && probes[0].name === name) return [{ ...update, right: convert(right)[0] }];
  throw unsupported(`The adapter changes ${name}, which this model does not run as one matrix.`, MERGE);
}

export async function readPeftAdapter(folder: Folder, file: ModelFile, base: StoredModel): Promise<StoredAdapter> {
  const scaleOf = await readPeftScales(await requireFile(folder, PEFT_CONFIG, "which says how to apply the adapter"));
  const dialects = Object.values(base.family.transformers);
  // Such as a vision tower's, which is never run.
  const isRun = ({ name }: { name: string }): boolean =>
    !dialects.some(({ ignored }) => ignored.test(name.replace(/^base_model\.model\./, "")));
  const modules = byModule((await readSafetensors(file)).filter(isRun).map(floatTensor), PARTS);
  // A GGUF does not say which of its family's dialects it came from.
  const dialect =
    dialects.find((each) => [...modules.keys()].every((module) => knowsModule(each, module))) ?? dialects[0];

  const updates: Update[] = [];
  for (const [module, parts] of modules) {
    const { lora_embedding_A: a, lora_embedding_B: b, base_layer: copy } = parts;
    const pair = a
      ? factors(file, module, transposed(a), b && transposed(b))
      : factors(file, module, parts.lora_B, parts.lora_A);
    const { name } = canonical({ ...pair.left, name: `${module}.weight` }, dialect, base.config);
    const update = { name, ...pair, scale: scaleOf(module, pair.right.rows), copy };
    updates.push(...(await converted(update, dialect, base.config)));
  }
  return { container: "safetensors", file, updates };
}
