import { LlmError, problemOf, quote } from "../base/errors.js";
import type { Client } from "./client.js";
import { isStorageFailure, openShelved, type Shelf, shelved } from "./download.js";
import type { Location, ModelFile, Session } from "./files.js";
import { encodePath, RemoteFile } from "./http.js";
import {
  entryOf,
  filesOf,
  findEntry,
  type HubFile,
  hasWeights,
  type Listing,
  listRepo,
  type ModelListing,
  modelOf,
  namesOf,
} from "./listing.js";
import { type HubName, parseHubName, printHubName } from "./names.js";

/** Where a platform keeps one repository. */
export interface RepoStore {
  /** Newest first. */
  listings(): Promise<ModelListing[]>;
  remember(listing: ModelListing): Promise<void>;
  /** Called before a model's first file is fetched, so that a download which is cut short can be listed. */
  begin?(listing: ModelListing): Promise<void>;
  shelfFor(remote: RemoteFile, file: HubFile, listing: ModelListing): Shelf;
  /** A copy that another client fetched. With no listing, nothing says whether it is whole. */
  findUnlisted?(name: HubName): Promise<Location | undefined>;
}

/** One repository on the Hub, behind its cache. */
export class KeptRepo {
  constructor(
    private readonly name: HubName,
    private readonly store: RepoStore,
    private readonly client: Client,
    private readonly session: Session,
  ) {}

  /** A model whose weights are cached starts with no request, at the commit that it was fetched at, until a pull. */
  async locate(offlineSetting = this.session.offline && "`offline`"): Promise<Location> {
    const { name, session } = this;
    const cached = await this.#findCached();
    if (cached && (offlineSetting || !session.isPull)) return this.#locationOf(cached, Boolean(offlineSetting));
    const fallback = cached ? this.#locationOf(cached, true) : await this.store.findUnlisted?.(name);
    if (offlineSetting) {
      if (fallback) return fallback;
      const problem = `${quote(printHubName(name))} is not in the cache, and ${offlineSetting} is set.`;
      throw new LlmError("offline", problem, `unset ${offlineSetting} for one run, to download it.`);
    }

    this.client.hasFallback = fallback !== undefined && !session.isPull;
    let listing: Listing;
    try {
      listing = await listRepo(name, this.client);
    } catch (error) {
      if (!fallback || !(error instanceof LlmError)) throw error;
      if (session.isPull) session.warn(`${problemOf(error)} The cached copy is kept.`);
      return fallback;
    }
    const names = namesOf(listing);
    const entry = entryOf(name, names);
    const model =
      cached && this.#fits({ ...listing, model: cached.model }) ? cached.model : modelOf(name, entry, names);
    const fresh = { ...listing, model, completed: 0 };
    const isKnown = cached?.commit === listing.commit && cached.model === model;
    return { ...this.#locationOf(fresh, false), keep: (download) => this.#keep(fresh, isKnown, download) };
  }

  /** A store that cannot be written fails a pull. A load hears of it from the download. */
  async #keep(listing: ModelListing, isKnown: boolean, download: () => Promise<void>): Promise<void> {
    const unlessPull = (error: unknown): void => {
      if (!isStorageFailure(error) || this.session.isPull) throw error;
    };
    if (!isKnown) await this.store.begin?.(listing).catch(unlessPull);
    await download();
    if (await this.#isHere(listing)) await this.store.remember({ ...listing, completed: Date.now() }).catch(unlessPull);
  }

  /** Whether the name leads to this listing's model. */
  #fits(listing: Listing & Pick<ModelListing, "model">): boolean {
    const listed = parseHubName(listing.model);
    const entry = findEntry(this.name, namesOf(listing));
    return (
      entry !== undefined && listed?.revision === this.name.revision && findEntry(listed, namesOf(listing)) === entry
    );
  }

  async #findCached(): Promise<ModelListing | undefined> {
    for (const listing of await this.store.listings()) {
      if (this.#fits(listing) && (await this.#isHere(listing))) return listing;
    }
    return undefined;
  }

  #isHere(listing: ModelListing): Promise<boolean> {
    return hasWeights(filesOf(listing), (file) => this.#hasFile(file, listing));
  }

  async #hasFile(file: HubFile, listing: ModelListing): Promise<boolean> {
    const local = await openShelved(this.store.shelfFor(this.#remote(file, listing), file, listing), file.size);
    await local?.close?.();
    return local !== undefined;
  }

  #remote({ name, size, hash }: HubFile, { commit }: Listing): RemoteFile {
    const url = new URL(`${this.client.network.endpoint}/${this.name.repo}/resolve/${commit}/${encodePath(name)}`);
    return new RemoteFile(url, size, this.client, { hash });
  }

  #locationOf(listing: ModelListing, isOffline: boolean): Location {
    const open = async (name: string): Promise<ModelFile | undefined> => {
      const file = listing.files.find((each) => each.name === name);
      if (!file || (isOffline && !(await this.#hasFile(file, listing)))) return undefined;
      const remote = this.#remote(file, listing);
      return shelved(remote, this.store.shelfFor(remote, file, listing), this.session);
    };
    const names = namesOf(listing);
    return {
      folder: { label: this.name.repo, names, isOffline, open },
      entries: [entryOf(this.name, names)],
      name: listing.model,
    };
  }
}
