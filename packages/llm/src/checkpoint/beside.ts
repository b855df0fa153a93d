// The files that a model needs only for images. They are found and fetched at the first one.
import { LlmError, quote } from "../base/errors.js";
import type { Folder, Location, ModelFile } from "../hub/files.js";
import { chooseProjector, usualProjectors } from "../hub/projector.js";
import type { Resources } from "../hub/resources.js";

/** A file that the folder lists but cannot open is one that was never fetched. */
export async function openListed(folder: Folder, name: string): Promise<ModelFile | undefined> {
  const file = await folder.open(name);
  if (file || !folder.names?.includes(name) || !folder.isOffline) return file;
  const problem = `${quote(name)}, which ${quote(folder.label)} needs for images, is not in the cache, and the Hub is not to be asked.`;
  throw new LlmError("offline", problem, "pull the model with `images: true` or `--images` while you are online.");
}

/** With a `download` that reports as the model's did. */
function reporting(file: ModelFile, { options }: Resources): ModelFile {
  const report = (loaded: number): void => options.onProgress?.({ phase: "download", loaded, total: file.size });
  return { ...file, read: file.read.bind(file), download: async () => file.download?.(report) };
}

export async function projectorBeside(
  location: Location,
  folder: Folder,
  model: string,
  resources: Resources,
): Promise<ModelFile | undefined> {
  const names = folder.names ?? (await location.list?.());
  const named = location.projector ?? (names && chooseProjector(model, names));
  for (const name of named ? [named] : names ? [] : usualProjectors(model)) {
    const file = await openListed(folder, name);
    if (file) return reporting(file, resources);
  }
  return undefined;
}

export async function givenProjector({ folder, entries }: Location, resources: Resources): Promise<ModelFile> {
  const file = entries.length === 1 && !folder.names?.[1] ? await resources.adopt(folder).open(entries[0]) : undefined;
  if (file) return reporting(file, resources);
  throw new LlmError("bad-option", `The mmproj ${quote(folder.label)} is not one file.`, "give its path, URL or Blob.");
}
