import { BLOCK_FORMATS } from "@plumbline/vocab";
import { BOOLEAN, checkOptions, integer, ofType, oneOf, type Rule, SIGNAL } from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";
import type { Formats } from "./assign.js";
import { MIXES, type Mix } from "./mixes.js";

/** `download` and `quantize` count bytes; `calibrate` counts tokens, in proportion to the layers done, and `measure` runs of the model. */
export interface QuantizeProgress {
  readonly phase: "download" | "calibrate" | "measure" | "quantize";
  readonly loaded: number;
  readonly total: number;
}

export interface QuantizeOptions {
  /** The GGUF file to write. Only a dry run does without it. */
  readonly out?: string;
  /** A float or block format, or one of llama.cpp's mixes; `q4_k_m` by default. */
  readonly type?: string;
  /** Gives every matrix the type's own format, where a mix would give some a better one. */
  readonly pure?: boolean;
  /** In place of `type`: the most bytes that the file may have. Formats then follow measured sensitivity. */
  readonly maxBytes?: number;
  /** Formats by pattern: whole parts of a matrix's name, with `*` for anything. A later pattern wins. */
  readonly overrides?: Readonly<Record<string, string>>;
  /** Text to run the model on. Each matrix is then rounded so that its outputs on such text change least. */
  readonly calibration?: string;
  /** The most tokens of that text that are used; 8,192 by default. */
  readonly calibrationTokens?: number;
  /** In place of `calibration`: the bytes of an importance matrix that `llama-imatrix` wrote, as a GGUF or a `.dat`. */
  readonly imatrix?: Uint8Array;
  /** Chooses the formats and reports them, but writes nothing. */
  readonly dryRun?: boolean;
  /** By default, one for each core. */
  readonly threads?: number;
  /** Where the model runs while it is calibrated and measured. */
  readonly backend?: "auto" | "gpu" | "cpu" | "reference";
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: QuantizeProgress) => void;
  /** Hears what a user should know, such as a format that did not fit. By default `console.error`. */
  readonly onNotice?: (notice: string) => void;
}

const MAX_THREADS = 256;
const FORMATS = ["f32", "f16", "bf16", ...BLOCK_FORMATS] as const;
const TYPES = Object.keys(MIXES) as (keyof typeof MIXES)[];

const RULES: Record<keyof QuantizeOptions, Rule> = {
  out: { expected: "a path", accepts: (value) => typeof value === "string" && value !== "" },
  type: ofType("string"),
  pure: BOOLEAN,
  maxBytes: integer(1),
  overrides: ofType("object"),
  calibration: ofType("string"),
  calibrationTokens: integer(1),
  imatrix: { expected: "a Uint8Array", accepts: (value) => value instanceof Uint8Array },
  dryRun: BOOLEAN,
  threads: integer(1, MAX_THREADS),
  backend: oneOf("auto", "gpu", "cpu", "reference"),
  signal: SIGNAL,
  onProgress: ofType("function"),
  onNotice: ofType("function"),
};

/** llama.cpp writes these names in capitals, so case does not count. */
function named<Name extends string>(what: string, given: string, names: readonly Name[]): Name {
  const found = names.find((name) => name === String(given).toLowerCase());
  if (found) return found;
  const problem = `${what} is ${quote(given)}; expected one of ${names.join(", ")}.`;
  throw new LlmError("bad-option", problem, "use one of those.");
}

/** Checks every option, and reads those that name formats. */
export function readOptions(options: QuantizeOptions): { mix: Mix; overrides: Formats } {
  checkOptions(options, RULES);
  const { out, dryRun, type, pure, maxBytes, overrides = {} } = options;
  if (out === undefined && !dryRun) {
    throw new LlmError("bad-option", "There is no file to write.", "name one as out, or ask for a dry run.");
  }
  if (maxBytes !== undefined && (type !== undefined || pure)) {
    throw new LlmError("bad-option", "Both a type and a size are given; a size chooses the types.", "leave one out.");
  }
  if (options.imatrix && options.calibration !== undefined) {
    const problem = "Both a text to calibrate on and an importance matrix are given.";
    throw new LlmError("bad-option", problem, "leave out the importance matrix: the text gives a better model.");
  }
  const mix: Mix = MIXES[named("The type", type ?? "q4_k_m", TYPES)];
  return {
    mix: pure ? { fileType: mix.fileType, format: mix.format } : mix,
    overrides: new Map(
      Object.entries(overrides).map(([pattern, format]) => [
        pattern,
        named(`The override of ${quote(pattern)}`, format, FORMATS),
      ]),
    ),
  };
}
