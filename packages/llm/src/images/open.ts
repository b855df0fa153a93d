import { isObject } from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { Settings } from "../formats/settings.js";
import { readJson } from "../hub/files.js";
import { PROCESSOR_FILES } from "../hub/projector.js";
import type { TowerGeometry } from "../models/parts/vision.js";
import { Images } from "./images.js";
import { readProcessor, settingsInProjector } from "./read-processor.js";

/** As in transformers, a section of the first file comes before the whole of the second. */
async function settingsInFolder(checkpoint: Checkpoint): Promise<Settings> {
  const [joint, alone] = PROCESSOR_FILES;
  for (const name of PROCESSOR_FILES) {
    const file = await checkpoint.fetchBeside(name);
    if (!file) continue;
    const json = await readJson(file);
    const settings = Settings.of(file.label, json);
    if (name === alone) return settings;
    if (isObject(json.image_processor)) return settings.section("image_processor");
  }
  const problem = `${quote(checkpoint.name)} has no ${alone}, nor an image_processor in a ${joint}, to say how images are resized.`;
  throw new LlmError("missing-file", problem, "keep all of the model's files together, under their own names.");
}

export async function openImages(checkpoint: Checkpoint, tower: TowerGeometry, imageTokens?: number): Promise<Images> {
  const settings = tower.stated ? settingsInProjector(tower.stated) : await settingsInFolder(checkpoint);
  return new Images(readProcessor(settings, tower, imageTokens), tower);
}
