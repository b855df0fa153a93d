import type { Format } from "@plumbline/vocab";
import type { BlockFormat, CarrierFormat, CustomFormat, DecodeOnlyFormat, Role } from "@plumbline/vocab/internal";
import type { ElementwiseOperation } from "./elementwise.js";

export type WeightFormat = "f32" | "f16" | "bf16" | BlockFormat | DecodeOnlyFormat | CarrierFormat | CustomFormat;

/** A stored tensor, row after row. A matrix has one row for each output; a vector has a single row. */
export interface Weight {
  readonly name: string;
  readonly format: WeightFormat;
  readonly rows: number;
  readonly columns: number;
  /** The FP8, NVFP4 or integer format of the checkpoint, whose values `format` holds exactly. */
  readonly origin?: Format;
  /** What the checkpoint says of the activations that multiply this matrix. */
  readonly activations?: Activations;
}

export interface Activations {
  readonly format: Format;
  /** The calibrated scale of the whole input: one value, or one for each expert. Without it, each row has its own. */
  readonly scales?: Weight;
}

/** The format that pipelines give for a weight. */
export function checkpointFormat({ format, origin }: Weight): Format {
  // A carrier that was made here has a scale for each block.
  return (
    origin ??
    (format
      .replace(/^fp8_/, "fp8/g")
      .replace(/^nvfp4_.*/, "nvfp4/g16")
      .replace(/^(int\d).*_/, "$1/g") as Format)
  );
}

/** Which rows a value has: one for each token of a step, or one for each token whose result is wanted. */
export type RowSet = "tokens" | "outputs";

export interface Rope {
  readonly headDim: number;
  /** `half` pairs dimension i with i + R/2, `adjacent` 2i with 2i + 1. R is twice the number of frequencies. */
  readonly pairing: "half" | "adjacent";
  /** Radians per position for each pair, with any scaling applied. */
  readonly frequencies: readonly number[];
  /** For each pair, which of a row's positions turns it, where a row has several: an image's row and column, say. */
  readonly axes?: readonly number[];
  /** Is added to a row's position, for a key that stands for an earlier one. */
  readonly offset?: number;
  /** Multiplies cosine and sine, as YaRN does. */
  readonly magnitude: number;
  /** Multiplies them again by 1 + scale·ln(1 + ⌊position / length⌋), as Ministral 3 does for its queries. */
  readonly temperature?: { readonly scale: number; readonly length: number };
}

export interface Routing {
  /** How many experts each row goes to. */
  readonly used: number;
  /** `softmax` is over all experts. With `sigmoid`, a bias counts toward the choice but not toward the weight. */
  readonly scoring: "softmax" | "sigmoid";
  /** Whether the chosen weights are made to sum to 1, before `scale` multiplies them. */
  readonly renormalize: boolean;
  readonly scale: number;
}

/** The heads of a recurrence. Each has a state H of `keyDim` rows and `valueDim` columns. */
export interface RecurrentHeads {
  readonly heads: number;
  /** How many keys, and how many queries, the heads share. */
  readonly keyHeads: number;
  readonly keyDim: number;
  readonly valueDim: number;
}

/** The ops of layers that carry a state from token to token. A sequence's state is all zeros at position 0. */
type RecurrentOperation =
  /** () → a state for each sequence, copied for those that ask before a step changes it. It has no width. */
  | {
      readonly op: "state_snapshot";
      readonly of: "window" | "heads";
      readonly matrices: number;
      readonly height: number;
      readonly columns: number;
    }
  /** (x, state) → bias + Σ tapₖ·windowₖ over each channel's last values, oldest first; and then SiLU, if `silu`. */
  | { readonly op: "conv1d_update"; readonly taps: Weight; readonly bias?: Weight; readonly silu: boolean }
  /** (b and a side by side) → each head's β = σ(b), then its decay exp(rate·softplus(a + bias)). Rates are negative. */
  | { readonly op: "gdn_gates"; readonly rates: Weight; readonly bias: Weight }
  /** (x) → the first `heads` heads each over √(Σx² + ε), and the rest of the row as it is. */
  | { readonly op: "l2_norm"; readonly heads: number; readonly headDim: number; readonly epsilon: number }
  /** (q, k and v side by side, gates, state) → the gated delta rule. Head h takes key h mod `keyHeads`. */
  | ({ readonly op: "gdn_recurrence" } & RecurrentHeads)
  /** (x, B and C side by side, dt, state) → Mamba2's scan. Consecutive heads share a B and a C. */
  | ({ readonly op: "ssm_update" } & RecurrentHeads & Scan)
  /** (x, z) → over each run of `size` values, N(x)·w·silu(z), or with `gateFirst` N(x·silu(z))·w. */
  | {
      readonly op: "gated_rms_norm";
      /** For one run, or for the whole row. */
      readonly weight: Weight;
      readonly epsilon: number;
      readonly size: number;
      readonly gateFirst: boolean;
    }
  /** (x) → of every `stride` values, the `size` that start at `first`. */
  | { readonly op: "split"; readonly first: number; readonly size: number; readonly stride: number }
  /** (x) → each run of `size` values, `times` over. */
  | { readonly op: "repeat"; readonly size: number; readonly times: number }
  /** (a, b) → `seam` values of a, then b. With `runs`, each has that many equal parts, which are joined part by part. */
  | { readonly op: "concat"; readonly seam: number; readonly runs?: number };

/** The ops of hyper-connections, whose residual is `streams` runs of values side by side. */
type StreamOperation =
  /** (x) → N(x)·w over each run of `size` values, with weights for the whole row. */
  | { readonly op: "grouped_rms_norm"; readonly weight: Weight; readonly epsilon: number; readonly size: number }
  /** (x, gates) → Σ σ(gate)·x over the streams. */
  | { readonly op: "stream_mix"; readonly streams: number }
  /** (x, result, a gate for each stream) → x + 2·σ(gate)·result. */
  | { readonly op: "stream_add"; readonly streams: number }
  /** (keys, queries, value) → for each stream σ(sign(d)·√max(|d|, 10⁻⁶))·value, where d is key·query / √size. */
  | { readonly op: "stream_gate"; readonly streams: number };

/** The ops that choose keys for sparse attention. A row has a block for every `block` positions up to its own. */
type IndexOperation =
  /** (q, cache) → for each of a row's blocks, Σ max(q·key, 0) over the heads, with its last position's key; then zeros. */
  | ({ readonly op: "index_scores"; readonly heads: number; readonly kvHeads: 1; readonly block: number } & CacheSpec)
  /** (scores) → the numbers of a row's best blocks in rising order, then zeros. Ties go to the earlier block. */
  | { readonly op: "index_select"; readonly block: number; readonly blocks: number };

/** A table of hashed n-grams. An n-gram's hash is the XOR of token·multiplier over its tokens, latest first. */
export interface NgramTable {
  readonly table: Weight;
  /** In decimal, since they have up to 64 bits. */
  readonly multipliers: readonly string[];
  /** Each takes the n-gram of `length` tokens that ends at a row, and the table's row `first` + hash mod `rows`. */
  readonly heads: readonly { readonly length: number; readonly first: number; readonly rows: number }[];
  /** Stands for every token before the sequence, and before an earlier one of itself. */
  readonly endToken: number;
}

/** For each head: Δ = softplus(dt + bias), kept within `stepLimits`; H ← exp(rate·Δ)·H + B⊗Δx; out HᵀC + skip·x. */
export interface Scan {
  readonly rates: Weight;
  readonly bias: Weight;
  readonly skips: Weight;
  readonly stepLimits: readonly [least: number, most: number];
}

/** How many keys a row attends to on each side of its own. It never sees past the last row of its span. */
export interface Reach {
  readonly before: number;
  readonly after: number;
}

/** "causal" reaches all keys before, and "bidirectional" all on both sides. A `window` ends with the row's own key. */
export type Mask = "causal" | "bidirectional" | { readonly window: number } | Reach;

export function reachOf(mask: Mask): Reach {
  if (typeof mask === "string") return { before: Infinity, after: mask === "causal" ? 0 : Infinity };
  return "window" in mask ? { before: mask.window - 1, after: 0 } : mask;
}

/** The R of an attention's `relativeBias`; 0 if it has none. */
export function biasRadius({ heads, relativeBias }: NodeOf<"paged_attention">): number {
  return relativeBias ? (relativeBias.columns / heads - 1) / 2 : 0;
}

/** What a KV cache holds for each head. */
export interface CacheSpec {
  /** The size of a key, and of a query. */
  readonly headDim: number;
  /** 0 in a cache that holds only keys. */
  readonly valueDim: number;
  /** How many of the latest positions any attention reads; all, if absent. `GraphBuilder.finish` works it out. */
  readonly keep?: number;
}

/** What a node computes. `Node.inputs` lists the operands in the order given here. */
export type Operation =
  /**
   * () → the table's row for each token, its position or its span's adapter; or its first. By "part", it is the first
   * before a span's `secondPart`, and the second from there on. Times any `scale`.
   */
  | {
      readonly op: "embed";
      readonly weight: Weight;
      readonly by: "token" | "position" | "adapter" | "part" | "first";
      readonly scale?: number;
    }
  /** (x) → x·Wᵀ + bias. */
  | { readonly op: `linear:${Role}` | "lm_head" | "router"; readonly weight: Weight; readonly bias?: Weight }
  /** (logits) → routes: the `used` best experts' numbers, best first, then their weights. Ties go to the lower number. */
  | ({
      readonly op: "top_k";
      readonly bias?: Weight;
      /** One for each expert, which multiplies its weight last of all. */
      readonly scales?: Weight;
    } & Routing)
  /**
   * (x, routes) → for each route in turn, x·Wᵀ + bias with that expert's share of each. A route numbered
   * `experts` is to one that is held elsewhere: its weight is 0, and its result finite but meaningless.
   */
  | {
      readonly op: "expert_gate_up" | "expert_down";
      readonly weight: Weight;
      readonly bias?: Weight;
      readonly experts: number;
      readonly used: number;
      /** Whether there is an x for each route, side by side, as there always is for `expert_down`. */
      readonly perRoute: boolean;
    }
  /** (results, routes, shared?, gate?) → Σ weight·result + σ(gate)·shared, or + shared where there is no gate. */
  | { readonly op: "blend"; readonly used: number }
  /** (source?) → rows that the host supplies with the step. In a partition, it makes them from the source. */
  | { readonly op: "receive"; readonly ngrams?: NgramTable }
  /** (x) → N(x)·w, over each run of `weight.columns` values: the whole row, or a head for `qk_norm`. */
  | { readonly op: "rms_norm" | "final_norm" | "qk_norm"; readonly weight: Weight; readonly epsilon: number }
  /** (x) → N(x − mean x)·w + bias. */
  | { readonly op: "layer_norm"; readonly weight: Weight; readonly bias?: Weight; readonly epsilon: number }
  /** (x) → x·w, for a weight of one value. */
  | { readonly op: "scale"; readonly weight: Weight }
  /** (x) → x kept from the first of the two `limits` to the second. */
  | { readonly op: "clamp"; readonly limits: Weight }
  /** (x) → each head rotated by its row's position. */
  | { readonly op: "rope"; readonly rope: Rope }
  /** (k, v?) → a cache of this node's own, with the rows added at their positions. It has no width. */
  | ({ readonly op: "kv_write"; readonly heads: number } & CacheSpec)
  /** (q, cache) → attention. Query head h reads cache head ⌊h · kvHeads / heads⌋. The spec is the cache's. */
  | ({
      readonly op: "paged_attention";
      readonly heads: number;
      readonly kvHeads: number;
      readonly scale: number;
      readonly mask: Mask;
      /** If present, a span of up to this many rows may be `bidirectional`, as an image's is: each sees all later ones too. */
      readonly imageRows?: number;
      /** Turns each scaled score s into softcap·tanh(s / softcap). */
      readonly softcap?: number;
      /** For each query head, the score of one more key, whose value is zero. It is neither scaled nor capped. */
      readonly sinks?: Weight;
      /**
       * For each query head in turn, what is added to a capped score, by the key's position less the query's: from −R
       * to R, for some R. A key that is further away takes the last value on its side.
       */
      readonly relativeBias?: Weight;
      /** Whether a value is the last `valueDim` of its key, in a cache that holds only keys. */
      readonly latent?: boolean;
      /** With a third operand from `index_select`, a row sees only those blocks and the positions past its last whole one. */
      readonly selection?: { readonly block: number; readonly count: number };
    } & CacheSpec)
  | ElementwiseOperation
  | RecurrentOperation
  | StreamOperation
  | IndexOperation
  /** (x) → the `outputs` rows of x. */
  | { readonly op: "copy" }
  /**
   * (x) → for each output row, its span's first row; or the mean or maximum of that row and those before it in the span.
   * With `fromSecondPart`, those before the span's `secondPart` are left out.
   */
  | { readonly op: "pool"; readonly by: "mean" | "max" | "first"; readonly fromSecondPart: boolean }
  /**
   * (x) → for each output row, a run of `count` token rows: side by side, or their mean. A span's last output row takes
   * its last run, and so on backwards. The span's first row stands for any before it.
   */
  | { readonly op: "merge"; readonly by: "concat" | "mean"; readonly count: number }
  /** (logits) → one token a row, chosen as its sequence's sampling settings say. */
  | { readonly op: "sample" }
  /** (logits) → one token a row: the lowest index of the maximum. NaN never wins. */
  | { readonly op: "argmax" }
  /**
   * (x, routes?) → each run of `length` values in an activation format. With routes, there is a run for each, at its
   * expert's scale; if they `share` x, all come from its only run. Only the planner inserts it.
   */
  | { readonly op: `act_quant:${Format}`; readonly length: number; readonly scales?: Weight; readonly share?: boolean };

/** An operation and the one value that it yields. */
export type Node = Operation & {
  /** Unique in the graph; it names the value too. */
  readonly name: string;
  readonly inputs: readonly string[];
  readonly rows: RowSet;
  readonly width: number;
};

/** The nodes whose op is, or has the base name, `Name`. */
export type NodeOf<Name extends string> = Node extends infer Each
  ? Each extends { readonly op: infer Op }
    ? [Extract<Op, Name | `${Name}:${string}`>] extends [never]
      ? never
      : Each
    : never
  : never;

/** What a model computes in one step. Plain data, with every node after its inputs. */
export interface Graph {
  readonly nodes: readonly Node[];
  /** The values that can be read after a step. */
  readonly outputs: readonly string[];
  readonly mtp?: MtpHead;
}

/** A multi-token prediction head, which drafts tokens for speculative decoding. No output of the model depends on it. */
export interface MtpHead {
  /** More nodes for each of the model's steps, which read its values and fill the head's KV cache. */
  readonly feed: Graph;
  /** Draws a token from the one before it. Weights and caches that have the same name are shared. */
  readonly draft: Graph;
}

export function isOp<Name extends string>(node: Node, ...names: Name[]): node is NodeOf<Name> {
  return names.some((name) => node.op === name || node.op.startsWith(`${name}:`));
}
