import { LlmError, quote } from "../base/errors.js";
import { chooseEntries, tagOf } from "./choose.js";
import { type Folder, isObject, type Location, type ModelFile, staysInside } from "./files.js";
import { type Client, encodePath, labelOf, RemoteFile, refusal, request } from "./http.js";

export const DEFAULT_ENDPOINT = "https://huggingface.co";
const LISTING_VERSION = 1;
const MAX_LISTING_PAGES = 100;

export interface HubName {
  readonly repo: string;
  /** Picks one of the repository's GGUF files. */
  readonly tag?: string;
}

export interface Hub extends Client {
  readonly endpoint: string;
}

export interface HubFile {
  readonly name: string;
  readonly size: number;
  /** SHA-256 of the content, or for a small file the SHA-1 of its Git blob. */
  readonly hash: string;
}

/** A repository's files at one commit. */
export interface Listing {
  readonly commit: string;
  readonly files: readonly HubFile[];
}

/** `undefined` for what can only be a path. */
export function parseHubName(source: string): HubName | undefined {
  const [, repo, tag] = source.match(/^(\w[\w.-]*\/\w[\w.-]*)(?::([\w.-]+))?$/) ?? [];
  return repo && !/\.(gguf|safetensors|json|bin)$/.test(repo) ? { repo, tag } : undefined;
}

export function isHash(value: unknown): value is string {
  return typeof value === "string" && /^([0-9a-f]{40}|[0-9a-f]{64})$/.test(value);
}

/** Names and hashes become paths in the cache, so whatever could lead out of it is no file of ours. */
export function isHubFile(file: unknown): file is HubFile {
  if (!isObject(file) || typeof file.name !== "string") return false;
  return staysInside(file.name) && isHash(file.hash) && Number.isSafeInteger(file.size);
}

export function isWeights({ name }: HubFile): boolean {
  return /\.(gguf|safetensors)$/.test(name);
}

export function printListing({ commit, files }: Listing): string {
  return JSON.stringify({ version: LISTING_VERSION, commit, files });
}

/** `undefined` for text that is damaged or of another version. */
export function parseListing(text: string, knownCommit?: string): Listing | undefined {
  try {
    const { version, files, commit = knownCommit } = JSON.parse(text);
    return version === LISTING_VERSION && isHash(commit) ? { commit, files: files.filter(isHubFile) } : undefined;
  } catch {
    return undefined;
  }
}

function unexpected(url: URL): LlmError {
  const problem = `${quote(labelOf(url))} did not answer as the Hub does.`;
  return new LlmError("download-failed", problem, "check HF_ENDPOINT and any proxy, then try again.");
}

async function ask(url: URL, repo: string, hub: Hub): Promise<{ body: unknown; next?: string }> {
  const response = await request(url, hub);
  if (!response.ok) {
    const error = await refusal(url, response);
    // The Hub hides private repositories by answering alike for them and for none.
    if (![401, 403, 404].includes(response.status) || response.headers.get("x-error-code") === "GatedRepo") throw error;
    const problem = `The Hub has no model ${quote(repo)}, or it is private or gated (HTTP ${response.status}).`;
    throw new LlmError("model-not-found", problem, "check the spelling; for a private or gated model, set HF_TOKEN.");
  }
  const body: unknown = await response.json().catch(() => hub.signal.throwIfAborted());
  return { body, next: response.headers.get("link")?.match(/<([^>]+)>;\s*rel="next"/)?.[1] };
}

export async function listRepo(repo: string, hub: Hub): Promise<Listing> {
  const api = `${hub.endpoint}/api/models/${repo}`;
  let url = new URL(`${api}/revision/main`);
  const { body: info } = await ask(url, repo, hub);
  if (!isObject(info) || !isHash(info.sha)) throw unexpected(url);

  const files: unknown[] = [];
  url = new URL(`${api}/tree/${info.sha}?recursive=true`);
  for (let page = 0; page < MAX_LISTING_PAGES; page++) {
    const { body, next } = await ask(url, repo, hub);
    if (!Array.isArray(body)) break;
    for (const item of body.filter((each) => each?.type === "file")) {
      files.push({ name: item.path, size: item.lfs?.size ?? item.size, hash: item.lfs?.oid ?? item.oid });
    }
    if (!next) return { commit: info.sha, files: files.filter(isHubFile) };
    // A mirror passes on the Hub's own links, so only the cursor is taken.
    url.search = new URL(next, url).search;
  }
  throw unexpected(url);
}

/** With no tag, a repository of several GGUFs gives the one that most people take. */
export function chooseInRepo(folder: Folder, { tag }: HubName): string[] {
  return chooseEntries(folder, { tag, fallbackTag: "q4_k_m" });
}

/** The name of the model that a repository's file is part of: each GGUF is one, and all else is another. */
export function nameInRepo(repo: string, file: string, names: readonly string[]): string {
  return file.endsWith(".gguf") ? `${repo}:${tagOf(file, names)}` : repo;
}

export function locateInRepo(
  { repo, tag }: HubName,
  listing: Listing,
  hub: Hub,
  keep: (remote: RemoteFile, file: HubFile) => Promise<ModelFile> = async (remote) => remote,
): Location {
  const folder = {
    label: repo,
    names: listing.files.map((file) => file.name),
    async open(name: string): Promise<ModelFile | undefined> {
      const file = listing.files.find((each) => each.name === name);
      const url = new URL(`${hub.endpoint}/${repo}/resolve/${listing.commit}/${encodePath(name)}`);
      return file && keep(new RemoteFile(url, file.size, hub, { hash: file.hash }), file);
    },
  };
  const entries = chooseInRepo(folder, { repo, tag });
  return { folder, entries, name: nameInRepo(repo, entries[0], folder.names) };
}
