import { LlmError, problemOf } from "../../base/errors.js";
import { isStorageFailure, type OnBytes, shelved } from "../download.js";
import { type CacheEntry, type Location, readText, type Session } from "../files.js";
import {
  type Hub,
  type HubName,
  isWeights,
  type Listing,
  listRepo,
  locateInRepo,
  nameInRepo,
  parseHubName,
  parseListing,
  printListing,
} from "../hub.js";
import { opfsCache, opfsDownloads } from "./cache.js";
import { Slot } from "./opfs.js";

function listingKey(model: string): Pick<CacheEntry, "kind" | "key"> {
  return { kind: "downloads", key: `listing ${model}` };
}

async function remember(listing: Listing, model: string): Promise<void> {
  async function* text(): AsyncGenerator<Uint8Array> {
    yield new TextEncoder().encode(printListing(listing));
  }
  await opfsCache.write({ ...listingKey(model), model, version: listing.commit }, text());
}

/** The repository's files as they were when this model's weights arrived. */
async function recall(name: HubName, hub: Hub): Promise<Listing | undefined> {
  const models = new Set(await Promise.all((await Slot.all()).map((slot) => slot.model())));
  for (const model of models) {
    if (model === undefined || parseHubName(model)?.repo !== name.repo) continue;
    const file = await opfsDownloads.openAnyVersion(listingKey(model));
    const listing = file && parseListing(await readText(file));
    if (listing && leadsTo(name, listing, hub) === model) return listing;
  }
  return undefined;
}

function leadsTo(name: HubName, listing: Listing, hub: Hub): string | undefined {
  try {
    return locateInRepo(name, listing, hub).name;
  } catch {
    return undefined;
  }
}

/** A model whose weights are cached starts with no request, at the commit that it was fetched at, until a pull. */
export async function locateOnHub(name: HubName, hub: Hub, session: Session): Promise<Location> {
  const cached = await recall(name, hub);
  const listing =
    cached && !session.isPull
      ? cached
      : await listRepo(name.repo, hub).catch((error) => {
          if (!cached || !(error instanceof LlmError)) throw error;
          session.warn(`${problemOf(error)} The cached copy is kept.`);
          return cached;
        });

  const names = listing.files.map((file) => file.name);
  return locateInRepo(name, listing, hub, async (remote, file) => {
    const model = nameInRepo(name.repo, file.name, names);
    const entry: CacheEntry = { kind: "downloads", model, key: `${name.repo}/${file.name}`, version: file.hash };
    const kept = await shelved(remote, await opfsDownloads.shelfFor(remote, entry), session);
    if (listing === cached || !isWeights(file)) return kept;

    async function download(onBytes?: OnBytes): Promise<void> {
      await kept.download?.(onBytes);
      if (!(await opfsCache.open(entry))) return;
      await remember(listing, model).catch((error) => {
        if (!isStorageFailure(error) || session.isPull) throw error;
      });
    }
    return { ...kept, download };
  });
}
