import { LlmError, quote } from "../base/errors.js";
import type { Folder } from "./files.js";

export const CONFIG = "config.json";
export const SAFETENSORS = "model.safetensors";
export const SAFETENSORS_INDEX = "model.safetensors.index.json";

const SHARD = /-\d{5}-of-(\d{5})(\.\w+)$/;

export function shardCount(name: string): number | undefined {
  const count = name.match(SHARD)?.[1];
  return count === undefined ? undefined : Number(count);
}

/** The name of another shard of the same model, counted from 1; an unsharded name is left as it is. */
export function shardName(name: string, number: number): string {
  return name.replace(SHARD, `-${String(number).padStart(5, "0")}-of-$1$2`);
}

/** The quantizations that llama.cpp takes from a repository when none is named, best first. */
const USUAL_TAGS = ["Q4_K_M", "Q8_0"];
export const QUANTIZATION = /(?<![a-z0-9])([it]?q\d(_[a-z0-9]+)*|b?f(16|32)|(mx|nv)fp4(_moe)?)(?![a-z0-9])/gi;
/** The names by which llama.cpp knows a draft model for speculative decoding. */
const DRAFT = /(mtp|dflash|eagle3|dspark)-[^/]*$/;

/** A GGUF that holds a model's vision tower. */
export function isProjector(name: string): boolean {
  return /(^|\/)(?!\.)[^/]*mmproj[^/]*\.gguf$/i.test(name);
}

/** A hidden file, a vision projector, or an importance matrix; a model made with one also names its quantization. */
function isCompanion(name: string): boolean {
  const file = name.slice(name.lastIndexOf("/") + 1);
  return (
    /(^|\/)\./.test(name) || /mmproj|imatrix\.gguf$/i.test(file) || (/imatrix/i.test(file) && !file.match(QUANTIZATION))
  );
}

/** The first shard of each model with this extension, in the folder's order. */
export function modelsAmong(names: readonly string[], extension: string): string[] {
  const files = names.filter((name) => name.endsWith(extension) && !isCompanion(name));
  const targets = files.filter((name) => !DRAFT.test(name));
  const firstOfEach = new Map<string, string>();
  for (const name of targets.length > 0 ? targets : files) {
    const known = firstOfEach.get(shardName(name, 1));
    if (known === undefined || name < known) firstOfEach.set(shardName(name, 1), name);
  }
  return [...firstOfEach.values()];
}

/**
 * A tag is whole words: `Q4_K` is not one of `m-Q4_K_M.gguf`, nor `F16` of `m-BF16.gguf`. A name that ends with it comes
 * before one that has it in the middle, and of `m-Q4_K_M` and `m-UD-Q4_K_M` the plainer one wins.
 */
function withTag(models: readonly string[], tag: string): string | undefined {
  const wanted = tag.replace(/\.gguf$/i, "").replace(/[^\w-]/g, "\\$&");
  const endsWith = new RegExp(`(^|[^a-z0-9])${wanted}\\.gguf$`, "i");
  const contains = new RegExp(`(^|[-./])${wanted}[-./]`, "i");
  const unsharded = (name: string): string => name.replace(SHARD, "$2");
  const ending = models.filter((name) => endsWith.test(unsharded(name)));
  return ending.sort((a, b) => a.length - b.length)[0] ?? models.find((name) => contains.test(unsharded(name)));
}

/** A short tag that picks a GGUF out of `names`: its quantization if that will do, or else the end of its name. */
export function tagOf(name: string, names: readonly string[]): string {
  const models = modelsAmong(names, ".gguf");
  const stem = name.replace(SHARD, "$2").replace(/^.*\/|\.gguf$/g, "");
  const ends = [...stem.matchAll(/[-.]/g)].map(({ index }) => stem.slice(index + 1)).reverse();
  const tags = [...(stem.match(QUANTIZATION) ?? []).reverse(), ...ends, stem, ...name.split("/").slice(0, -1)];
  return tags.find((tag) => withTag(models, tag) === shardName(name, 1)) ?? stem;
}

/**
 * The file that a folder's model starts from. Safetensors come first, unless a tag asks for a GGUF. Of several GGUFs, a
 * repository gives the one that llama.cpp would take, and a folder on disk gives none.
 */
export function chooseEntries(
  folder: Pick<Folder, "label" | "names">,
  choice: { tag?: string; isRepo?: boolean } = {},
): string[] {
  const { names, label } = folder;
  if (!names) return [CONFIG];
  const ggufs = modelsAmong(names, ".gguf");
  const held = `it has ${ggufs.length > 0 ? ggufs.slice(0, 40).map(quote).join(", ") : "no GGUF file"}`;
  if (choice.tag) {
    const tagged = withTag(ggufs, choice.tag);
    if (tagged) return [tagged];
    const fix = ggufs.length > 0 ? "name one of those after the colon." : "drop the colon, and use `quant`.";
    throw new LlmError("model-not-found", `${quote(label)} has no GGUF for ${quote(choice.tag)}; ${held}.`, fix);
  }

  const standard = [SAFETENSORS, SAFETENSORS_INDEX].find((name) => names.includes(name));
  const others = modelsAmong(names, ".safetensors").filter((name) => !name.includes("/"));
  const safetensors = standard ?? (others.length === 1 ? others[0] : undefined);
  if (safetensors && (names.includes(CONFIG) || ggufs.length === 0)) return [safetensors];
  if (ggufs.length > 1 && !choice.isRepo) {
    throw new LlmError("bad-option", `${quote(label)} holds several models; ${held}.`, "give the file that you want.");
  }
  if (ggufs.length > 0) return [USUAL_TAGS.map((tag) => withTag(ggufs, tag)).find(Boolean) ?? ggufs[0]];
  const other = names.find((name) => /\.(bin|pth?|onnx|h5|safetensors)$/.test(name));
  const found = other ? `has ${quote(other)}, but no` : "has no";
  const problem = `${quote(label)} ${found} ${SAFETENSORS}, ${SAFETENSORS_INDEX} or GGUF file.`;
  throw new LlmError("not-a-model", problem, "give a model in one of those formats, converting it if need be.");
}
