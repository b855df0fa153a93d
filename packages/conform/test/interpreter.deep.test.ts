import { interpret } from "@plumbline/ir";
import { SUBGROUP_SIZES } from "@plumbline/ir/internal";
import { describe, expect, it } from "vitest";
import type { Shape } from "../src/cases/define.js";
import { selectShapes } from "../src/cases/index.js";
import { interpretedSubject } from "../src/subjects/subject.js";
import { type Device, expectEveryKernelRight, thinned } from "./support/interpreted.js";
import { complaints, DEVICES, HUGE, resultsOf, shapesWithout, THOROUGH } from "./support/run.js";

const ON_MATRICES = [
  ...["matrices", "matrix_masks", "rising", "softcap", "sinks"].map(
    (suite) => `paged_attention.${suite}:numerics=fast`,
  ),
  "experts:numerics=fast",
];

const ON_ANY_MATRICES = ["linear.odd", "linear.split", "fusion.products:numerics=fast", "experts.gated:numerics=fast"];

/** What each device runs unless the run is thorough: all shapes on one, and on the rest those whose kernels differ. */
const FILTERS: Record<Device, string[]> = {
  portable: [],
  large: [
    "linear.formats:format=q3_k",
    "linear.formats:format=q4_k",
    "experts.gated:numerics=fast",
    "linear.edges",
    "linear.tall",
    "linear.normed",
    "fusion",
    "paged_attention.heads",
    "paged_attention.drafts:window=600",
  ],
  compact: [
    "fusion",
    "rms_norm",
    "qk_norm",
    "paged_attention.fused",
    "paged_attention.quantized",
    "sample:vocabulary=67",
  ],
  matrix: [
    "linear.formats:numerics=fast",
    "linear.odd",
    "linear.tall",
    "linear.split",
    "fusion:numerics=fast",
    ...ON_MATRICES,
  ],
  "small matrix": [
    "linear.odd",
    "linear.edges:numerics=fast",
    "fusion.products:numerics=fast",
    "paged_attention.rising",
    "experts.gated:numerics=fast",
  ],
  apple: [...ON_ANY_MATRICES, "linear.edges:numerics=exact"],
  intel: ON_ANY_MATRICES,
};

describe("the shipped GPU kernels, interpreted", () => {
  it.each(Object.keys(DEVICES) as Device[])(
    "are right and free of hazards on a %s device",
    { timeout: 1_800_000 },
    async (device) => {
      const wanted = selectShapes(THOROUGH ? [] : FILTERS[device]).map(({ id }) => id);
      const shapes: Shape[] = [];
      for (const shape of shapesWithout(HUGE).filter(({ id }) => wanted.includes(id))) {
        shapes.push(THOROUGH ? shape : await thinned(device, shape));
      }
      expect(complaints(await resultsOf(interpretedSubject(DEVICES[device]), shapes))).toEqual([]);
    },
  );

  it.each(["portable", "matrix", "intel"] as const)(
    "keep subnormal scales on a %s device that flushes f16",
    async (device) => {
      const subject = interpretedSubject(DEVICES[device], (program, inputs, options) =>
        interpret(program, inputs, { ...options, flushF16: true }),
      );
      expect(complaints(await resultsOf(subject, selectShapes(["linear.faint", "paged_attention.faint"])))).toEqual([]);
    },
  );

  it.each(SUBGROUP_SIZES)("are right and free of hazards with subgroups of %i", expectEveryKernelRight);
});
