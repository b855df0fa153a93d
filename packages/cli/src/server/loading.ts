import { existsSync } from "node:fs";
import { totalmem } from "node:os";
import { basename, isAbsolute, resolve } from "node:path";
import type { CachedModel, ChatOptions, LoadOptions } from "@plumbline/llm";
import { CliError } from "../errors.js";
import { loadOptionsOf, type ModelFlags } from "../flags.js";
import { loadWithProgress } from "../model.js";
import { type TemplateFlags, templateOptionsOf } from "../template-flags.js";
import { note, warn } from "../terminal.js";
import type { ServedModel } from "./core/guests.js";
import type { Listed, ModelsOptions, Shelf } from "./core/models.js";
import { ApiError, quote } from "./http/api-error.js";

/** The flags of `plumb serve` that say which models it has, and how they are loaded. */
export interface ServedFlags extends Omit<ModelFlags, "model" | "lora">, TemplateFlags, Pick<ChatOptions, "overflow"> {
  readonly model?: readonly string[];
  readonly embed?: readonly string[];
  readonly lora?: readonly string[];
  readonly cacheTokens?: number;
  readonly maxMemory?: number;
  /** In seconds. */
  readonly keepAlive: number;
}

interface Wanted
  extends Pick<LoadOptions, "embedding" | "offline" | "context" | "lora" | "adapters" | "draft" | "mmproj"> {
  readonly name: string;
  /** Absent for the library's default model. */
  readonly source?: string;
}

type Load = (wanted: Wanted) => Promise<ServedModel>;

const DEFAULT_MODEL: Wanted = { name: "HuggingFaceTB/SmolLM2-135M-Instruct" };
const DEFAULT_CONTEXT = 8192;

/** With no name given, a model on the Hub keeps its own, and another takes its file's or folder's. */
function wantedOf(text: string, embedding?: boolean): Wanted {
  const [, name, source] = text.match(/^([\w.:@/-]+)=(.+)$/) ?? [];
  const isLocal = existsSync(text);
  if (name && !isLocal) return { name, source, embedding };
  if (!isLocal && !/^(https?|file):/i.test(text)) return { name: text, source: text, embedding };
  const path = isLocal ? resolve(text) : text.replace(/[?#].*/, "");
  return { name: basename(path).replace(/(-\d{5}-of-\d{5})?\.(gguf|safetensors)$/, ""), source: text, embedding };
}

/** An adapter with no name is the model's own. Each other is served under its name. */
function adaptersBy({ lora = [] }: ServedFlags): Pick<Wanted, "lora"> & { readonly named: [string, string][] } {
  const named = lora.flatMap((text): [string, string][] => {
    const { name, source = text } = wantedOf(text);
    return source === text ? [] : [[name, source]];
  });
  const [own, second] = lora.filter((text) => wantedOf(text).source === text);
  if (second === undefined) return { lora: own, named };
  throw new CliError("bad-usage", "Two adapters have no name.", "name each one, as in --lora NAME=SOURCE.");
}

/** Adapters, the draft model and --mmproj are the first model's. */
function wantedBy(flags: ServedFlags): Wanted[] {
  const { model = [], embed = [] } = flags;
  const { lora, named } = adaptersBy(flags);
  const [first = DEFAULT_MODEL, ...others] = [
    ...model.map((text) => wantedOf(text)),
    ...embed.map((text) => wantedOf(text, true)),
  ];
  const names = [...[first, ...others].map(({ name }) => name), ...named.map(([name]) => name)];
  const repeated = names.find((name, index) => names.indexOf(name) < index);
  if (repeated === undefined)
    return [
      { ...first, lora, draft: flags.draft, mmproj: flags.mmproj, adapters: Object.fromEntries(named) },
      ...others,
    ];
  throw new CliError("bad-usage", `Two models are named "${repeated}".`, "name each one, as in -m NAME=SOURCE.");
}

/** The model under each of its adapters' names. */
function adaptedModels(served: ServedModel, { adapters = {} }: Wanted): ServedModel[] {
  const names = Object.keys(adapters);
  const generates = !served.model.embeds && !served.model.reranks;
  if (generates || names.length === 0) return names.map((name) => ({ ...served, name, lora: name }));
  throw new CliError(
    "bad-usage",
    `"${served.name}" does not generate, so it takes one adapter for all requests.`,
    "give --lora no name.",
  );
}

/** Among several models, `--context` is a ceiling, so that one whose own is shorter can be served with the rest. */
async function withContext(wanted: Wanted, ceiling: number | undefined): Promise<Wanted> {
  if (ceiling === undefined) return wanted;
  const { inspectModel } = await import("@plumbline/llm");
  const { maxContext } = await inspectModel(wanted.source, { offline: wanted.offline });
  return { ...wanted, context: Math.min(ceiling, maxContext) };
}

/** A model that is known by its path is left out, so that no request names one or learns of it. */
function listed({ name, bytes, modified, complete, quantized = [] }: CachedModel): Listed[] {
  if (!complete || isAbsolute(name)) return [];
  return [{ name, bytes }, ...quantized].map((each) => ({
    ...each,
    source: each.name,
    modified: Date.parse(modified),
  }));
}

async function cacheShelf(flags: ServedFlags, load: Load): Promise<Shelf> {
  const { findCachedModel, listCachedModels, planModel } = await import("@plumbline/llm");
  return {
    maxBytes: flags.maxMemory ?? Math.min(totalmem(), process.constrainedMemory() || Infinity) / 2,
    idleMs: flags.keepAlive * 1000,
    log: note,
    list: async () => (await listCachedModels()).flatMap(listed),
    async find(name) {
      const found = await findCachedModel(name).catch((error) => {
        // The library's message lists the candidates, which may be paths.
        if (error.code !== "bad-option") throw error;
        throw new ApiError("invalid_value", `${quote(name)} could be several models.`, "give its full name.", "model");
      });
      return found && listed(found)[0];
    },
    contextFor: ({ maxContext }) => Math.min(maxContext, flags.context ?? DEFAULT_CONTEXT),
    async plan(name) {
      const wanted = await withContext({ name, source: name, offline: true }, flags.context);
      const options = {
        ...loadOptionsOf({ ...flags, model: name, lora: undefined, draft: undefined, mmproj: undefined }),
        cacheTokens: flags.cacheTokens,
        onNotice() {},
      };
      const { memory } = await planModel(name, { ...options, context: wanted.context, offline: true });
      return { bytes: Object.values(memory).reduce((a, b) => a + b), load: () => load(wanted) };
    },
  };
}

/** Loads the models that the flags name, and disposes of them after `use`. */
export async function withServedModels(
  flags: ServedFlags,
  use: (served: ModelsOptions) => Promise<void>,
): Promise<void> {
  const wanted = wantedBy(flags);
  const chatDefaults = { ...(await templateOptionsOf(flags)), overflow: flags.overflow };

  const load: Load = async ({ name, source, context, ...options }) => {
    let fallbacks = 0;
    const onFallback: LoadOptions["onFallback"] = ({ cause }) => {
      fallbacks++;
      warn(`${name} goes on on the CPU. ${cause.message}`);
    };
    const { cacheTokens } = flags;
    const model = await loadWithProgress(
      { ...flags, model: source, context, lora: undefined, draft: undefined, mmproj: undefined },
      { ...options, cacheTokens, onFallback },
    );
    // The default model is a quantized copy, which the cache lists under a name of its own.
    const hasMmproj = options.mmproj !== undefined;
    return { name, source: source ?? model.name, model, hasMmproj, chatDefaults, fallbacks: () => fallbacks };
  };

  const servesCache = wanted[0].source === undefined;
  const isAlone = wanted.length === 1 && !servesCache;
  const models: ServedModel[] = [];
  try {
    for (const each of wanted) {
      models.push(await load(isAlone ? { ...each, context: flags.context } : await withContext(each, flags.context)));
    }
    await use({
      models: [...models, ...adaptedModels(models[0], wanted[0])],
      shelf: servesCache ? await cacheShelf(flags, load) : undefined,
    });
  } finally {
    await Promise.all(models.map(({ model }) => model.dispose()));
  }
}
