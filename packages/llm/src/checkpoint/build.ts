import {
  argmax,
  type Graph,
  GraphBuilder,
  lmHead,
  outputRows,
  pool,
  sample,
  softcap,
  type Value,
  weightsOf,
} from "@plumbline/ir";
import { LlmError, quote } from "../base/errors.js";
import type { Tensor } from "../formats/tensor.js";
import { hasMtpHead, type ModelConfig, withLayers } from "../models/parts/config.js";
import { partedExperts } from "../models/parts/experts.js";
import { unfused } from "../models/parts/fused.js";
import type { EmbeddingConfig, InputConfig, ScoringConfig } from "../models/parts/head.js";
import { ropeFor } from "../models/parts/rope.js";
import { Weights } from "../models/parts/weights.js";
import type { Checkpoint, StoredModel } from "./checkpoint.js";

const DEFAULT_CONTEXT = 8192;

/** The tensors of the heads that a model has beside the one in use. */
const SPARE: Partial<Record<ModelConfig["head"]["task"], RegExp>> = { embed: /^(output|cls)\./, score: /^output\./ };

export interface BuiltModel {
  /** Its outputs are `logits` and `token`; or `embedding`, if it embeds; or `score`. */
  readonly graph: Graph;
  /** The context in use: the one asked for, or else the smaller of the model's usual one and 8,192. */
  readonly context: number;
  readonly maxContext: number;
  readonly vocabulary: number;
  readonly embedding?: EmbeddingConfig;
  readonly scoring?: ScoringConfig;
}

/** The tensors that the graph reads in place of a stored one. */
export function unpacked(tensor: Tensor, { family, config, tensors }: StoredModel): Tensor[] {
  return partedExperts(tensor, config).flatMap(
    (part) => family.unpack?.(part, config, tensors) ?? unfused(part, config),
  );
}

function checkContext(context: number, { maxContext }: ModelConfig): void {
  if (!Number.isInteger(context) || context < 1 || context > maxContext) {
    const problem = `context is ${quote(context)}; this model takes a whole number from 1 to ${maxContext}.`;
    throw new LlmError("bad-option", problem, `set \`context\` to ${maxContext} or less.`);
  }
}

function checkAllUsed(graph: Graph, { weights, config }: Pick<Checkpoint, "config" | "weights">): void {
  const tables = graph.nodes.flatMap((node) => (node.op === "receive" && node.ngrams?.table) || []);
  const nodes = [graph, ...Object.values(graph.mtp ?? {})].flatMap((each: Graph) => each.nodes);
  const used = new Set([...weightsOf(nodes), ...tables].map((weight) => weight.name));
  const isSpare = (name: string): boolean => SPARE[config.head.task]?.test(name) ?? false;
  const unused = [...weights.keys()].filter((name) => !used.has(name) && !isSpare(name));
  if (unused.length === 0) return;
  const listed = unused.slice(0, 3).join(", ") + (unused.length > 3 ? ` and ${unused.length - 3} more` : "");
  const problem = `A ${config.architecture} model of ${config.layers.length} layers has no use for ${listed}, so this one is not supported.`;
  throw new LlmError("unsupported-model", problem, "check that the config belongs to these weights.");
}

/** A language model's body has kept only the last row, if that is the one to take. */
function pooled(rows: Value, weights: Weights, { pooling, skipsPrompt, dense = [] }: EmbeddingConfig): Value {
  const row =
    pooling !== "last"
      ? pool(rows, pooling, { fromSecondPart: skipsPrompt })
      : rows.rows === "tokens"
        ? outputRows(rows)
        : rows;
  return dense.reduce((x, { module, tanh }) => {
    const projected = lmHead(x, weights.projection(module));
    return tanh ? softcap(projected, 1) : projected;
  }, row);
}

function outputsOf(result: Value, weights: Weights, { head }: ModelConfig, greedy: boolean): Value[] {
  if (head.task === "embed") return [pooled(result, weights, head.embedding).named("embedding")];
  if (head.task === "score") return [result.named("score")];
  return [result.named("logits"), (greedy ? argmax : sample)(result).named("token")];
}

/** Needs only a checkpoint's headers, so a model that cannot run is refused before its weights are fetched. */
export function buildModel(
  checkpoint: Pick<Checkpoint, "container" | "family" | "config" | "weights">,
  wantedContext?: number,
  { greedy = false, mtp = false }: { readonly greedy?: boolean; readonly mtp?: boolean } = {},
): BuiltModel {
  const { family, config } = checkpoint;
  const { head } = config;
  // A context that was asked for is also where `truncate` cuts.
  const cut = <Own extends InputConfig>(own: Own): Own => ({ ...own, maxTokens: wantedContext ?? own.maxTokens });
  const embedding = head.task === "embed" ? cut(head.embedding) : undefined;
  const scoring = head.task === "score" ? cut(head.scoring) : undefined;
  const usual = config.layers.find(({ rope }) => rope?.long)?.rope?.long?.past;
  const context = wantedContext ?? Math.min(config.maxContext, usual ?? DEFAULT_CONTEXT, DEFAULT_CONTEXT);
  checkContext(context, config);

  const weights = new Weights(checkpoint.weights, config.epsilon, checkpoint.container);
  const sized = withLayers(config, (_, { rope }) => ({ rope: rope && ropeFor(context, rope) }));
  const hidden = family.body(new GraphBuilder(), weights, sized, context);
  const result = family.heads[config.head.task]?.(hidden, weights, sized) as Value;
  const graph = result.graph.finish(...outputsOf(result, weights, config, greedy));
  const drafter = hasMtpHead(checkpoint.weights, config) && family.mtp?.build(weights, sized, greedy ? argmax : sample);
  const whole = drafter ? { ...graph, mtp: drafter } : graph;
  checkAllUsed(whole, checkpoint);
  const { rows: vocabulary } = weights.get("token_embd.weight");
  return { graph: mtp ? whole : graph, context, maxContext: config.maxContext, vocabulary, embedding, scoring };
}
