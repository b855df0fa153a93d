import { type CacheEntry, readText } from "../files.js";
import type { RepoStore } from "../kept-repo.js";
import { type ModelListing, parseListing, printListing } from "../listing.js";
import { parseHubName } from "../names.js";
import { opfsCache, opfsDownloads } from "./cache.js";
import { Slot } from "./opfs.js";

function listingKey(model: string): Pick<CacheEntry, "kind" | "key"> {
  return { kind: "downloads", key: `listing ${model}` };
}

/** A page keeps one listing for each model, and one version of each of its files. */
export function opfsRepoStore(repo: string): RepoStore {
  return {
    async listings() {
      const listings: ModelListing[] = [];
      for (const model of new Set(await Promise.all((await Slot.all()).map((slot) => slot.model())))) {
        if (model === undefined || parseHubName(model)?.repo !== repo) continue;
        const file = await opfsDownloads.openAnyVersion(listingKey(model));
        const listing = file && parseListing(await readText(file));
        if (listing) listings.push({ ...listing, model, completed: listing.completed ?? 0 });
      }
      return listings.sort((a, b) => b.completed - a.completed);
    },

    remember(listing) {
      async function* text(): AsyncGenerator<Uint8Array> {
        yield new TextEncoder().encode(printListing(listing));
      }
      return opfsCache.write({ ...listingKey(listing.model), model: listing.model, version: listing.commit }, text());
    },

    shelfFor(remote, { name, hash }, { model }) {
      const key = `${model.split(":")[0]}/${name}`;
      return opfsDownloads.shelfFor(remote, { kind: "downloads", model, key, version: hash });
    },
  };
}
