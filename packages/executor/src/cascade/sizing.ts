import { type Graph, isOp, type Node } from "@plumbline/ir";
import { reachOf } from "@plumbline/ir/internal";
import { type Policy, policyNamed } from "@plumbline/vocab";
import type { PolicyName } from "@plumbline/vocab/internal";
import { atOnce, type Work } from "@plumbline/vocab/internal";
import { type Backend, PAGE_TOKENS, pagesFor } from "../backend/backend.js";
import { positionBytes } from "../backend/cache-format.js";
import { plannedPages, poolOf } from "../backend/pools.js";
import { sequenceBytes } from "../backend/recurrence.js";
import { weightBytes } from "../backend/weight-bytes.js";
import { expectInput, expectInteger } from "../base/checks.js";
import { ExecutorError } from "../base/errors.js";
import { type Offload, type OffloadOptions, offloadOf } from "../partition/offload.js";
import { planSegments } from "../partition/plan.js";
import { planWithHead } from "../plan/mtp.js";
import { OPT_IN } from "../plan/opt-in.js";
import { type Limits, nodesOf, type Plan } from "../plan/plan.js";
import { planning } from "../plan/planner.js";

const DEFAULT_CONTEXT = 8192;
const MAX_CONTEXT = 2 ** 24;
/** Requests past this many wait for a turn. */
const MAX_SEQUENCES = 32;
/** Under `maxMemory` a window pool cannot grow, so it is planned for this many long requests, if they fit. */
const WINDOWS_UNDER_LIMIT = 4;
/** A recurrent model has fewer if their states would take more than this; but enough for a chat and its snapshots. */
const STATE_BYTES = 2 ** 29;
const MIN_SEQUENCES = 6;
/** An MTP head's drafts need a copy of the state each. */
const DRAFT_SEQUENCES = 3;

interface PlanOptions {
  readonly wide?: boolean;
  readonly host?: Backend;
}

export interface SizingOptions extends OffloadOptions {
  /** By default "fast". */
  readonly numerics?: PolicyName | Policy;
  /** The most positions in a sequence: by default 8,192, or the rows of a shorter position table. */
  readonly context?: number;
  /** The positions that all requests together can keep cached: by default `context`, and never fewer. */
  readonly cacheTokens?: number;
  /** Refuses a model whose weights, full cache and activations would take more bytes than this. */
  readonly maxMemory?: number;
}

/** The rows of the shortest table that the graph looks up in this way. */
export function tableRows({ nodes }: Graph, by: "token" | "position" | "adapter"): number {
  let rows = Number.POSITIVE_INFINITY;
  for (const node of nodes) if (node.op === "embed" && node.by === by) rows = Math.min(rows, node.weight.rows);
  return rows;
}

/** How many positions each index of sparse attention has room for. */
function indexedPositions({ nodes }: Graph): number[] {
  return nodes.flatMap((node) => (node.op === "index_select" ? (node.blocks + 1) * node.block - 1 : []));
}

export function pools(nodes: readonly Node[]): boolean {
  return nodes.some(({ op }) => op === "pool");
}

/** How many token rows make one output row, in a graph that merges them. */
export function mergedRows(nodes: readonly Node[]): number | undefined {
  return nodes.find((node) => node.op === "merge")?.count;
}

/** The most rows of a `bidirectional` span; 0 if no attention takes one. */
export function imageRows(nodes: readonly Node[]): number {
  return Math.max(0, ...nodes.map((node) => (node.op === "paged_attention" && node.imageRows) || 0));
}

/** An encoder's rows attend to later ones, or are pooled or merged, so each of its sequences must pass in one step. */
export function isEncoder(nodes: readonly Node[]): boolean {
  const looksAhead = nodes.some((node) => node.op === "paged_attention" && reachOf(node.mask).after > 0);
  return looksAhead || pools(nodes) || mergedRows(nodes) !== undefined;
}

/** Whether each cache has one reader, on whose result the next cache depends. */
function usesCachesInTurn(nodes: readonly Node[]): boolean {
  /** For each value, the most attentions that lie on a path to it. */
  const depths = new Map<string, number>();
  let [written, read] = [0, 0];
  for (const { op, name, inputs } of nodes) {
    const depth = Math.max(0, ...inputs.map((input) => depths.get(input) as number));
    if (op === "kv_write" && depth !== written++) return false;
    if (op === "paged_attention" && depths.get(inputs[1]) !== read++) return false;
    depths.set(name, op === "paged_attention" ? depth + 1 : depth);
  }
  return written === read && written > 1;
}

export function megabytes(bytes: number): string {
  return `${(bytes / 1e6).toLocaleString("en-US", { maximumFractionDigits: 1 })} MB`;
}

/** Bytes, with the KV cache full. If some of the model is offloaded, the `cpu` parts are the CPU's, the rest the GPU's. */
export type Memory = Readonly<
  Record<"weights" | "cache" | "activations", number> &
    Partial<Record<"state" | "cpuWeights" | "cpuCache" | "cpuState" | "cpuActivations", number>>
>;

export function memoryOf(plan: Plan): Memory {
  const { policy, limits, buffers, offloaded } = plan;
  const sum = (numbers: readonly number[]): number => numbers.reduce((a, b) => a + b, 0);
  const nodes = [...new Map(nodesOf(plan).map((node) => [node.name, node])).values()];
  const caches = nodes.filter((node) => isOp(node, "kv_write"));
  const state = sequenceBytes(nodes, policy.state) * limits.sequences;
  const cacheBytes = caches.map(
    (node) => positionBytes(node) * PAGE_TOKENS * plannedPages(poolOf(node, limits), limits),
  );
  const cpu = offloaded && memoryOf(offloaded);
  return {
    weights: weightBytes(plan),
    cache: limits.overlaysCaches ? Math.max(0, ...cacheBytes) : sum(cacheBytes),
    ...(state > 0 && { state }),
    activations: sum(buffers),
    ...(cpu && { cpuWeights: cpu.weights }),
    ...(cpu?.cache && { cpuCache: cpu.cache }),
    ...(cpu?.state && { cpuState: cpu.state }),
    ...(cpu && { cpuActivations: cpu.activations }),
  };
}

/** What a model's options come to on each backend. It needs the graph alone, so a refusal costs no download. */
export class Sizing {
  readonly graph: Graph;
  /** Present if some of the model is to stay on the CPU. */
  readonly offload: Offload | undefined;
  readonly #policy: Policy;
  readonly #context: number;
  readonly #pages: number;
  readonly #maxMemory: number;

  constructor(
    graph: Graph,
    private readonly options: SizingOptions,
  ) {
    const longest = Math.min(tableRows(graph, "position"), ...indexedPositions(graph), MAX_CONTEXT);
    const { numerics = "fast", context = Math.min(DEFAULT_CONTEXT, longest), cacheTokens = context } = options;
    const { maxMemory = Number.POSITIVE_INFINITY } = options;
    expectInteger("context", context, 1, longest);
    expectInteger("cacheTokens", cacheTokens, context, MAX_CONTEXT);
    expectInput(maxMemory > 0, "maxMemory", maxMemory, "a positive number of bytes");
    this.offload = offloadOf(graph, options);
    this.graph = graph;
    this.#policy = typeof numerics === "string" ? policyNamed(numerics) : numerics;
    const optIns = Object.keys(OPT_IN);
    for (const name of this.#policy.fuse ?? []) expectInput(optIns.includes(name), "fuse", name, optIns.join(" or "));
    this.#context = context;
    // Each short text in an encoder's step takes a page, however few its tokens.
    this.#pages = pagesFor(cacheTokens) + (isEncoder(graph.nodes) ? MAX_SEQUENCES : 0);
    this.#maxMemory = maxMemory;
  }

  /** The same model, with this much of it on the CPU. */
  split({ cpuExperts, gpuLayers }: OffloadOptions): Sizing {
    return new Sizing(this.graph, { ...this.options, cpuExperts, gpuLayers });
  }

  /** Another graph, under the same options. */
  withGraph(graph: Graph): Sizing {
    return new Sizing(graph, this.options);
  }

  /** `wide` keeps the cache and any state in f32, whatever the policy says. `host` takes what is offloaded. */
  planFor(backend: Backend, options: PlanOptions = {}): Plan {
    return atOnce(this.planning(backend, options));
  }

  /** The same with pauses, since a deep model takes a tenth of a second or more. */
  *planning(backend: Backend, { wide = false, host }: PlanOptions, roomy = this.#maxMemory < Infinity): Work<Plan> {
    const policy: Policy = wide ? { ...this.#policy, cache: "f32", state: "f32" } : this.#policy;
    const { nodes } = this.graph;
    const chunk = Math.max(backend.stepRows.tokens, isEncoder(nodes) ? this.#context : 0);
    // Streams come first in a step, and must leave room for an image.
    const wanted = Math.max(
      chunk,
      imageRows(nodes) && Math.min(imageRows(nodes), this.#context) + backend.stepRows.outputs,
    );
    const tokens = Math.min(wanted, this.#pages * PAGE_TOKENS);
    // Only a head makes an output row dear. A sequence that is pooled has one.
    const mostOutputs = nodes.some(({ op }) => op === "lm_head") ? backend.stepRows.outputs : tokens;
    const outputs = Math.min(pools(nodes) ? MAX_SEQUENCES : mostOutputs, Math.ceil(tokens / (mergedRows(nodes) ?? 1)));
    const affordable = Math.max(MIN_SEQUENCES, Math.floor(STATE_BYTES / sequenceBytes(nodes, policy.state)));
    const sequences = Math.min(MAX_SEQUENCES, outputs, affordable);
    const usual = {
      tokens,
      ...(chunk < tokens && { chunk }),
      outputs,
      sequences,
      context: this.#context,
      pages: this.#pages,
    };
    const overlaysCaches = isEncoder(nodes) && usesCachesInTurn(nodes);
    const limits = overlaysCaches ? { ...usual, overlaysCaches } : this.#withWindows(usual, roomy);
    const segments = this.offload?.segments;
    const { mtp } = this.graph;
    // An MTP head only saves time, so a model that is short of memory does without it.
    if (mtp && !segments) {
      const more = { ...limits, sequences: Math.min(MAX_SEQUENCES, outputs, affordable + DRAFT_SEQUENCES) };
      const withHead = planWithHead({ ...this.graph, mtp }, backend, policy, more);
      if (this.fits([withHead])) return withHead;
    }
    const plan =
      segments && host
        ? {
            ...planSegments(segments, "gpu", backend, policy, limits),
            offloaded: planSegments(segments, "cpu", host, policy, limits),
          }
        : yield* planning(this.graph, backend, policy, limits);
    if (this.fits([plan])) return plan;
    if (roomy && nodes.some((node) => "keep" in node)) return yield* this.planning(backend, { wide, host }, false);

    const parts = Object.entries(memoryOf(plan)).map(([part, bytes]) => `${part} ${megabytes(bytes)}`);
    throw new ExecutorError(
      "out-of-memory",
      `The model needs ${megabytes(this.#bytesOf([plan]))} (${parts.join(", ")}) at a context of ${this.#context}; ` +
        `maxMemory is ${megabytes(this.#maxMemory)}.`,
      "shorten the context, choose a smaller model or quantization, or raise maxMemory.",
    );
  }

  /** Gives each window a pool, if that is smaller than the main one. */
  #withWindows(unpooled: Limits, roomy: boolean): Limits {
    const limits = { ...unpooled, ...(roomy && { plannedWindows: WINDOWS_UNDER_LIMIT }) };
    const windows: Record<number, number> = {};
    for (const node of this.graph.nodes) {
      if (node.op !== "kv_write" || !node.keep) continue;
      const planned = plannedPages(node.keep, limits);
      if (planned === limits.pages) continue;
      // A window can start in one page and end in another, and its drafts reach into one more.
      const forAll = limits.sequences * (pagesFor(node.keep) + 2) + pagesFor(limits.tokens);
      const mayGrow = this.#maxMemory === Number.POSITIVE_INFINITY;
      windows[node.keep] = mayGrow ? Math.min(limits.pages, Math.max(planned, forAll)) : planned;
    }
    return Object.keys(windows).length > 0 ? { ...limits, windows } : unpooled;
  }

  /** Whether these plans can all be resident at once. */
  fits(plans: readonly Plan[]): boolean {
    return this.#bytesOf(plans) <= this.#maxMemory;
  }

  #bytesOf(plans: readonly Plan[]): number {
    return plans.flatMap((plan) => Object.values(memoryOf(plan))).reduce((a, b) => a + b);
  }
}
