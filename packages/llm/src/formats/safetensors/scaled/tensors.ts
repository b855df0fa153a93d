import { quote } from "../../../base/errors.js";
import { corrupt } from "../../../hub/files.js";
import { unsupported } from "../../settings.js";
import { byName, expectPlainName, type Tensor } from "../../tensor.js";
import { type Entry, floatTensor, isFloat, valueCount } from "../header.js";
import { integerTensors } from "../integers/tensors.js";
import type { Quantization } from "../scheme.js";
import { type Scales, scaledTensor, scalesTensor } from "./matrix.js";

/** What the tools call each part of a module, after its name. */
const PARTS = {
  scales: ["weight_scale", "weight_scale_inv", "scale_inv"],
  globalScale: ["weight_global_scale", "weight_scale_2"],
  inputScale: ["input_scale", "activation_scale", "input_global_scale"],
};
type Part = keyof typeof PARTS;

const PART_NAME = new RegExp(`[._](${Object.values(PARTS).flat().join("|")})$`);
/** The zero points of symmetric formats, and the scales of a cache: its format here follows the policy. */
const UNUSED = /\.((weight|input)_zero_point|(q|k|v|kv|prob)_scale)$/;
const CODES = /\.weight(_packed)?$/;

/** The scales that go with one tensor of codes. */
class Module {
  readonly name: string;
  /** Stacked experts are bare parameters, whose scales' names continue theirs. */
  readonly #isBare: boolean;

  constructor(
    readonly codes: Entry,
    private readonly entries: ReadonlyMap<string, Entry>,
  ) {
    this.name = codes.name.replace(CODES, "");
    this.#isBare = this.name === codes.name;
  }

  get weightName(): string {
    return this.#isBare ? this.name : `${this.name}.weight`;
  }

  #namesOf(part: Part): string[] {
    return PARTS[part].map((ending) => `${this.name}${this.#isBare ? "_" : "."}${ending}`);
  }

  find(part: Part): Entry | undefined {
    return this.#namesOf(part).flatMap((name) => this.entries.get(name) ?? [])[0];
  }

  require(part: Part): Scales {
    const entry = this.find(part);
    if (entry) return { entry, isInverse: entry.name.endsWith("_global_scale") };
    throw corrupt(
      this.codes.file,
      `has no ${PARTS[part].join(" or ")} for ${quote(this.name)}, which its quantization_config needs.`,
    );
  }
}

function inputScales(module: Module): Tensor {
  const scales = module.require("inputScale");
  const found = valueCount(scales.entry.shape);
  const experts = valueCount(module.codes.shape.slice(0, -2));
  if (found === 1 || found === experts) return scalesTensor(scales, found);
  throw corrupt(scales.entry.file, `has ${found} scales in ${quote(scales.entry.name)}; expected one a matrix.`);
}

function quantizedTensor(module: Module, quantization: Quantization): Tensor {
  const { codes } = module;
  expectPlainName(codes.name);
  const scales = module.require("scales");
  const scheme = quantization(module.name, valueCount(scales.entry.shape) <= valueCount(codes.shape.slice(0, -2)));
  if (!scheme)
    throw corrupt(codes.file, `has codes for ${quote(module.name)}, which its quantization_config leaves out.`);
  if ("packing" in scheme) {
    const found = `${quote(codes.name)} as ${quote(codes.dtype)}`;
    throw corrupt(codes.file, `has ${found}; its quantization_config needs integers packed into words.`);
  }
  const { weights: format, activations, isCalibrated } = scheme;
  const levels = format.startsWith("nvfp4/")
    ? { groupScales: scales.entry, scales: module.require("globalScale") }
    : { scales };
  const tensor = scaledTensor(module.weightName, { format, codes, ...levels });
  if (!activations) return tensor;
  return { ...tensor, activations: { format: activations, ...(isCalibrated && { scales: inputScales(module) }) } };
}

/** A module that the config ignores is stored as floats, with no scales. */
function ignoredTensor(module: Module): Tensor {
  if (!module.find("scales")) return floatTensor(module.codes);
  const problem = `${quote(module.name)} has scales, but its weights are floats that were never quantized with them.`;
  throw unsupported(problem, "save the checkpoint compressed.");
}

/** A quantized checkpoint's tensors, each matrix of codes joined with its scales. */
export function scaledTensors(
  all: readonly Entry[],
  quantization: Quantization,
  owner: { readonly label: string },
): Tensor[] {
  const entries = byName(all, owner);
  const integers = integerTensors(entries, quantization);
  const others = integers.others
    .filter(({ name }) => !PART_NAME.test(name) && !UNUSED.test(name))
    .map((entry) => new Module(entry, entries))
    .map((module) => {
      const hasCodes = module.codes.dtype === "F8_E4M3" || module.codes.dtype === "U8";
      if (hasCodes) return quantizedTensor(module, quantization);
      return isFloat(module.codes) ? ignoredTensor(module) : floatTensor(module.codes);
    });
  return [...integers.tensors, ...others];
}
