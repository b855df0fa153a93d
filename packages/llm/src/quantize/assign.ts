import { storageOf } from "@plumbline/codecs";
import type { Weight, WeightFormat } from "@plumbline/ir";
import { isQuantized } from "@plumbline/vocab/internal";
import { LlmError, quote } from "../base/errors.js";
import { tensorBytes } from "../formats/tensor.js";
import { layerOf, type ModelConfig } from "../models/parts/config.js";
import { type Kind, type Mix, STAND_INS } from "./mixes.js";

/** Small tables and gates with more than one row, which llama.cpp reads only as floats. */
const KEPT_AS_FLOATS =
  /_norm\.|^position_embd\.|^token_types\.|^cls\.|\.ffn_gate_inp|\.(ssm|ple)_conv1d\.|\.shortconv\.conv\./;

const KINDS: readonly [RegExp, Kind][] = [
  [/^output\./, "head"],
  [/^(per_layer_)?token_embd\./, "table"],
  // llama.cpp does not quantize this one, so it gets the best format of the mix.
  [/^per_layer_model_proj\./, "head"],
  [/\.attn_(v|qkv)\./, "value"],
  [/\.attn_output\./, "attentionOutput"],
  [/\.ffn_down/, "down"],
];

/** A format for each tensor, by name. */
export type Formats = Map<string, WeightFormat>;

export function isMatrix({ name, rows }: Weight): boolean {
  return rows > 1 && name.endsWith(".weight") && !KEPT_AS_FLOATS.test(name);
}

export function fits({ columns }: Weight, format: WeightFormat): boolean {
  return columns % storageOf(format).blockValues === 0;
}

/** The format if its blocks divide the rows; or else its stand-in, or else f16. */
export function fitting(weight: Weight, format: WeightFormat): WeightFormat {
  return [format, STAND_INS[format]].find((each) => each && fits(weight, each)) ?? "f16";
}

/** A tensor's name without its layer. */
export function moduleOf({ name }: Weight): string {
  return name.replace(/^blk\.\d+\./, "");
}

/** Experts that were trained in MXFP4 would only lose by a second rounding to more bits. */
export function isNativeMxfp4({ name, format }: Weight): boolean {
  return format === "mxfp4" && name.includes("_exps.");
}

function noWider(matrix: Weight, wanted: WeightFormat): WeightFormat {
  const format = fitting(matrix, wanted);
  return isNativeMxfp4(matrix) && isQuantized(wanted) && tensorBytes({ ...matrix, format }) > tensorBytes(matrix)
    ? "mxfp4"
    : wanted;
}

/** What a mix asks for each matrix, whether or not it fits. */
export function mixFormats(matrices: readonly Weight[], mix: Mix, config: ModelConfig): Formats {
  const [{ heads, kvHeads }] = config.layers;
  const isTied = !matrices.some(({ name }) => name === "output.weight");
  const formatOf = (matrix: Weight): WeightFormat => {
    const kind = KINDS.find(([pattern]) => pattern.test(matrix.name))?.[1];
    const choice = kind && mix[kind === "table" && isTied ? "head" : kind];
    if (typeof choice !== "function") return choice ?? mix.format;
    const layers = matrices.filter((other) => moduleOf(other) === moduleOf(matrix)).map(layerOf);
    const index = layers.filter((layer) => layer < layerOf(matrix)).length;
    return choice({ index, count: layers.length, sharing: heads / kvHeads }) || mix.format;
  };
  return new Map(matrices.map((matrix) => [matrix.name, noWider(matrix, formatOf(matrix))]));
}

/** Whether a pattern is some whole parts of the name, where `*` stands for anything. */
function matches(pattern: string, name: string): boolean {
  const dotted = `.${name}.`;
  let at = 0;
  return `.${pattern}.`.split("*").every((piece) => {
    const found = dotted.indexOf(piece, at);
    at = found + piece.length;
    return found >= 0;
  });
}

/** The formats that overrides ask for. Where two patterns match a matrix, the later one wins. */
export function overriddenFormats(matrices: readonly Weight[], overrides: Formats): Formats {
  const formats: Formats = new Map();
  for (const [pattern, format] of overrides) {
    const matched = matrices.filter(({ name }) => matches(pattern, name));
    if (matched.length === 0) {
      const modules = [...new Set(matrices.map(moduleOf))].join(", ");
      const problem = `The override ${quote(pattern)} matches no matrix; the model has ${modules}.`;
      throw new LlmError("bad-option", problem, "name whole parts of a matrix's name, such as ffn_down or blk.0.");
    }
    for (const { name } of matched) formats.set(name, format);
  }
  return formats;
}

/** What a user should know about these choices: a line for each format that did not fit, and for a second rounding. */
export function remarksOn(matrices: readonly Weight[], wanted: Formats): string[] {
  const misfits = new Map<string, Weight[]>();
  for (const matrix of matrices) {
    const format = wanted.get(matrix.name);
    if (!format || fits(matrix, format)) continue;
    const need = `${format} needs a multiple of ${storageOf(format).blockValues}`;
    const reason = `rows of ${matrix.columns} values, and ${need}: using ${fitting(matrix, format)}.`;
    misfits.set(reason, [...(misfits.get(reason) ?? []), matrix]);
  }
  const remarks = [...misfits].map(([reason, [first, ...more]]) =>
    more.length === 0 ? `${first.name} has ${reason}` : `${first.name} and ${more.length} more have ${reason}`,
  );
  if (matrices.some(({ name, format }) => isQuantized(format) && (format !== "mxfp4" || wanted.get(name) !== format))) {
    remarks.push("The model is quantized already, and errors add up: its float weights would give a better result.");
  }
  return remarks;
}
