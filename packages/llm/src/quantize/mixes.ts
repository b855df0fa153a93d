import type { WeightFormat } from "@plumbline/ir";
import type { CarrierFormat, CustomFormat, DecodeOnlyFormat } from "@plumbline/vocab/internal";

/** Where a matrix stands among the model's others of its kind. */
export interface Place {
  readonly index: number;
  readonly count: number;
  /** Query heads for each key-value head. */
  readonly sharing: number;
}

/** What a GGUF can be written in. */
export type GgufFormat = Exclude<WeightFormat, CarrierFormat | CustomFormat | DecodeOnlyFormat>;

type Choice = WeightFormat | ((place: Place) => WeightFormat | false);

export type Kind = "head" | "table" | "value" | "attentionOutput" | "down";

/** One of llama.cpp's file types: a format for most matrices, and better ones for some kinds. */
export interface Mix extends Partial<Record<Kind, Choice>> {
  /** Its `general.file_type`. */
  readonly fileType: number;
  readonly format: WeightFormat;
}

function inFirst(share: number, { index, count }: Place): boolean {
  return index < Math.floor(count * share);
}

/** The first and last eighth of the layers, and every third one between. */
function q6kAtIntervals(place: Place): WeightFormat | false {
  const isThird = (place.index - Math.floor(place.count / 8)) % 3 === 2;
  return (inFirst(1 / 8, place) || !inFirst(7 / 8, place) || isThird) && "q6_k";
}

function q5kAtStart(place: Place): WeightFormat | false {
  return inFirst(1 / 8, place) && "q5_k";
}

const NON_LINEAR: Partial<Mix> = { head: "q6_k", value: ({ sharing }) => sharing >= 4 && "q5_k", down: q5kAtStart };

const Q3_K_M: Mix = {
  fileType: 12,
  format: "q3_k",
  head: "q6_k",
  value: ({ index }) => (index < 2 ? "q5_k" : "q4_k"),
  attentionOutput: "q4_k",
  down: (place) => (inFirst(1 / 16, place) ? "q5_k" : "q4_k"),
};
const Q4_K_M: Mix = { fileType: 15, format: "q4_k", head: "q6_k", value: q6kAtIntervals, down: q6kAtIntervals };
const Q5_K_M: Mix = { ...Q4_K_M, fileType: 17, format: "q5_k" };

/** Every format names a mix too. As in llama.cpp, a k-quant's bare name means its medium mix. */
export const MIXES = {
  f32: { fileType: 0, format: "f32" },
  f16: { fileType: 1, format: "f16" },
  bf16: { fileType: 32, format: "bf16" },
  q8_0: { fileType: 7, format: "q8_0" },
  q6_k: { fileType: 18, format: "q6_k" },
  q5_1: { fileType: 9, format: "q5_1", head: "q6_k" },
  q5_0: { fileType: 8, format: "q5_0", head: "q6_k" },
  q5_k: Q5_K_M,
  q5_k_m: Q5_K_M,
  q5_k_s: { fileType: 16, format: "q5_k", head: "q6_k" },
  q4_1: { fileType: 3, format: "q4_1", head: "q6_k" },
  q4_0: { fileType: 2, format: "q4_0", head: "q6_k" },
  q4_k: Q4_K_M,
  q4_k_m: Q4_K_M,
  q4_k_s: { fileType: 14, format: "q4_k", head: "q6_k", value: ({ index }) => index < 4 && "q5_k", down: q5kAtStart },
  iq4_nl: { ...NON_LINEAR, fileType: 25, format: "iq4_nl" },
  iq4_xs: { ...NON_LINEAR, fileType: 30, format: "iq4_xs" },
  nvfp4: { fileType: 39, format: "nvfp4", head: "q6_k" },
  mxfp4: { fileType: 38, format: "mxfp4", head: "q6_k" },
  q3_k: Q3_K_M,
  q3_k_l: { fileType: 13, format: "q3_k", head: "q6_k", value: "q5_k", attentionOutput: "q5_k", down: "q5_k" },
  q3_k_m: Q3_K_M,
  q3_k_s: { fileType: 11, format: "q3_k", head: "q6_k" },
  q2_k: {
    fileType: 10,
    format: "q2_k",
    head: "q6_k",
    value: ({ sharing }) => (sharing >= 4 ? "q4_k" : "q3_k"),
    attentionOutput: "q3_k",
    down: "q3_k",
  },
  tq2_0: { fileType: 37, format: "tq2_0", head: "q6_k", table: "q4_k" },
  tq1_0: { fileType: 36, format: "tq1_0", head: "q6_k", table: "q4_k" },
} as const satisfies Record<GgufFormat, Mix> & Record<string, Mix>;

/** What stands in for a format whose blocks do not divide a row: one with blocks of 32 that is at least as good. */
export const STAND_INS: Partial<Record<WeightFormat, WeightFormat>> = {
  q6_k: "q8_0",
  q5_k: "q5_1",
  q4_k: "q5_0",
  iq4_xs: "iq4_nl",
  nvfp4: "iq4_nl",
  q3_k: "iq4_nl",
  q2_k: "iq4_nl",
  tq2_0: "q4_0",
  tq1_0: "q4_0",
};
