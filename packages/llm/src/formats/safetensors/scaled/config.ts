import type { Format } from "@plumbline/vocab";
import { type Folder, readJson } from "../../../hub/files.js";
import { Settings } from "../../settings.js";
import { awq, gptq, mlx } from "../integers/config.js";
import { MODELOPT_CONFIG, type Quantization, type Scheme } from "../scheme.js";
import { compressedTensors } from "./compressed-tensors.js";
import { blockFormat, nvfp4Format, tileOf } from "./sizes.js";

/** transformers' fine-grained FP8, and the older checkpoints with one scale a matrix that share its name. */
function fineGrained(config: Settings): Quantization {
  config.allowOnly({ fmt: ["e4m3"], scale_fmt: ["float"], expert_dtype: ["fp8"] });
  const isCalibrated = config.pick("activation_scheme", { dynamic: false, static: true }, "dynamic");
  const blocks = blockFormat(config, "weight_block_size");
  const [, width] = tileOf(blocks, Infinity, Infinity);
  return (_, hasOneScale) => {
    const isWhole = hasOneScale && !config.has("weight_block_size");
    const dynamic: Format = isWhole ? "fp8/token" : `fp8/g${width}`;
    return {
      weights: isWhole ? "fp8/tensor" : blocks,
      activations: isCalibrated ? "fp8/tensor" : dynamic,
      isCalibrated,
    };
  };
}

const MODELOPT_SCHEMES: Readonly<Record<string, (config: Settings) => Scheme>> = {
  FP8: () => ({ weights: "fp8/tensor", activations: "fp8/tensor", isCalibrated: true }),
  FP8_PER_CHANNEL_PER_TOKEN: () => ({ weights: "fp8/channel", activations: "fp8/token" }),
  FP8_PB_WO: () => ({ weights: "fp8/block128x128" }),
  NVFP4: (config) => ({ weights: nvfp4Format(config), activations: nvfp4Format(config), isCalibrated: true }),
  W4A16_NVFP4: (config) => ({ weights: nvfp4Format(config) }),
};

function modelopt(config: Settings): Quantization {
  const schemeOf = (layer: Settings): Scheme => layer.pick("quant_algo", MODELOPT_SCHEMES)(layer);
  if (config.get("quant_algo") !== "MIXED_PRECISION") {
    const scheme = schemeOf(config);
    return () => scheme;
  }
  const layers = config.section("quantized_layers");
  return (module) => {
    // A mixture's experts may be listed as one.
    const listed = [module, module.replace(/(?<=\.experts)\..*/, "")].find((name) => layers.has(name));
    return listed === undefined ? undefined : schemeOf(layers.section(listed));
  };
}

const METHODS = { "compressed-tensors": compressedTensors, fp8: fineGrained, modelopt, gptq, awq };

/** What a model's `quantization_config` says, if it has one. */
export function quantizationIn(model: Settings): Quantization | undefined {
  if (model.has("quantization")) return mlx(model);
  if (!model.has("quantization_config")) return undefined;
  const config = model.section("quantization_config");
  return config.pick("quant_method", METHODS, config.has("quant_algo") ? "modelopt" : undefined)(config);
}

/** ModelOpt's older exports describe themselves only in a file of their own. */
export async function quantizationBeside(folder: Folder): Promise<Quantization | undefined> {
  const file = await folder.open(MODELOPT_CONFIG);
  return file && modelopt(Settings.of(file.label, await readJson(file)).section("quantization"));
}
