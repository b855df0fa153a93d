import type { Format } from "@plumbline/vocab";
import type { IntegerBits } from "@plumbline/vocab/internal";

export const MODELOPT_CONFIG = "hf_quant_config.json";

/** Unsigned integers packed into words, with a scale for each group of a row. */
export interface IntegerScheme {
  /** Whose arrangement of tensors it is. `gptq` stores each zero less one, and `gptq_v2` as it is. */
  readonly packing: "gptq" | "gptq_v2" | "awq" | "compressed-tensors" | "mlx";
  readonly bits: IntegerBits;
  /** Absent where a row is one group. */
  readonly group?: number;
  /** Whether there are no zeros, and the middle code stands for 0. */
  readonly isCentred?: boolean;
}

/** How a checkpoint says that one module is quantized to FP8 or NVFP4. */
export interface Scheme {
  readonly weights: Format;
  /** Absent where only the weights are. */
  readonly activations?: Format;
  /** Whether the checkpoint holds a scale for the activations. */
  readonly isCalibrated?: boolean;
}

/** `hasOneScale` tells a matrix with a single scale from others, for configs that leave that out. */
export type Quantization = (module: string, hasOneScale: boolean) => Scheme | IntegerScheme | undefined;
