// Granite's dense models, which scale the token rows, the attention scores, each block's results and the logits.
import { add, finalNorm, type GraphBuilder, type Norm, rmsNorm, type Value } from "@plumbline/ir";
import { recomputed, type Tensor } from "../formats/tensor.js";
import { attention, embedTokens, gatedFeedForward, headRows, stack } from "./parts/blocks.js";
import { type LayerSpec, type ModelConfig, withLayers } from "./parts/config.js";
import { DECODER, LANGUAGE_HEADS } from "./parts/decoder.js";
import type { Family, GgufDialect, TransformersDialect } from "./parts/family.js";
import { unfused } from "./parts/fused.js";
import type { Weights } from "./parts/weights.js";

interface Config extends ModelConfig {
  readonly embeddingScale: number;
  readonly residualScale: number;
  readonly logitDivisor: number;
}

const granite: TransformersDialect<Config> = {
  ...DECODER,
  read: (config, usual) => ({
    ...withLayers(usual, () => ({ scale: config.positive("attention_multiplier", 1) })),
    embeddingScale: config.positive("embedding_multiplier", 1),
    residualScale: config.positive("residual_multiplier", 1),
    logitDivisor: config.positive("logits_scaling", 1),
  }),
};

const gguf: GgufDialect<Config> = {
  read: (metadata, usual) => ({
    // For this family alone, llama.cpp takes this key to say whether there is rope.
    ...(metadata.flag("rope.scaling.finetuned", true) ? usual : withLayers(usual, () => ({ rope: undefined }))),
    embeddingScale: metadata.optionalPositive("embedding_scale") ?? 1,
    residualScale: metadata.optionalPositive("residual_scale") ?? 1,
    logitDivisor: metadata.positive("logit_scale"),
  }),
  holds: ["linear", "yarn", "llama3"],
  write: ({ layers: [{ scale = 1 }], embeddingScale, residualScale, logitDivisor }) => ({
    "attention.scale": { f32: scale },
    embedding_scale: { f32: embeddingScale },
    residual_scale: { f32: residualScale },
    logit_scale: { f32: logitDivisor },
  }),
};

/** The head is linear, so the last norm's weights can divide the logits. */
function unpack(tensor: Tensor, config: Config): Tensor[] {
  if (tensor.name !== "output_norm.weight" || config.head.task !== "generate") return unfused(tensor, config);
  return [recomputed(tensor, (weights) => weights.map((weight) => weight / config.logitDivisor))];
}

/**
 * x + r·f(x) is r·(x/r + f(x)), so the graph carries x/r and adds each result as it is, which fuses as in any decoder.
 * Only RMS norms read x, and they give the same for x/r with an epsilon of ε/r².
 */
function norm(weights: Weights, module: string, { epsilon, residualScale }: Config): Norm {
  return { ...weights.norm(module), epsilon: epsilon / residualScale ** 2 };
}

function block(x: Value, layer: Weights, spec: LayerSpec, config: Config): Value {
  const attended = add(x, attention(rmsNorm(x, norm(layer, "attn_norm", config)), layer, spec));
  return add(attended, gatedFeedForward(rmsNorm(attended, norm(layer, "ffn_norm", config)), layer));
}

function body(graph: GraphBuilder, weights: Weights, config: Config): Value {
  const tokens = embedTokens(graph, weights, config, config.embeddingScale / config.residualScale);
  return finalNorm(headRows(stack(tokens, weights, config, block), config), norm(weights, "output_norm", config));
}

export default {
  title: "Granite, dense",
  rope: { pairing: "adjacent" },
  transformers: { granite },
  gguf,
  unpack,
  body,
  heads: LANGUAGE_HEADS,
} satisfies Family<Config>;
