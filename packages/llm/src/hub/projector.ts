// Which of the files beside a GGUF model holds its vision tower.
import { isProjector, modelsAmong, QUANTIZATION } from "./choose.js";

/** What a transformers folder says of its image processor. */
export const PROCESSOR_FILES = ["processor_config.json", "preprocessor_config.json"] as const;

/** Half precision is what towers are trained in, and half the download of f32. */
const PREFERRED = [/(?<!b)f16/i, /bf16/i, /q8_0/i, /f32/i];

function split(path: string): [folder: string, file: string] {
  const start = path.lastIndexOf("/") + 1;
  return [path.slice(0, start), path.slice(start)];
}

/** The words of a file's name that say which model it is of. */
function stemOf(path: string): string {
  const words = split(path)[1]
    .replace(/(-\d{5}-of-\d{5})?\.gguf$/i, "")
    .replace(QUANTIZATION, "")
    .toLowerCase()
    .split(/[^a-z0-9]+/);
  return words.filter((word) => !["", "mmproj", "model", "ud", "i1"].includes(word)).join(" ");
}

/**
 * The projector that is named after the model, or else after none. One that is named otherwise is taken only if the
 * model has no neighbour whose it could be. It lies in the model's folder or, in a repository, above it.
 */
export function chooseProjector(model: string, names: readonly string[]): string | undefined {
  const [stem, [folder]] = [stemOf(model), split(model)];
  const isAlone = modelsAmong(names, ".gguf").every((name) => stemOf(name) === stem);
  const likeness = (name: string): number => {
    const own = stemOf(name);
    if (own === "") return 1;
    return `${stem} `.startsWith(`${own} `) ? 1 + own.length : isAlone ? 0 : -1;
  };
  const precision = (name: string): number => [...PREFERRED, /./].findIndex((pattern) => pattern.test(split(name)[1]));
  return names
    .filter((name) => isProjector(name) && folder.startsWith(split(name)[0]) && likeness(name) >= 0)
    .sort(
      (a, b) =>
        split(b)[0].length - split(a)[0].length ||
        likeness(b) - likeness(a) ||
        precision(a) - precision(b) ||
        (a < b ? -1 : 1),
    )[0];
}

/** For a folder that cannot be listed, as under a URL: what the usual converters and publishers call it. */
export function usualProjectors(model: string): string[] {
  return [`mmproj-${model}`, "mmproj.gguf", "mmproj-F16.gguf", "mmproj-model-f16.gguf"];
}
