import { isObject } from "../base/checks.js";
import { LlmError, quote } from "../base/errors.js";
import { chooseEntries, shardName, tagOf } from "./choose.js";
import { type Client, discard, labelOf } from "./client.js";
import { MAX_HEADER_BYTES, staysInside } from "./files.js";
import { type HubName, parseHubName, printHubName } from "./names.js";
import { chooseProjector } from "./projector.js";

export const DEFAULT_ENDPOINT = "https://huggingface.co";
/** Version 1 did not name its model. */
const LISTING_VERSION = 2;
const MAX_LISTING_PAGES = 100;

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

/** The listing that one model was fetched by. */
export interface ModelListing extends Listing {
  readonly model: string;
  /** When the last of its files arrived, in milliseconds since 1970; 0 until then. */
  readonly completed: number;
}

export function isHash(value: unknown): value is string {
  return typeof value === "string" && /^([0-9a-f]{40}|[0-9a-f]{64})$/.test(value);
}

/** Names and hashes become paths in the cache, so whatever could lead out of it is no file of ours. */
function isHubFile(file: unknown): file is HubFile {
  if (!isObject(file) || typeof file.name !== "string") return false;
  return staysInside(file.name) && isHash(file.hash) && Number.isSafeInteger(file.size);
}

export function isWeights({ name }: Pick<HubFile, "name">): boolean {
  return /\.(gguf|safetensors)$/.test(name);
}

export function printListing({ model, completed, commit, files }: ModelListing): string {
  return JSON.stringify({ version: LISTING_VERSION, model, completed, commit, files });
}

/** `undefined` for text that is damaged or of an unknown version. */
export function parseListing(text: string, knownCommit?: string): (Listing & Partial<ModelListing>) | undefined {
  try {
    const { version, model, completed, files, commit = knownCommit } = JSON.parse(text);
    const isKnown = version === 1 || (version === LISTING_VERSION && parseHubName(model) && completed >= 0);
    return isKnown && isHash(commit) ? { model, completed, commit, files: files.filter(isHubFile) } : undefined;
  } catch {
    return undefined;
  }
}

function unexpected(url: URL, { network }: Client): LlmError {
  const problem = `${quote(labelOf(url))} did not answer as the Hub does.`;
  return new LlmError("download-failed", problem, `check ${network.advice.endpoint} and any proxy, then try again.`);
}

async function refusalOf(url: URL, response: Response, name: HubName, client: Client): Promise<LlmError> {
  const code = response.headers.get("x-error-code");
  if (![401, 404].includes(response.status) || code === "GatedRepo") return client.refusal(url, response);
  await discard(response);
  if (code === "RevisionNotFound") {
    const problem = `${quote(name.repo)} has no revision ${quote(name.revision ?? "main")}.`;
    return new LlmError("model-not-found", problem, "name one of its branches, tags or commits after the @.");
  }
  // The Hub hides private repositories by answering alike for them and for none.
  const problem = `The Hub has no model ${quote(printHubName({ ...name, tag: undefined }))}, or it is private (HTTP ${response.status}).`;
  return new LlmError("model-not-found", problem, `check the spelling; for a private model, ${client.tokenFix}`);
}

function ask(url: URL, name: HubName, client: Client): Promise<{ body: unknown; next?: string }> {
  return client.retrying(async () => {
    const response = await client.request(url);
    if (!response.ok) throw await refusalOf(url, response, name, client);
    const utf8 = new TextDecoder();
    let text = "";
    for await (const chunk of client.chunks(url, response)) {
      text += utf8.decode(chunk, { stream: true });
      if (text.length > MAX_HEADER_BYTES) throw unexpected(url, client);
    }
    try {
      return { body: JSON.parse(text), next: response.headers.get("link")?.match(/<([^>]+)>;\s*rel="next"/)?.[1] };
    } catch {
      throw unexpected(url, client);
    }
  });
}

export async function listRepo(name: HubName, client: Client): Promise<Listing> {
  const api = `${client.network.endpoint}/api/models/${name.repo}`;
  let url = new URL(`${api}/revision/${encodeURIComponent(name.revision ?? "main")}`);
  const { body: info } = await ask(url, name, client);
  if (!isObject(info) || !isHash(info.sha)) throw unexpected(url, client);

  const files: unknown[] = [];
  url = new URL(`${api}/tree/${info.sha}?recursive=true`);
  for (let page = 0; page < MAX_LISTING_PAGES; page++) {
    const { body, next } = await ask(url, name, client);
    if (!Array.isArray(body)) break;
    for (const item of body.filter((each) => each?.type === "file")) {
      const hash = item.lfs?.oid ?? item.oid;
      // Anyone may list a gated repository, but its hashes are starred out.
      if (/^\*+$/.test(hash)) throw client.gated(name.repo);
      files.push({ name: item.path, size: item.lfs?.size ?? item.size, hash });
    }
    if (!next) return { commit: info.sha, files: files.filter(isHubFile) };
    // A mirror passes on the Hub's own links, so only the cursor is taken.
    url.search = new URL(next, url).search;
  }
  throw unexpected(url, client);
}

export function namesOf({ files }: Listing): string[] {
  return files.map((file) => file.name);
}

/** The file that a name's model starts from. */
export function entryOf({ repo, tag }: HubName, names: readonly string[]): string {
  return chooseEntries({ label: repo, names }, { tag, isRepo: true })[0];
}

/** The same, or `undefined` if these files hold no such model. */
export function findEntry(name: HubName | undefined, names: readonly string[]): string | undefined {
  try {
    return name && entryOf(name, names);
  } catch {
    return undefined;
  }
}

/** The name of the model that a repository's file is part of: each GGUF is one, and all else is another. */
export function modelOf(name: HubName, file: string, names: readonly string[]): string {
  return printHubName({ ...name, tag: file.endsWith(".gguf") ? tagOf(file, names) : undefined });
}

/** The files that make up a listing's model. */
export function filesOf(listing: Listing & Pick<ModelListing, "model">): HubFile[] {
  const name = parseHubName(listing.model);
  if (!name?.tag) return listing.files.filter((file) => !file.name.endsWith(".gguf"));
  const first = shardName(findEntry(name, namesOf(listing)) ?? "", 1);
  return listing.files.filter((file) => shardName(file.name, 1) === first);
}

/** The projector of a listing's model, if that is a GGUF and has one. */
export function projectorOf(listing: Listing & Pick<ModelListing, "model">): HubFile[] {
  const entry = findEntry(parseHubName(listing.model), namesOf(listing));
  const chosen = entry?.endsWith(".gguf") && chooseProjector(entry, namesOf(listing));
  return listing.files.filter((file) => file.name === chosen);
}

/** Whether every shard of some weights is here. */
export async function hasWeights(
  files: readonly HubFile[],
  isHere: (file: HubFile) => Promise<boolean>,
): Promise<boolean> {
  const weights = files.filter(isWeights);
  const lacking = new Set<string>();
  for (const file of weights) if (!(await isHere(file))) lacking.add(shardName(file.name, 1));
  return weights.some((file) => !lacking.has(shardName(file.name, 1)));
}
