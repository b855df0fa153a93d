import { join } from "node:path";
import { LlmError, problemOf, quote } from "../../base/errors.js";
import { shelved } from "../download.js";
import type { Location, Session } from "../files.js";
import { parseUrl } from "../http.js";
import { DEFAULT_ENDPOINT, type Hub, type HubName, isWeights, listRepo, locateInRepo } from "../hub.js";
import { diskShelf } from "./download.js";
import { hubHome, RepoCache, readIfThere } from "./repo-cache.js";

export async function hubFromEnvironment({ signal }: Session): Promise<Hub> {
  const endpoint = (process.env.HF_ENDPOINT || DEFAULT_ENDPOINT).replace(/\/+$/, "");
  const value = process.env.HF_TOKEN?.trim() || (await readIfThere(join(hubHome(), "token")));
  const { origin } = parseUrl(endpoint);
  return { endpoint, signal, token: value ? { origin, value } : undefined };
}

/** A model whose weights are cached starts with no request, at the commit that it was fetched at, until a pull. */
export async function locateOnHub(name: HubName, session: Session): Promise<Location> {
  const repo = new RepoCache(name.repo);
  const cached = await repo.find(name);
  if (/^(1|true|yes|on)$/i.test(process.env.HF_HUB_OFFLINE ?? "")) {
    if (cached) return cached.location;
    const problem = `${quote(name.repo)} is not in the cache, and HF_HUB_OFFLINE is set.`;
    throw new LlmError("offline", problem, "unset HF_HUB_OFFLINE for one run, to download it.");
  }

  const hub = await hubFromEnvironment(session);
  let listing = session.isPull ? undefined : cached?.listing;
  try {
    listing ??= await listRepo(name.repo, hub);
  } catch (error) {
    if (!cached || !(error instanceof LlmError)) throw error;
    // The Hub cannot say whether there is a newer copy, or whether another client's is whole.
    if (session.isPull) session.warn(`${problemOf(error)} The cached copy is kept.`);
    return cached.location;
  }
  // If the cache cannot be written, the download says so.
  if (listing !== cached?.listing) await repo.remember(listing).catch(() => {});

  const { commit } = listing;
  return locateInRepo(name, listing, hub, (remote, file) => {
    const path = repo.snapshot(commit, file.name);
    const finish = async (): Promise<void> => {
      await repo.link(file.hash, path);
      if (isWeights(file)) await repo.setMain(commit);
    };
    const onFetched = (): Promise<void> => repo.writeReceipt(file.hash);
    return shelved(remote, diskShelf(remote, { path, target: repo.blob(file.hash), onFetched, finish }), session);
  });
}
