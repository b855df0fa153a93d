import type { BlockFormat, DecodeOnlyFormat } from "@plumbline/vocab/internal";
import type { Codec } from "../contract/codec.js";
import { defineCodec } from "../contract/define.js";
import { floatsFrom } from "../contract/saved-floats.js";
import { wholeCount } from "../errors.js";
import { MAX_FEEDBACK_COLUMNS } from "../feedback/feedback.js";
import { OVERFLOWS } from "../floats/minifloat.js";
import { checkChoice, checkCount } from "../options.js";
import { checkImportance } from "../search/importance.js";
import { decodeValues, encodeValues, storageOf } from "../values.js";
import { feedbackCodec } from "./feedback.js";
import type { OverflowOptions } from "./floats.js";

export interface BlockOptions extends OverflowOptions {
  /** The length of a row. If given, a block never spans two rows: a length that blocks do not divide is refused. */
  readonly columns?: number;
  /**
   * What `train` takes. By default `importance`: a weight for each column, as in `EncodeOptions`. With `inputs`, rows
   * that the matrix multiplies: each rounding's error is then made up for in the columns still to be rounded.
   */
  readonly calibration?: (typeof CALIBRATIONS)[number];
}

const CALIBRATIONS = ["importance", "inputs"] as const;

/** A ggml block format. */
export function blockCodec(
  format: BlockFormat | DecodeOnlyFormat,
  options: BlockOptions,
): Codec<"tensor.f32", "bytes"> {
  const overflow = checkChoice(format, "overflow", options.overflow ?? "native", OVERFLOWS);
  const { blockValues } = storageOf(format);
  const columns = checkCount(format, "columns", options.columns ?? blockValues);
  wholeCount(format, columns, blockValues, "values");
  if (checkChoice(format, "calibration", options.calibration ?? "importance", CALIBRATIONS) === "inputs") {
    return feedbackCodec(format, checkCount(format, "columns", options.columns, MAX_FEEDBACK_COLUMNS), overflow);
  }
  const stateOf = (importance: Float32Array): { importance?: Float32Array } => {
    checkImportance(format, importance);
    return { importance: new Float32Array(importance) };
  };
  return defineCodec({
    name: format,
    input: "tensor.f32",
    output: "bytes",
    training: {
      initial: {},
      fit: stateOf,
      save: ({ importance }) => Array.from(importance ?? []),
      restore(saved) {
        const importance = floatsFrom(saved);
        return importance && stateOf(importance);
      },
    },
    encode(values, { state }) {
      wholeCount(format, values.length, columns, "values");
      return encodeValues(format, values, { ...state, overflow });
    },
    decode: (bytes) => decodeValues(format, bytes),
  });
}
