import { quote } from "../../../base/errors.js";
import { corrupt } from "../../../hub/files.js";
import { unsupported } from "../../settings.js";
import { expectPlainName, outputsOf, type Tensor } from "../../tensor.js";
import type { Entry } from "../header.js";
import type { IntegerScheme, Quantization } from "../scheme.js";
import { byColumnMatrix } from "./by-column.js";
import { compressedMatrix, mlxMatrix } from "./by-row.js";
import { carriedIntegers, type IntegerMatrix } from "./carry.js";
import { Module } from "./module.js";

/** What each tool calls a module's codes, and how to read the module. */
const PACKINGS: Record<IntegerScheme["packing"], [codes: string, read: (module: Module) => IntegerMatrix]> = {
  gptq: ["qweight", byColumnMatrix],
  gptq_v2: ["qweight", byColumnMatrix],
  awq: ["qweight", byColumnMatrix],
  "compressed-tensors": ["weight_packed", compressedMatrix],
  mlx: ["weight", mlxMatrix],
};

const CODES = /^(.+)\.(qweight|weight_packed|weight)$/;
const MLX_EXPERTS = ".switch_mlp.";

/** MLX stacks a layer's experts under a name of its own. They get the names that transformers has for each. */
function byExpert(tensor: Tensor, { shape }: Entry): Tensor[] {
  if (shape.length !== 3 || !tensor.name.includes(MLX_EXPERTS)) return [tensor];
  const [experts, rows] = shape;
  return Array.from({ length: experts }, (_, expert) =>
    outputsOf(tensor, tensor.name.replace(MLX_EXPERTS, `.experts.${expert}.`), expert * rows, rows),
  );
}

/** Where MLX has turned a convolution's axes, it may have changed other weights too, such as Qwen3.5's norms. */
function refuseConvolutions(entries: readonly Entry[]): void {
  const turned = entries.find(({ name, shape }) => /conv(1d)?\.weight$/.test(name) && shape[2] === 1);
  if (!turned) return;
  const problem = `${quote(turned.name)} is a convolution as MLX rearranges it, which is not supported.`;
  throw unsupported(problem, "use a GGUF of the model, or its checkpoint for transformers.");
}

/** Each matrix of packed integers, joined with its scales; and the entries that are no part of one. */
export function integerTensors(
  entries: ReadonlyMap<string, Entry>,
  quantization: Quantization,
): { tensors: Tensor[]; others: Entry[] } {
  const modules = [...entries.values()].flatMap((codes) => {
    const [, name, part] = codes.name.match(CODES) ?? [];
    if (!name || (codes.dtype !== "I32" && codes.dtype !== "U32")) return [];
    expectPlainName(codes.name);
    const scheme = quantization(name, false);
    if (scheme && "packing" in scheme && PACKINGS[scheme.packing][0] === part)
      return new Module(name, codes, scheme, entries);
    throw corrupt(codes.file, `has integer codes in ${quote(codes.name)}, which its config does not describe.`);
  });
  const tensors = modules.flatMap((module) =>
    byExpert(carriedIntegers(`${module.name}.weight`, PACKINGS[module.scheme.packing][1](module)), module.codes),
  );
  const used = new Set(modules.flatMap((module) => [...module.used]));
  const others = [...entries.values()].filter((entry) => !used.has(entry));
  if (modules.some(({ scheme }) => scheme.packing === "mlx")) refuseConvolutions(others);
  return { tensors, others };
}
