import { type Graph, isOp, type Node, weightsOf } from "@plumbline/ir";
import { type CacheFormat, type Policy, type PolicyName, policyNamed } from "@plumbline/vocab";
import { type Backend, PAGE_TOKENS, pagesFor } from "../backend/backend.js";
import { cachedBytes } from "../backend/cache-format.js";
import { sequenceBytes } from "../backend/recurrence.js";
import { storedBytes } from "../backend/weight-bytes.js";
import { expectInput, expectInteger } from "../base/checks.js";
import { ExecutorError } from "../base/errors.js";
import { type Division, divideExperts } from "../partition/graph.js";
import { OPT_IN } from "../plan/opt-in.js";
import { nodesOf, type Plan } from "../plan/plan.js";
import { planGraph } from "../plan/planner.js";

const DEFAULT_CONTEXT = 8192;
const MAX_CONTEXT = 2 ** 24;
/** Requests past this many wait for a turn. */
const MAX_SEQUENCES = 32;
/** A recurrent model has fewer if their states would take more than this; but enough for a chat and its snapshots. */
const STATE_BYTES = 2 ** 29;
const MIN_SEQUENCES = 6;

export interface SizingOptions {
  /** By default "fast". */
  readonly numerics?: PolicyName | Policy;
  /** The most positions in a sequence: by default 8,192, or the rows of a shorter position table. */
  readonly context?: number;
  /** The positions that all requests together can keep cached: by default `context`, and never fewer. */
  readonly cacheTokens?: number;
  /** Refuses a model whose weights, full cache and activations would take more bytes than this. */
  readonly maxMemory?: number;
  /** How many experts of each mixture stay on the CPU while the rest of the model is on the GPU: by default none. */
  readonly cpuExperts?: number;
}

/** The rows of the shortest table that the graph looks up by token, or by position. */
export function tableRows({ nodes }: Graph, by: "token" | "position"): number {
  return Math.min(...nodes.flatMap((node) => (isOp(node, "embed") && node.by === by ? node.weight.rows : [])));
}

/** An encoder's rows attend to later ones, so each of its sequences must pass in one step. */
export function isEncoder(nodes: readonly Node[]): boolean {
  return nodes.some((node) => node.op === "paged_attention" && node.mask === "bidirectional");
}

function megabytes(bytes: number): string {
  return `${(bytes / 1e6).toLocaleString("en-US", { maximumFractionDigits: 1 })} MB`;
}

/** Bytes, with the cache full. If the experts are divided, the last two are the CPU's and the others the GPU's. */
export type Memory = Readonly<
  Record<"weights" | "cache" | "activations", number> &
    Partial<Record<"state" | "cpuWeights" | "cpuActivations", number>>
>;

export function memoryOf(graph: Graph, plan: Plan): Memory {
  const { policy, limits, buffers, experts } = plan;
  const sum = (numbers: readonly number[]): number => numbers.reduce((a, b) => a + b, 0);
  const weightBytes = (of: Plan): number => sum(weightsOf(nodesOf(of)).map(storedBytes));
  const writers = graph.nodes.filter((node) => isOp(node, "kv_write"));
  const tokenBytes = sum(
    writers.map(({ heads, headDim }) => 2 * heads * cachedBytes(policy.cache as CacheFormat, headDim)),
  );
  const stateBytes = sequenceBytes(graph.nodes, policy.state);
  return {
    weights: weightBytes(plan),
    cache: tokenBytes * limits.pages * PAGE_TOKENS,
    ...(stateBytes > 0 && { state: stateBytes * limits.sequences }),
    activations: sum(buffers),
    ...(experts && { cpuWeights: weightBytes(experts), cpuActivations: sum(experts.buffers) }),
  };
}

/** What a model's options come to on each backend. It needs the graph alone, so a refusal costs no download. */
export class Sizing {
  /** Present if some experts are to stay on the CPU. */
  readonly division: Division | undefined;
  readonly #graph: Graph;
  readonly #policy: Policy;
  readonly #context: number;
  readonly #pages: number;
  readonly #maxMemory: number;

  constructor(graph: Graph, options: SizingOptions) {
    const longest = Math.min(tableRows(graph, "position"), MAX_CONTEXT);
    const { numerics = "fast", context = Math.min(DEFAULT_CONTEXT, longest), cacheTokens = context } = options;
    const { maxMemory = Number.POSITIVE_INFINITY, cpuExperts = 0 } = options;
    expectInteger("context", context, 1, longest);
    expectInteger("cacheTokens", cacheTokens, context, MAX_CONTEXT);
    expectInput(maxMemory > 0, "maxMemory", maxMemory, "a positive number of bytes");
    this.division = cpuExperts === 0 ? undefined : divideExperts(graph, cpuExperts);
    this.#graph = graph;
    this.#policy = typeof numerics === "string" ? policyNamed(numerics) : numerics;
    const optIns = Object.keys(OPT_IN);
    for (const name of this.#policy.fuse ?? []) expectInput(optIns.includes(name), "fuse", name, optIns.join(" or "));
    this.#context = context;
    // Each short text in an encoder's step takes a page, however few its tokens.
    this.#pages = pagesFor(cacheTokens) + (isEncoder(graph.nodes) ? MAX_SEQUENCES : 0);
    this.#maxMemory = maxMemory;
  }

  /** `wide` keeps the cache and any state in f32, whatever the policy says. `host` takes the CPU's share of the experts. */
  planFor(backend: Backend, { wide = false, host }: { wide?: boolean; host?: Backend } = {}): Plan {
    const policy: Policy = wide ? { ...this.#policy, cache: "f32", state: "f32" } : this.#policy;
    const { nodes } = this.#graph;
    const wanted = Math.max(backend.stepRows.tokens, isEncoder(nodes) ? this.#context : 0);
    const tokens = Math.min(wanted, this.#pages * PAGE_TOKENS);
    // Only a head makes an output row dear.
    const outputs = nodes.some(({ op }) => op === "lm_head") ? Math.min(backend.stepRows.outputs, tokens) : tokens;
    const affordable = Math.max(MIN_SEQUENCES, Math.floor(STATE_BYTES / sequenceBytes(nodes, policy.state)));
    const sequences = Math.min(MAX_SEQUENCES, outputs, affordable);
    const limits = { tokens, outputs, sequences, context: this.#context, pages: this.#pages };
    const { division } = this;
    const plan =
      division && host
        ? {
            ...planGraph(division.gpu, backend, policy, limits),
            experts: planGraph(division.cpu, host, policy, limits),
          }
        : planGraph(this.#graph, backend, policy, limits);
    if (this.fits([plan])) return plan;

    const parts = Object.entries(memoryOf(this.#graph, plan)).map(([part, bytes]) => `${part} ${megabytes(bytes)}`);
    throw new ExecutorError(
      "out-of-memory",
      `The model needs ${megabytes(this.#bytesOf([plan]))} (${parts.join(", ")}) at a context of ${this.#context}; ` +
        `maxMemory is ${megabytes(this.#maxMemory)}.`,
      "shorten the context, choose a smaller model or quantization, or raise maxMemory.",
    );
  }

  /** Whether these plans can all be resident at once. */
  fits(plans: readonly Plan[]): boolean {
    return this.#bytesOf(plans) <= this.#maxMemory;
  }

  #bytesOf(plans: readonly Plan[]): number {
    return plans.flatMap((plan) => Object.values(memoryOf(this.#graph, plan))).reduce((a, b) => a + b);
  }
}
