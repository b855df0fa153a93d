import type { BlockDescription } from "../blocks/description.js";
import { levelsOf, planeShapes } from "../layout/planes.js";

/** What the search needs to know of a format. Each is a global of the same name in `assembly/search/job.ts`. */
export interface Settings {
  readonly lowBits: number;
  readonly highBits: number;
  readonly zero: number;
  readonly hasTable: boolean;
  readonly lowestLevel: number;
  readonly highestLevel: number;
  readonly hasOffset: boolean;
  readonly groupSize: number;
  readonly lowestMultiple: number;
  readonly highestMultiple: number;
  readonly mantissaBits: number;
  readonly smallestNormal: number;
  readonly largestScale: number;
  readonly isWeighted: boolean;
  readonly trials: number;
}

type ScaleFloat = Pick<Settings, "mantissaBits" | "smallestNormal" | "largestScale">;

function scaleFloatOf({ layout, powerOfTwo }: BlockDescription): ScaleFloat {
  // The top exponents are left out, since a level times one of them would overflow an f32.
  if (powerOfTwo) return { mantissaBits: 0, smallestNormal: 2 ** -126, largestScale: 2 ** 124 };
  if (layout.groupScales?.type !== "e4m3") return { mantissaBits: 10, smallestNormal: 2 ** -14, largestScale: 65504 };
  const { factor = 1 } = layout;
  return { mantissaBits: 3, smallestNormal: factor * 2 ** -6, largestScale: factor * 448 };
}

export function settingsOf(description: BlockDescription, isWeighted: boolean): Settings {
  const { layout, search } = description;
  const levels = levelsOf(layout.codes);
  const { low, high, groupScales, superScales } = planeShapes(layout);
  const [lowestLevel, highestLevel] = description.levelRange ?? [Math.min(...levels), Math.max(...levels)];
  const [lowestMultiple, highestMultiple] = description.groupScaleRange ?? [0, 0];
  return {
    lowBits: low.bits,
    highBits: high.bits,
    zero: layout.codes.kind === "affine" ? layout.codes.zero : 0,
    hasTable: layout.codes.kind === "table",
    lowestLevel,
    highestLevel,
    hasOffset: layout.superOffsets !== undefined,
    groupSize: (layout.groupScales ? groupScales : superScales).group,
    lowestMultiple,
    highestMultiple,
    ...scaleFloatOf(description),
    isWeighted,
    trials: isWeighted ? search.weightedTrials : search.trials,
  };
}

/** The least and greatest value that a block can hold, whatever else is in it. */
export function rangeOf(settings: Settings): [number, number] {
  const largest = settings.largestScale * Math.max(1, -settings.lowestMultiple, settings.highestMultiple);
  if (settings.hasOffset) return [-largest, largest * (settings.highestLevel - 1)];
  return [largest * settings.lowestLevel, -largest * settings.lowestLevel];
}

/** Multiples of these, modulo 1, cover a line and a square evenly however few are taken. */
const LINE_STEP = 0.6180339887;
const SQUARE_STEPS = [0.7548776662, 0.569840291];

/** For each trial, the levels on which it puts a group's extremes. The first trial is plain rounding. */
export function aimsOf({ search }: BlockDescription, settings: Settings): number[] {
  const { lowestLevel, highestLevel } = settings;
  const { inward, outward, mirrorEvery = Infinity } = search;
  const width = inward + outward;
  const beyond = (step: number, turn: number): number => ((inward + turn * step * width) % width) - inward;
  const aims: number[] = [];
  for (let trial = 0, mirrored = 0; trial < settings.trials; trial++) {
    if (settings.hasOffset) {
      aims.push(lowestLevel - beyond(SQUARE_STEPS[0], trial), highestLevel + beyond(SQUARE_STEPS[1], trial));
    } else if (lowestLevel === -highestLevel || (trial + 1) % mirrorEvery === 0) {
      aims.push(0, highestLevel + beyond(LINE_STEP, mirrored++));
    } else {
      aims.push(0, lowestLevel - beyond(LINE_STEP, trial - mirrored));
    }
  }
  return aims;
}
