// What BERT and its descendants share.
import { add, embed, type GraphBuilder, layerNorm, lmHead, type Value } from "@plumbline/ir";
import { unsupported } from "../../formats/settings.js";
import { outputsOf, type Tensor } from "../../formats/tensor.js";
import { attention } from "./blocks.js";
import type { LayerSpec, ModelConfig } from "./config.js";
import type { Weights } from "./weights.js";

export const POST_NORMS = ["token_embd_norm", "attn_output_norm", "layer_output_norm"];

/** A text alone is all of the first type. In a pair, the document is of the second, if the model has one. */
export function embedTypes(graph: GraphBuilder, weights: Weights, { head }: ModelConfig): Value {
  const table = weights.get("token_types.weight");
  return embed(graph, table, head.task === "score" && table.rows > 1 ? "part" : "first");
}

export function bidirectionalAttention(x: Value, layer: Weights, spec: LayerSpec): Value {
  return attention(x, layer, { ...spec, bidirectional: true });
}

/** BERT's block normalizes after each residual sum. `mixed` is the attention of x. */
export function postNormBlock(
  x: Value,
  mixed: Value,
  layer: Weights,
  feedForward: (x: Value, layer: Weights) => Value,
): Value {
  const attended = layerNorm(add(x, mixed), layer.biasedNorm("attn_output_norm"));
  return layerNorm(add(attended, feedForward(attended, layer)), layer.biasedNorm("layer_output_norm"));
}

/** RoBERTa and MPNet count positions from just past their padding token's id. The rows before that are never read. */
export function fromPosition(first: number, tensor: Tensor): Tensor {
  const isTable = tensor.name === "position_embd.weight" && first > 0 && tensor.rows > first;
  return isTable ? outputsOf(tensor, tensor.name, first, tensor.rows - first) : tensor;
}

/** A cross-encoder's last matmul. */
export function relevance(x: Value, weights: Weights): Value {
  const classifier = weights.projection("cls.output");
  if (classifier.weight.rows === 1) return lmHead(x, classifier);
  const problem = `The model is a classifier with ${classifier.weight.rows} labels; supported: a reranker, which has one.`;
  throw unsupported(problem, "use a cross-encoder that was trained to rank.");
}
