import type { Format } from "@plumbline/vocab";

/** How a checkpoint says that one module is quantized. */
export interface Scheme {
  readonly weights: Format;
  /** Absent where only the weights are. */
  readonly activations?: Format;
  /** Whether the checkpoint holds a scale for the activations. */
  readonly isCalibrated?: boolean;
}

/** `hasOneScale` tells a matrix with a single scale from others, for configs that leave that out. */
export type Quantization = (module: string, hasOneScale: boolean) => Scheme | undefined;
