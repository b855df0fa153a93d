import { misspelt } from "./errors.js";

export const PRECISIONS = ["bf16", "f16", "f32", "e4m3", "e2m1", "i8", "i16"] as const;
export type Precision = (typeof PRECISIONS)[number];

const PLAIN_FORMATS = ["bf16", "f16", "f32", "i32"] as const;

/** ggml's block formats that are both encoded and decoded, by their lower-case names. */
export const BLOCK_FORMATS = [
  "q4_0",
  "q4_1",
  "q5_0",
  "q5_1",
  "q8_0",
  "q2_k",
  "q3_k",
  "q4_k",
  "q5_k",
  "q6_k",
  "iq4_nl",
  "iq4_xs",
  "tq1_0",
  "tq2_0",
  "mxfp4",
  "nvfp4",
] as const;
export type BlockFormat = (typeof BLOCK_FORMATS)[number];

/** ggml's other weight formats. Models run in them, but nothing here encodes to them. */
export const DECODE_ONLY_FORMATS = [
  "iq1_s",
  "iq1_m",
  "iq2_xxs",
  "iq2_xs",
  "iq2_s",
  "iq3_xxs",
  "iq3_s",
  "q1_0",
  "q2_0",
  "f8_e4m3",
] as const;
export type DecodeOnlyFormat = (typeof DECODE_ONLY_FORMATS)[number];

/**
 * Blocks that carry a safetensors matrix to the kernels without loss: this many values, a multiple of 32, after the
 * scale that they share. No file or pipeline names one. FP8 and NVFP4 have an f32 scale. Integers are centred; or with
 * `z`, less a stored zero; or with `b`, plus a stored bias.
 */
export type CarrierFormat =
  `${"fp8" | "nvfp4"}_${number}` | `int${IntegerBits}${"" | "z" | "b"}_${"f32" | "f16" | "bf16"}_${number}`;
export type IntegerBits = 2 | 3 | 4 | 5 | 6 | 8;
/** The sizes that published FP8 and NVFP4 checkpoints need, largest first. The CPU has tuned kernels for these. */
export const CARRIER_FORMATS = ["fp8_128", "fp8_64", "nvfp4_128", "nvfp4_64"] as const satisfies CarrierFormat[];

/** A block format that a program has given to `registerBlockFormat` of `@plumbline/codecs`. */
export type CustomFormat = `custom_${string}`;

/** How many values share one scale. `channel` and `block` are for weights only. */
export type Granularity = "tensor" | "token" | "channel" | `g${number}` | `block${number}x${number}`;

/** A format is its own canonical spelling, so formats compare with `===`. */
export type Format =
  | (typeof PLAIN_FORMATS)[number]
  | BlockFormat
  | DecodeOnlyFormat
  | CustomFormat
  | `${"fp8" | "int8"}/${Granularity}`
  | `${"nvfp4" | "mxfp4" | `int${IntegerBits}`}/g${number}`
  | "int15/g32"
  | "int13/g128";

const COUNT = "[1-9][0-9]{0,8}";
const ANY_SCALED = new RegExp(`^(?:(?:fp8|int8)/(?:tensor|token|g${COUNT})|(?:(?:nv|mx)fp4|int[2-6])/g${COUNT})$`);
const WEIGHT_SCALED = new RegExp(`^(?:fp8|int8)/(?:channel|block${COUNT}x${COUNT})$`);

export function isOneOf<T extends string>(list: readonly T[], text: string): text is T {
  return (list as readonly string[]).includes(text);
}

export function parsePrecision(text: string): Precision {
  if (!isOneOf(PRECISIONS, text)) throw misspelt("a precision", text, PRECISIONS);
  return text;
}

export function parseFormat(text: string, use: "activation" | "weight" = "activation"): Format {
  if (isOneOf(PLAIN_FORMATS, text) || isOneOf(BLOCK_FORMATS, text)) return text;
  if (isOneOf(DECODE_ONLY_FORMATS, text)) return text;
  if (use === "activation" && (text === "int15/g32" || text === "int13/g128")) return text;
  if (/^custom_\w+$/.test(text)) return text as CustomFormat;
  if (ANY_SCALED.test(text) || (use === "weight" && WEIGHT_SCALED.test(text))) return text as Format;
  const scales = use === "weight" ? "tensor|token|channel|g<n>|block<r>x<c>" : "tensor|token|g<n>";
  throw misspelt(use === "weight" ? "a weight format" : "an activation format", text, [
    ...PLAIN_FORMATS,
    `fp8/(${scales})`,
    `int8/(${scales})`,
    "nvfp4/g<n>",
    "mxfp4/g<n>",
    ...BLOCK_FORMATS,
    ...(use === "weight" ? [...DECODE_ONLY_FORMATS, "int(2…6)/g<n>"] : []),
  ]);
}

/** Whether values of this format come with scales. */
export function isQuantized(format: Format | CarrierFormat): boolean {
  return !isOneOf(PLAIN_FORMATS, format);
}

/** The precision in which an activation of this format enters a matmul. */
export function operandPrecision(format: Format): Precision {
  if (isOneOf(PRECISIONS, format)) return format;
  if (format.startsWith("int8/")) return "i8";
  if (format === "int15/g32" || format === "int13/g128") return "i16";
  if (format.startsWith("fp8/")) return "e4m3";
  if (/^(nv|mx)fp4\//.test(format)) return "e2m1";
  throw misspelt("a format for a matmul's activations", format, [
    "bf16",
    "f16",
    "f32",
    "int8/…",
    "fp8/…",
    "nvfp4/…",
    "mxfp4/…",
  ]);
}
