// Reads a processor's settings, from a folder's JSON files or a projector's keys.
import { Settings } from "../formats/settings.js";
import type { TowerGeometry } from "../models/parts/vision.js";
import type { Size } from "./image.js";
import { type Layout, PROCESSORS, type ProcessorKind } from "./processors.js";
import type { Filter } from "./resize.js";

export interface Processor extends Pick<ProcessorKind, "placeholder" | "printed" | "imageToken"> {
  readonly filter: Filter;
  /** As a `Tile` has them. */
  readonly levels: Float32Array;
  layOut(picture: Size): Layout;
}

/** By Pillow's numbers. */
const RESAMPLINGS: Readonly<Record<number, Filter>> = { 1: "lanczos", 2: "bilinear", 3: "bicubic" };

function filterOf(settings: Settings, fallback: Filter): Filter {
  settings.allowOnly({ resample: Object.keys(RESAMPLINGS).map(Number) });
  return RESAMPLINGS[settings.get("resample") as number] ?? fallback;
}

function perChannel(settings: Settings, key: string, fallback: readonly number[], mustBePositive = false): number[] {
  const value = settings.get(key) ?? fallback;
  const values: unknown[] = Array.isArray(value) ? value : [value, value, value];
  const isValid = (each: unknown): each is number => Number.isFinite(each) && (!mustBePositive || Number(each) > 0);
  if (values.length === 3 && values.every(isValid)) return values;
  throw settings.invalid(key, `three ${mustBePositive ? "positive " : ""}numbers`);
}

/** Rounded where transformers rounds: it folds the rescaling into the mean and the deviation, in 32 bits. */
function levelsOf(settings: Settings, { normalizes, mean, std }: ProcessorKind["defaults"]): Float32Array {
  const { fround } = Math;
  const factor = settings.flag("do_rescale", true) ? settings.positive("rescale_factor", 1 / 255) : 1;
  if (!settings.flag("do_normalize", normalizes)) {
    return Float32Array.from({ length: 3 * 256 }, (_, index) => (index % 256) * fround(factor));
  }
  const unscaled = (value: number): number => fround(fround(value) * fround(1 / factor));
  const means = perChannel(settings, "image_mean", mean ?? [0.5, 0.5, 0.5]).map(unscaled);
  const deviations = perChannel(settings, "image_std", std ?? [0.5, 0.5, 0.5], true).map(unscaled);
  return Float32Array.from(
    { length: 3 * 256 },
    (_, index) => fround((index % 256) - means[index >> 8]) / deviations[index >> 8],
  );
}

/** A projector's keys, under the names that a folder's files have for them. */
export function settingsInProjector(stated: (key: string) => unknown): Settings {
  return Settings.of("the mmproj file", {
    do_normalize: true,
    image_mean: stated("image_mean"),
    image_std: stated("image_std"),
    min_pixels: stated("image_min_pixels"),
    max_pixels: stated("image_max_pixels"),
    size: { longest_edge: stated("preproc_image_size") },
  });
}

export function readProcessor(settings: Settings, tower: TowerGeometry, imageTokens?: number): Processor {
  const { type, placeholder, printed, imageToken, defaults, read } = PROCESSORS[tower.processor];
  const named = settings.get("image_processor_type");
  if (named !== undefined && !type.test(String(named))) throw settings.unsupported("image_processor_type");
  settings.allowOnly({ do_resize: [true], do_center_crop: [false] });
  return {
    placeholder,
    printed,
    imageToken,
    filter: filterOf(settings, defaults.filter),
    levels: levelsOf(settings, defaults),
    layOut: read({ settings, tower, imageTokens }),
  };
}
