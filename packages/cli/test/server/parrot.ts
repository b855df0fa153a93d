import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ByteLevelPreTokenizer } from "@huggingface/tokenizers";
import { safetensors } from "../../../llm/test/checkpoint/fixtures.js";

export const GREETING = "Hello there!";
export const THOUGHT = "Let me see.";
export const FORECAST = "It is sunny.";
export const LONG_ID = "9007199254740993";

/** The arguments that it calls each tool with, in two tokens. It takes the first tool on offer that it knows. */
const CALLS = {
  weather: ['{"city": ', '"Oslo"}'],
  order: ['{"id": ', `${LONG_ID}}`],
  sky__look: ['{"at": ', '"noon"}'],
  tool_search: ['{"query": ', '"rain"}'],
  patch: ['{"input": ', '"+ one\\n+ two"}'],
};

/** Each line starts with a cue that the template ends a prompt with. The rest is what the model then says. */
const LINES = [
  ["<say>", "Hello", " there", "!"],
  ["<ponder>", "<think>", "Let me", " see.", "</think>", "Hello"],
  ["<told>", "It is", " sunny."],
  ["<lost>", "What?"],
  ["<json>", '{"town": ', '"Lima"}'],
  ...Object.entries(CALLS).map(([name, [start, end]]) => [
    `<use ${name}>`,
    `<tool_call>{"name": "${name}", "arguments": ${start}`,
    `${end}}</tool_call>`,
  ]),
];

/** It gives the forecast only if a call and a result that says "sunny" have both come back. */
const TEMPLATE = `
{%- macro cue(before, called) -%}
  {%- set found = namespace(name="") -%}
  {%- for tool in tools or [] -%}
    {%- if not found.name and tool.function.name in ${JSON.stringify(Object.keys(CALLS))} -%}
      {%- set found.name = tool.function.name -%}
    {%- endif -%}
  {%- endfor -%}
  {%- if before.role == "tool" -%}{{ "<told>" if called and "sunny" in before.content else "<lost>" }}
  {%- elif found.name -%}<use {{ found.name }}>
  {%- elif "JSON" in before.content -%}<json>
  {%- elif enable_thinking -%}<ponder>
  {%- else -%}<say>
  {%- endif -%}
{%- endmacro -%}
{%- set seen = namespace(call=false) -%}
{%- if tools %}{{ tools | tojson }}{% endif -%}
{%- for message in messages -%}
  [{{ message.role }}]
  {%- if message.role == "assistant" %}{{ cue(messages[loop.index0 - 1], seen.call) }}{% endif -%}
  {%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif -%}
  {{ message.content }}
  {%- for each in message.tool_calls or [] -%}
    {%- set seen.call = true -%}
    <tool_call>{{ each.function | tojson }}</tool_call>
  {%- endfor -%}
  <end>
{%- endfor -%}
{%- if add_generation_prompt %}[assistant]{{ cue(messages[-1], seen.call) }}{% endif -%}`;

/**
 * Writes a Llama whose layer does nothing, so that each token alone decides the next, at any usual temperature. With it
 * a client's default call gets a known text, thought or tool call through the real engine, grammar and parser.
 */
export function writeParrot(folder: string, generationConfig: object = {}): string {
  const WIDTH = 64;
  const END = 256;
  const pieces = ["<end>", ...new Set(LINES.flat())];
  const size = END + pieces.length;
  const [embedding, head] = [new Float32Array(size * WIDTH), new Float32Array(size * WIDTH)];
  for (let token = 0; token < size; token++) embedding[token * WIDTH + Math.max(0, token - END)] = 1;
  for (const [state, piece] of pieces.entries()) {
    const line = LINES.find((each) => each.includes(piece)) ?? [];
    const next = Math.max(0, pieces.indexOf(line[line.indexOf(piece) + 1]));
    head[(END + next) * WIDTH + state] = 10;
  }

  const tensor = (values: Float32Array, ...shape: number[]) => ({
    dtype: "F32",
    shape,
    bytes: new Uint8Array(values.buffer),
  });
  const norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"];
  const matrices = ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"];
  const tensors = Object.fromEntries([
    ["model.embed_tokens.weight", tensor(embedding, size, WIDTH)],
    ["lm_head.weight", tensor(head, size, WIDTH)],
    ...norms.map((name) => [`model.${name}.weight`, tensor(new Float32Array(WIDTH).fill(1), WIDTH)]),
    ...matrices.map((name) => [
      `model.layers.0.${name}_proj.weight`,
      tensor(new Float32Array(WIDTH ** 2), WIDTH, WIDTH),
    ]),
  ]);
  const characters = Object.entries(new ByteLevelPreTokenizer({ type: "ByteLevel" }).byte_encoder);
  const files = {
    "config.json": {
      model_type: "llama",
      hidden_size: WIDTH,
      intermediate_size: WIDTH,
      num_attention_heads: 1,
      num_hidden_layers: 1,
      max_position_embeddings: 131_072,
      rms_norm_eps: 1e-6,
      vocab_size: size,
      eos_token_id: END,
    },
    "generation_config.json": generationConfig,
    "tokenizer_config.json": { eos_token: "<end>", chat_template: TEMPLATE },
    "tokenizer.json": {
      added_tokens: pieces.map((content, index) => ({ id: END + index, content, special: index === 0 })),
      pre_tokenizer: { type: "ByteLevel" },
      model: {
        type: "BPE",
        vocab: Object.fromEntries(characters.map(([byte, text]) => [text, Number(byte)])),
        merges: [],
      },
    },
  };
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "model.safetensors"), safetensors(tensors));
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), JSON.stringify(content));
  return folder;
}
