import { BLOCK_FORMATS } from "@plumbline/vocab";
import { LlmError, quote } from "../base/errors.js";
import { labelOf } from "./client.js";

export interface HubName {
  readonly repo: string;
  /** A branch, a Git tag or a commit. Absent for `main`. */
  readonly revision?: string;
  /** Picks one of the repository's GGUF files. */
  readonly tag?: string;
}

/** As Ollama, Python's client and a browser's address bar write a repository. */
const HUB_PREFIX = /^(hf:\/\/|(https:\/\/)?(hf|huggingface)\.co\/)/i;
const HUB_NAME = /^(\w[\w.-]*\/\w[\w.-]*)\/?(?::([\w.-]+))?(?:@(\w[\w.-]*(?:\/\w[\w.-]*)*))?(?::([\w.-]+))?$/;

/** Reads `owner/repo[@revision][:tag]`. It gives `undefined` for what can only be a path or a URL. */
export function parseHubName(source: string): HubName | undefined {
  if (source.endsWith("/") && !HUB_PREFIX.test(source)) return undefined;
  const [, repo, tagBefore, revision, tagAfter] = source.replace(HUB_PREFIX, "").match(HUB_NAME) ?? [];
  if (!repo || /\.(gguf|safetensors|json|bin)$/.test(repo) || (tagBefore && tagAfter)) return undefined;
  return { repo, revision: revision === "main" ? undefined : revision, tag: tagBefore ?? tagAfter };
}

export function printHubName({ repo, revision, tag }: HubName): string {
  return `${repo}${revision ? `@${revision}` : ""}${tag ? `:${tag}` : ""}`;
}

/** A model's quantized copy is named `model+q8_0`. */
export function splitQuant(name: string): { model: string; quant?: string } {
  const at = name.lastIndexOf("+");
  const quant = BLOCK_FORMATS.find((format) => at > 0 && format === name.slice(at + 1).toLowerCase());
  return { model: quant ? name.slice(0, at) : name, quant };
}

/** Without the owner or the folder, and without what only says that it is a GGUF. */
function shortened(name: string): string {
  const last = name.replace(/@[^:]*/, "").replace(/\/$/, "");
  return last.slice(last.search(/[^/\\]*$/)).replace(/(-\d{5}-of-\d{5})?[-.](gguf|safetensors)(?=$|:)/, "");
}

/** The names that `wanted` can mean, by the strictest of these readings that fits any. Only a path's case matters. */
function namesMatching(wanted: string, names: readonly string[], mayBeBeginning: boolean): string[] {
  const hubName = parseHubName(wanted);
  const isUrl = /^https?:/i.test(wanted) && URL.canParse(wanted);
  const text = (hubName ? printHubName(hubName) : isUrl ? labelOf(new URL(wanted)) : wanted).toLowerCase();
  const isShort = /^\w[^/\\]*$/.test(text);
  const [base, tag] = shortened(text).split(":");
  const fitsShort = (name: string, fits: (other: string) => boolean): boolean => {
    const [otherBase, otherTag] = shortened(name).split(":");
    return isShort && fits(otherBase) && (tag === undefined || tag === otherTag);
  };
  const readings: ((name: string) => boolean)[] = [
    (name) => name === text && (isShort || isUrl || hubName !== undefined),
    (name) => name === `${text}:latest`,
    (name) => hubName !== undefined && name.startsWith(`${text}:`),
    (name) => fitsShort(name, (other) => other === base),
    (name) => mayBeBeginning && fitsShort(name, (other) => other.startsWith(`${base}-`)),
  ];
  if (names.includes(wanted)) return [wanted];
  // A model at a pinned revision gives way to the same one at `main`.
  const pools = [names.filter((name) => !name.includes("@")), names];
  const found = readings.flatMap((fits) => pools.map((pool) => pool.filter((name) => fits(name.toLowerCase()))));
  return found.find((some) => some.length > 0) ?? [];
}

/** The one name that `wanted` means, if any. */
export function matchName(wanted: string, names: readonly string[], mayBeBeginning = true): string | undefined {
  const found = namesMatching(wanted, [...new Set(names)], mayBeBeginning);
  if (found.length <= 1) return found[0];
  throw new LlmError(
    "bad-option",
    `${quote(wanted)} could be any of ${found.map(quote).join(", ")}.`,
    "name one of those.",
  );
}
