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

/** One name for each model with this extension, leaving out the companions that share it. */
function modelsAmong(names: readonly string[], extension: string): string[] {
  const files = names.filter((name) => name.endsWith(extension) && !/(^|\/)(\.|mmproj)|imatrix\.gguf$/i.test(name));
  const firstOfEach = new Map(
    files
      .toSorted()
      .reverse()
      .map((name) => [shardName(name, 1), name]),
  );
  return [...firstOfEach.values()].sort();
}

/** `Q4_K` is not a tag of `model-Q4_K_M.gguf`. Of `m-Q4_K_M` and `m-UD-Q4_K_M`, the plainer name wins. */
function withTag(models: readonly string[], tag: string): string | undefined {
  const wanted = tag.toLowerCase().replace(/\.gguf$/, "");
  const matches = models.filter((name) => {
    const stem = name.toLowerCase().replace(SHARD, "$2").slice(0, -".gguf".length);
    return stem.endsWith(wanted) && !/[a-z0-9]$/.test(stem.slice(0, -wanted.length));
  });
  return matches.sort((a, b) => a.length - b.length)[0];
}

/** The shortest end of a GGUF's name that picks it out of `names`, such as `Q4_K_M`. */
export function tagOf(name: string, names: readonly string[]): string {
  const models = modelsAmong(names, ".gguf");
  const stem = name.replace(SHARD, "$2").replace(/^.*\/|\.gguf$/g, "");
  const ends = [...stem.matchAll(/[-.]/g)].map(({ index }) => stem.slice(index + 1)).reverse();
  return ends.find((end) => withTag(models, end) === shardName(name, 1)) ?? stem;
}

/** The file that a folder's model starts from. Safetensors come first, unless a tag asks for a GGUF. */
export function chooseEntries(folder: Folder, choice: { tag?: string; fallbackTag?: string } = {}): string[] {
  const { names, label } = folder;
  if (!names) return [CONFIG];
  const ggufs = modelsAmong(names, ".gguf");
  const held = `it has ${ggufs.length > 0 ? ggufs.slice(0, 40).map(quote).join(", ") : "no GGUF file"}`;
  if (choice.tag) {
    const tagged = withTag(ggufs, choice.tag);
    if (tagged) return [tagged];
    const fix = ggufs.length > 0 ? "name one of those after the colon." : "drop the colon, and use the quant option.";
    throw new LlmError("model-not-found", `${quote(label)} has no GGUF for ${quote(choice.tag)}; ${held}.`, fix);
  }

  const standard = [SAFETENSORS, SAFETENSORS_INDEX].find((name) => names.includes(name));
  const others = modelsAmong(names, ".safetensors").filter((name) => !name.includes("/"));
  const safetensors = standard ?? (others.length === 1 ? others[0] : undefined);
  if (safetensors && (names.includes(CONFIG) || ggufs.length === 0)) return [safetensors];
  const gguf = ggufs.length === 1 ? ggufs[0] : choice.fallbackTag && withTag(ggufs, choice.fallbackTag);
  if (gguf) return [gguf];
  if (ggufs.length > 0) {
    const fix = choice.fallbackTag ? "pick one, as in owner/repo:Q8_0." : "give the file that you want.";
    throw new LlmError("bad-option", `${quote(label)} holds several models; ${held}.`, fix);
  }
  const other = names.find((name) => /\.(bin|pth?|onnx|h5|safetensors)$/.test(name));
  const found = other ? `has ${quote(other)}, but no` : "has no";
  const problem = `${quote(label)} ${found} ${SAFETENSORS}, ${SAFETENSORS_INDEX} or GGUF file.`;
  throw new LlmError("not-a-model", problem, "give a model in one of those formats, converting it if need be.");
}
