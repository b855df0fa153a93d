// A multi-token prediction (MTP) head: one more layer, which guesses the next token from the last one and from the
// hidden state before that.
import {
  concat,
  conv1dUpdate,
  embed,
  finalNorm,
  type Graph,
  GraphBuilder,
  linear,
  lmHead,
  type Node,
  outputRows,
  receive,
  rmsNorm,
  type Value,
  windowState,
} from "@plumbline/ir";
import { MTP } from "@plumbline/ir/internal";
import { type Tensor, vectorOf } from "../../formats/tensor.js";
import type { Block } from "./blocks.js";
import type { LayerSpec, ModelConfig } from "./config.js";
import type { MtpFamily } from "./family.js";

/** What transformers' checkpoints put before the head's modules. */
const STORED = /^(model\.)?mtp\./;

/** The modules that a head has beside its layer's. */
export const MTP_MODULES = {
  "layers.#.fc": "blk.#.nextn.eh_proj",
  "layers.#.pre_fc_norm_embedding": "blk.#.nextn.enorm",
  "layers.#.pre_fc_norm_hidden": "blk.#.nextn.hnorm",
  "layers.#.norm": "blk.#.nextn.shared_head_norm",
};

function nameAsLayer(name: string, { layers }: ModelConfig): string | undefined {
  if (!STORED.test(name)) return undefined;
  const [, index = 0, rest] = /^(?:layers\.(\d+)\.)?(.*)/s.exec(name.replace(STORED, "")) as RegExpExecArray;
  return `layers.${layers.length + Number(index)}.${rest}`;
}

/** Adds the taps of the convolution that hands each row the hidden state of the row before. */
export function withDelayTaps(tensor: Tensor): Tensor[] {
  const { name, columns } = tensor;
  if (!name.endsWith(".nextn.hnorm.weight")) return [tensor];
  return [tensor, vectorOf(name.replace("hnorm", "delay"), new Float32Array(2 * columns).fill(1, 0, columns))];
}

/** The nodes that the cache's rows depend on, less those that stand for the model's own values. */
function feeding(nodes: readonly Node[]): Node[] {
  const needed = new Set(nodes.filter(({ op }) => op === "kv_write").map(({ name }) => name));
  for (const node of nodes.toReversed()) if (needed.has(node.name)) for (const input of node.inputs) needed.add(input);
  return nodes.filter(({ name, op }) => needed.has(name) && op !== "receive");
}

function graphsOf<Config extends ModelConfig>(
  block: Block<Config>,
  ...[weights, config, choose]: Parameters<MtpFamily<Config>["build"]>
): Required<Graph>["mtp"] {
  const { hidden, layers } = config;
  const layer = weights.within(`blk.${layers.length}`);
  const own = layer.within("nextn");
  const { rows: vocabulary } = weights.get("token_embd.weight");
  const table = own.has("embed_tokens") && own.get("embed_tokens.weight", { rows: vocabulary, columns: hidden });

  function body(embedded: Value, previous: Value): Value {
    const token = rmsNorm(embedded, own.norm("enorm")).named("enorm");
    const joined = concat(token, rmsNorm(previous, own.norm("hnorm")).named("hnorm"));
    const x = linear(joined, own.projection("eh_proj", hidden), "mtp_fc");
    return block(x, layer, layers.at(-1) as LayerSpec, config, layers.length);
  }

  const feed = new GraphBuilder();
  const [embedded, last] = ["embed", `blk.${layers.length - 1}.out`].map((name) => receive(feed, hidden).named(name));
  const state = finalNorm(last, weights.norm("output_norm")).named(MTP.hidden);
  feed.scope("mtp", () => {
    const delay = { taps: own.get("delay.weight"), silu: false };
    body(table ? embed(feed, table) : embedded, conv1dUpdate(state, windowState(feed, hidden, 2), delay));
  });

  const draft = new GraphBuilder();
  const previous = receive(draft, hidden).named(MTP.previous);
  const outputs = draft.scope("mtp", () => {
    const x = body(embed(draft, table || weights.get("token_embd.weight")), previous);
    const norm = own.has("shared_head_norm") ? own.norm("shared_head_norm") : weights.norm("output_norm");
    const next = Object.assign(finalNorm(outputRows(x), norm), { name: MTP.next });
    const [holder, module] = own.has("shared_head_head")
      ? [own, "shared_head_head"]
      : [weights, weights.has("output") ? "output" : "token_embd"];
    const logits = lmHead(next, holder.projection(module, vocabulary)).named("logits");
    return [next, logits, choose(logits).named("token")];
  });
  return { feed: { nodes: feeding(feed.finish().nodes), outputs: [MTP.hidden] }, draft: draft.finish(...outputs) };
}

/** For a family whose values have the names that `decoder` gives them. */
export function mtpHead<Config extends ModelConfig>(block: Block<Config>): MtpFamily<Config> {
  return { nameAsLayer, build: (...model) => graphsOf(block, ...model) };
}
