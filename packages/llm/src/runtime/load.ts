import { type EngineOptions, Executor, type ExecutorOptions } from "@plumbline/executor";
import type { Graph } from "@plumbline/ir";
import { type Policy, parseActivations, policyNamed } from "@plumbline/vocab";
import {
  CACHE_FORMATS,
  type CacheFormat,
  STATE_FORMATS,
  type StateFormat,
  towerPolicy,
} from "@plumbline/vocab/internal";
import { BOOLEAN, checkOptions, integer, ofType, oneOf, type Rule, SIGNAL } from "../base/checks.js";
import { type BuiltModel, buildModel } from "../checkpoint/build.js";
import type { Checkpoint, ModelSource } from "../checkpoint/checkpoint.js";
import { openCheckpoint } from "../checkpoint/open.js";
import type { SourceOptions } from "../hub/files.js";
import { Adapters } from "../lora/adapters.js";
import { ADAPTER_RULES, type AdapterOptions, isSource } from "../lora/options.js";
import { buildTokenizer, readText } from "../text/read.js";
import { samplingInOllama } from "../text/sampling.js";
import { Vision } from "../vision/vision.js";
import { imageOpener } from "./chat-images.js";
import { Model } from "./model.js";

/** What `loadModel` loads when it is given no source. */
export const DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";

/** Bytes done so far in one phase. A phase with nothing to do, such as a cached download, is never reported. */
export interface Progress {
  readonly phase: "download" | "quantize" | "load";
  readonly loaded: number;
  readonly total: number;
}

export interface LoadOptions
  extends SourceOptions,
    AdapterOptions,
    Pick<ExecutorOptions, "backend" | "gpu" | "onFallback" | "onNotice"> {
  /** `exact` keeps activations and the cache in f32; `fast`, the default, lets kernels round them. */
  readonly numerics?: "fast" | "exact";
  /** Finer than `numerics`: the format in which matmuls take activations, such as `1=f32;2-=int8/g32,lm_head:f32`. */
  readonly activations?: string;
  /** Finer than `numerics`: the cache's format. */
  readonly kv?: CacheFormat;
  /** The format of a recurrent model's state, which is rounded to it after every token. By default `f32`. */
  readonly state?: StateFormat;
  /** Fusions that change results, and so are off unless named. */
  readonly fuse?: readonly string[];
  /** `true` ends the model in `argmax`, so that no sampler is compiled. It then takes only a temperature of 0. */
  readonly greedy?: boolean;
  /** How many experts of each layer stay on the CPU, for a mixture of experts that is larger than the GPU. */
  readonly cpuExperts?: number;
  /** How many of the last layers run on the GPU, for a model that is larger than it. The rest run on the CPU. */
  readonly gpuLayers?: number;
  /** A smaller model with the same tokenizer, for speculative decoding. It is used only while it makes answers quicker. */
  readonly draft?: ModelSource;
  /** The file that holds a GGUF model's vision tower. By default it is the mmproj file beside the model. */
  readonly mmproj?: string | URL | Blob;
  /** The most tokens for one image, in place of the model's own limit. Fewer are quicker, and more show finer detail. */
  readonly imageTokens?: number;
  /** `false` leaves out the model's own multi-token prediction head, which otherwise drafts if there is no `draft`. */
  readonly mtp?: boolean;
  readonly threads?: number;
  /** By default, the smaller of the model's own and 8,192. */
  readonly context?: number;
  /** The tokens that all requests together can keep cached: by default `context`, and never fewer. */
  readonly cacheTokens?: number;
  /** Refuses a model that needs more bytes than this, before its weights are fetched. */
  readonly maxMemory?: number;
  /** A block format for a checkpoint stored as floats. By default `none`, but `q8_0` when there is no source. */
  readonly quant?: string;
  /** `false` makes a failure of the GPU an error, where the model would go on on the CPU. */
  readonly fallback?: boolean;
  /** `false` leaves out the comparison of the GPU's kernels with the reference, which a load makes by default. */
  readonly check?: boolean;
  /** `false` leaves the tokenizer unread, for work on token ids alone. */
  readonly tokenizer?: boolean;
  /** `true` loads a language model to `embed`, in place of generating. A model made for embedding needs no telling. */
  readonly embedding?: boolean;
  /** Stops the load. It has no effect once the model is loaded. */
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: Progress) => void;
}

export const LOAD_RULES: Record<keyof LoadOptions, Rule> = {
  ...ADAPTER_RULES,
  backend: oneOf("auto", "gpu", "cpu", "reference"),
  numerics: oneOf("fast", "exact"),
  activations: ofType("string"),
  kv: oneOf(...CACHE_FORMATS),
  state: oneOf(...STATE_FORMATS),
  fuse: { expected: "an array of names", accepts: Array.isArray },
  greedy: BOOLEAN,
  cpuExperts: integer(0),
  gpuLayers: integer(0),
  draft: { expected: "a model's source", accepts: isSource },
  mmproj: { expected: "a path, a URL or a Blob", accepts: (value) => isSource(value) && !Array.isArray(value) },
  imageTokens: integer(1),
  mtp: BOOLEAN,
  threads: integer(1),
  context: integer(1),
  cacheTokens: integer(1),
  maxMemory: { expected: "a positive number of bytes", accepts: (value) => typeof value === "number" && value > 0 },
  quant: ofType("string"),
  fallback: BOOLEAN,
  check: BOOLEAN,
  tokenizer: BOOLEAN,
  embedding: BOOLEAN,
  gpu: ofType("object"),
  hub: ofType("object"),
  offline: BOOLEAN,
  signal: SIGNAL,
  onProgress: ofType("function"),
  onFallback: ofType("function"),
  onNotice: ofType("function"),
};

export function policyOf({ numerics = "fast", activations, kv, state, fuse }: LoadOptions): Policy {
  const named = policyNamed(numerics);
  const ranges = activations === undefined ? undefined : parseActivations(activations);
  return {
    ...named,
    cache: kv ?? named.cache,
    state: state ?? named.state,
    ...(ranges && { ranges }),
    ...(fuse && { fuse }),
  };
}

export function openSource(source: ModelSource | undefined, options: LoadOptions, isPull = false): Promise<Checkpoint> {
  const { hub, offline, signal, onProgress, onNotice = console.error } = options;
  const quant = options.quant ?? (source === undefined ? "q8_0" : "none");
  return openCheckpoint(source ?? DEFAULT_MODEL, {
    quant,
    embedding: options.embedding,
    mmproj: options.mmproj,
    hub,
    offline,
    signal,
    onProgress,
    onWarning: onNotice,
    isPull,
  });
}

/** Loads a GGUF or safetensors model from a file, a folder, a URL, Blobs, or `owner/repo[:quant]` on the Hub. */
export async function loadModel(source?: ModelSource, options: LoadOptions = {}): Promise<Model> {
  checkOptions(options, LOAD_RULES);
  const policy = policyOf(options);
  const checkpoint = await openSource(source, options);
  let draft: Checkpoint | undefined;
  try {
    if (options.draft !== undefined) draft = await openSource(options.draft, { ...options, mmproj: undefined });
    return await loadCheckpoint(checkpoint, draft, policy, options);
  } catch (error) {
    await Promise.all([checkpoint.close(), draft?.close()]);
    throw error;
  }
}

/** The graph that a load with these options runs. */
export function buildLoaded(checkpoint: Checkpoint, options: LoadOptions): BuiltModel {
  const { context, draft, mtp = true } = options;
  return buildModel(checkpoint, context, { ...options, mtp: mtp && draft === undefined });
}

/** The model's adapters, of which it has none yet. */
export function adaptersOf(checkpoint: Checkpoint, graph: Graph, options: LoadOptions): Adapters {
  const { hub, offline, onNotice: onWarning = console.error } = options;
  // The executor asks for weights only once it has accepted the model, so a refusal costs no download.
  let prepared: Promise<void> | undefined;
  const read: Checkpoint["read"] = async (...range) => {
    prepared ??= checkpoint.prepare();
    await prepared;
    return checkpoint.read(...range);
  };
  return new Adapters({ stored: checkpoint.stored, graph, read }, { hub, offline, onWarning });
}

async function loadCheckpoint(
  checkpoint: Checkpoint,
  draftCheckpoint: Checkpoint | undefined,
  numerics: Policy,
  options: LoadOptions,
): Promise<Model> {
  const { backend, gpu, onFallback, onNotice, threads, maxMemory, fallback, signal, onProgress } = options;
  const { graph, context, vocabulary, embedding, scoring } = buildLoaded(checkpoint, options);
  const {
    tokenizer: spec,
    endTokens,
    suppressed = [],
    sampling,
    ...chatFormat
  } = await readText(checkpoint.text, options.tokenizer ?? true);
  const target = { checkpoint, graph, context, vocabulary: { size: vocabulary, tokens: spec?.tokens } };
  const loadDraft =
    draftCheckpoint && (await (await import("./draft.js")).checkDraft(draftCheckpoint, target, options.greedy));
  const adapters = adaptersOf(checkpoint, graph, options);
  const adapted = await adapters.open({ ...options, lora: options.lora ?? checkpoint.adapter }, { signal, onProgress });
  const executor = await Executor.create({ backend, gpu, onFallback, onNotice });
  const notify = onNotice ?? console.error;
  const shared: EngineOptions = {
    numerics,
    cacheTokens: options.cacheTokens,
    threads,
    fallback,
    check: options.check,
    signal,
    onProgress: (loaded, total) => onProgress?.({ phase: "load", loaded, total }),
  };
  const { cpuExperts, gpuLayers } = options;
  const loading = executor.load(adapted.graph, adapted.read, { ...shared, context, maxMemory, cpuExperts, gpuLayers });
  try {
    const [engine, tokenizer] = await Promise.all([loading, spec && buildTokenizer(spec)]);
    // The draft model gets the memory that is left.
    const memoryLeft = maxMemory && Math.max(1, maxMemory - engine.memoryBytes);
    const draft = await loadDraft?.(executor, { ...shared, maxMemory: memoryLeft }, notify);
    // The tower loads later, in what is left then. The finer settings of numerics are for the language model alone.
    const towerMemory = memoryLeft && Math.max(1, memoryLeft - (draft?.memoryBytes ?? 0));
    const tower = {
      ...shared,
      numerics: towerPolicy(options.numerics ?? "fast"),
      signal: undefined,
      maxMemory: towerMemory,
    };
    const vision = new Vision(checkpoint, executor, engine, tower);
    return new Model({
      vision,
      executor,
      engine,
      adapters,
      checkpoint,
      openImages: imageOpener(checkpoint, () => vision.geometry(), options.imageTokens),
      draft,
      draftCheckpoint,
      vocabularySize: vocabulary,
      tokenizer,
      chatFormat,
      endTokens,
      suppressed: suppressed.filter((token) => token >= 0 && token < vocabulary),
      sampling: Object.freeze({
        ...sampling,
        ...samplingInOllama(checkpoint.parameters),
        ...(options.greedy && { temperature: 0 }),
      }),
      embedding,
      scoring,
      encoding: embedding || scoring ? await import("../embedding/on-use.js") : undefined,
      notify,
    });
  } catch (error) {
    await executor.dispose();
    throw error;
  }
}
