// Models whose layers are not Llama's: each gives its own keys, and its tensors' dimensions, innermost first.
const float = (value) => ({ float: value });
const inLayers = (layers, layer) =>
  Array.from({ length: layers }, (_, index) =>
    Object.entries(layer(index)).map(([name, dimensions]) => [`blk.${index}.${name}`, dimensions]),
  ).flat();

function gemma4({ layers, shared, hidden, ffn, heads, kvHeads, layerInput, vocabulary }) {
  const slides = Array.from({ length: layers }, (_, index) => (index + 1) % 6 !== 0);
  const layer = (index) => {
    const headDim = slides[index] ? 256 : 512;
    const keys = [hidden, kvHeads * headDim];
    const norms = ["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm", "post_norm"];
    return {
      ...Object.fromEntries(norms.map((name) => [name, [hidden]])),
      attn_q: [hidden, heads * headDim],
      attn_q_norm: [headDim],
      ...(index < layers - shared && { attn_k: keys, attn_v: keys, attn_k_norm: [headDim] }),
      attn_output: [heads * headDim, hidden],
      ffn_gate: [hidden, ffn],
      ffn_up: [hidden, ffn],
      ffn_down: [ffn, hidden],
      inp_gate: [hidden, layerInput],
      proj: [layerInput, hidden],
      layer_output_scale: [1],
    };
  };
  const top = {
    rope_freqs: [256],
    token_embd: [hidden, vocabulary],
    per_layer_token_embd: [layers * layerInput, vocabulary],
    per_layer_model_proj: [hidden, layers * layerInput],
    per_layer_proj_norm: [layerInput],
    output_norm: [hidden],
  };
  return {
    ...{ family: "gemma4", layers, hidden, ffn, heads, kvHeads, headDim: 512, vocabulary },
    keys: {
      embedding_length_per_layer_input: layerInput,
      final_logit_softcapping: float(30),
      "attention.sliding_window": 512,
      "attention.sliding_window_pattern": slides,
      "attention.shared_kv_layers": shared,
      "attention.key_length_swa": 256,
      "attention.value_length_swa": 256,
      "rope.dimension_count": 512,
      "rope.dimension_count_swa": 256,
      "rope.freq_base_swa": float(10_000),
    },
    tensors: [...Object.entries(top), ...inLayers(layers, layer)],
  };
}

function gptOss({ layers, hidden, heads, kvHeads, headDim, experts, vocabulary }) {
  const matrices = {
    attn_q: [hidden, heads * headDim],
    attn_k: [hidden, kvHeads * headDim],
    attn_v: [hidden, kvHeads * headDim],
    attn_output: [heads * headDim, hidden],
    ffn_gate_inp: [hidden, experts],
    ...Object.fromEntries(["gate", "up", "down"].map((part) => [`ffn_${part}_exps`, [hidden, hidden, experts]])),
  };
  const biases = Object.entries(matrices).map(([name, dimensions]) => [`${name}.bias`, dimensions.slice(1)]);
  const layer = {
    attn_norm: [hidden],
    post_attention_norm: [hidden],
    attn_sinks: [heads],
    ...matrices,
    ...Object.fromEntries(biases),
  };
  const top = { token_embd: [hidden, vocabulary], output_norm: [hidden], output: [hidden, vocabulary] };
  return {
    ...{ family: "gpt-oss", layers, hidden, ffn: hidden, heads, kvHeads, headDim, vocabulary, experts },
    expertType: "mxfp4",
    keys: {
      expert_used_count: 4,
      "attention.sliding_window": 128,
      "rope.scaling.type": "yarn",
      "rope.scaling.factor": float(32),
      "rope.scaling.original_context_length": 4096,
    },
    tensors: [...Object.entries(top), ...inLayers(layers, () => layer)],
  };
}

export const OWN_SHAPES = {
  "gemma-4-e4b": gemma4({
    layers: 42,
    shared: 18,
    hidden: 2560,
    ffn: 10_240,
    heads: 8,
    kvHeads: 2,
    layerInput: 256,
    vocabulary: 262_144,
  }),
  "gpt-oss-20b": gptOss({
    layers: 24,
    hidden: 2880,
    heads: 64,
    kvHeads: 8,
    headDim: 64,
    experts: 32,
    vocabulary: 201_088,
  }),
};
