import type { Role } from "@plumbline/vocab/internal";
import { type GraphBuilder, GraphError, type Value } from "./builder.js";
import { type ActivationConstants, ELEMENTWISE, type ElementwiseOp, type ElementwiseOperation } from "./elementwise.js";
import { type Mask, type NodeOf, type Rope, reachOf, type Weight } from "./graph.js";
import { expectAlike, expectShape, expectTokenRows, headCount, plain, vector } from "./shapes.js";

export interface Projection {
  readonly weight: Weight;
  readonly bias?: Weight;
}

export interface Norm {
  readonly weight: Weight;
  readonly epsilon: number;
}

export function embed(graph: GraphBuilder, table: Weight, by: NodeOf<"embed">["by"] = "token", scale?: number): Value {
  return graph.append(
    { op: "embed", weight: plain(table), by, ...(scale !== undefined && { scale }) },
    [],
    table.columns,
    "tokens",
  );
}

function project(op: `linear:${Role}` | "lm_head" | "router", x: Value, { weight, bias }: Projection): Value {
  expectShape(
    weight.columns === x.width,
    `${weight.name} has rows of ${weight.columns}; ${x.name} has ${x.width} values.`,
  );
  const operation = { op, weight: plain(weight), ...(bias && { bias: vector(bias, weight.rows) }) };
  return x.graph.append(operation, [x], weight.rows);
}

/** A `role`, such as "q", says where in a language model it is, for policies that treat those places apart. */
export function linear(x: Value, projection: Projection, role: Role = "dense"): Value {
  return project(`linear:${role}`, x, projection);
}

export function lmHead(x: Value, projection: Projection): Value {
  return project("lm_head", x, projection);
}

export function router(x: Value, projection: Projection): Value {
  return project("router", x, projection);
}

export function rmsNorm(x: Value, { weight, epsilon }: Norm): Value {
  return x.graph.append({ op: "rms_norm", weight: vector(weight, x.width), epsilon }, [x], x.width);
}

export function finalNorm(x: Value, { weight, epsilon }: Norm): Value {
  return x.graph.append({ op: "final_norm", weight: vector(weight, x.width), epsilon }, [x], x.width);
}

/** RMS norm of each head; a head is as long as the weight. */
export function qkNorm(x: Value, { weight, epsilon }: Norm): Value {
  headCount(x, weight.columns);
  return x.graph.append({ op: "qk_norm", weight: vector(weight, weight.columns), epsilon }, [x], x.width);
}

export function layerNorm(x: Value, { weight, bias, epsilon }: Norm & { readonly bias?: Weight }): Value {
  const operation = {
    op: "layer_norm",
    weight: vector(weight, x.width),
    ...(bias && { bias: vector(bias, x.width) }),
    epsilon,
  } as const;
  return x.graph.append(operation, [x], x.width);
}

/** Any elementwise op, by name: of one operand if it is unary, and else of two. */
export function elementwise(op: ElementwiseOp, ...operands: Value[]): Value {
  if (op === "gelu" && operands.length === 1) return gelu(operands[0]);
  const count = ELEMENTWISE[op].kernel === "unary" ? 1 : 2;
  expectShape(operands.length === count, `${op} has ${operands.length} operands; expected ${count}.`);
  const [first] = operands;
  for (const operand of operands) expectAlike(op, first, operand);
  return first.graph.append({ op } as ElementwiseOperation, operands, first.width);
}

export function add(a: Value, b: Value): Value {
  return elementwise("residual_add", a, b);
}

export function mul(a: Value, b: Value): Value {
  return elementwise("mul", a, b);
}

export function siluMul(gate: Value, up: Value): Value {
  return elementwise("silu_mul", gate, up);
}

export function geluMul(gate: Value, up: Value, form: NodeOf<"gelu">["form"] = "tanh"): Value {
  expectAlike("gelu_mul", gate, up);
  return gate.graph.append({ op: "gelu_mul", ...(form === "erf" && { form }) }, [gate, up], gate.width);
}

export function sigmoidGateMul(x: Value, gate: Value): Value {
  return elementwise("sigmoid_gate_mul", x, gate);
}

export function silu(x: Value): Value {
  return elementwise("silu", x);
}

export function relu(x: Value): Value {
  return elementwise("relu", x);
}

export function relu2(x: Value): Value {
  return elementwise("relu2", x);
}

export function gelu(x: Value, form: NodeOf<"gelu">["form"] = "tanh"): Value {
  return x.graph.append({ op: "gelu", form }, [x], x.width);
}

function limited(op: "softcap" | "clamped_swiglu", { limit, alpha }: ActivationConstants, operands: Value[]): Value {
  const [first] = operands;
  const arePositive = [limit, alpha].every((constant) => constant > 0 && constant < Infinity);
  expectShape(arePositive, `${op} has the limit ${limit} and the alpha ${alpha}; expected positive numbers.`);
  for (const operand of operands) expectAlike(op, first, operand);
  return first.graph.append({ op, constants: { limit, alpha } }, operands, first.width);
}

/** limit·tanh(x / limit). */
export function softcap(x: Value, limit: number): Value {
  return limited("softcap", { limit, alpha: 1 }, [x]);
}

/** gpt-oss's SwiGLU: g·σ(alpha·g)·(u + 1), where g is the gate up to `limit`, and u is `up` within ±`limit`. */
export function clampedSwiglu(gate: Value, up: Value, constants: ActivationConstants): Value {
  return limited("clamped_swiglu", constants, [gate, up]);
}

/** Multiplies by a weight of one value. */
export function scaleBy(x: Value, weight: Weight): Value {
  return x.graph.append({ op: "scale", weight: vector(weight, 1) }, [x], x.width);
}

/** `limits` has the least value and the greatest. */
export function clampTo(x: Value, limits: Weight): Value {
  return x.graph.append({ op: "clamp", limits: vector(limits, 2) }, [x], x.width);
}

function isCount(value: number): boolean {
  return Number.isInteger(value) && value >= 0;
}

export function rope(x: Value, settings: Rope): Value {
  const rotated = 2 * settings.frequencies.length;
  headCount(x, settings.headDim);
  expectShape(
    rotated > 0 && rotated <= settings.headDim,
    `rope turns ${rotated} dimensions of a head of ${settings.headDim}.`,
  );
  const { axes, frequencies } = settings;
  const hasAxes = !axes || (axes.length === frequencies.length && axes.every(isCount));
  expectShape(hasAxes, `rope has the axes [${axes}]; expected a whole number for each of ${frequencies.length} pairs.`);
  return x.graph.append({ op: "rope", rope: settings }, [x], x.width);
}

/** A value may be of another size than a key. Any number of `pagedAttention`s can share the cache. */
export function kvWrite(k: Value, v: Value, headDim: number): Value {
  expectTokenRows("kv_write", k);
  expectTokenRows("kv_write", v);
  const heads = headCount(k, headDim);
  const valueDim = v.width / heads;
  expectShape(isCount(valueDim - 1), `${v.name} has ${v.width} values, which ${heads} heads cannot share.`);
  return k.graph.append({ op: "kv_write", heads, headDim, valueDim }, [k, v], 0);
}

/** Plain causal attention of `q` to a cache, as an operation that is not yet in the graph. */
export function attentionOver(q: Value, cache: Value, scale?: number) {
  if (cache.operation.op !== "kv_write") {
    throw new GraphError("bad-graph", `${cache.name} is not a cache.`, "pass the result of kvWrite.");
  }
  const { heads: kvHeads, headDim, valueDim } = cache.operation;
  const heads = headCount(q, headDim);
  expectShape(heads % kvHeads === 0, `${heads} query heads cannot share ${kvHeads} key heads evenly.`);
  const scoring = { scale: scale ?? headDim ** -0.5, mask: "causal" } as const;
  return { op: "paged_attention", heads, kvHeads, headDim, valueDim, ...scoring } as const;
}

/** `scale` multiplies the scores; it defaults to 1/√headDim. Under a causal mask, `q` may have only the output rows. */
export function pagedAttention(
  q: Value,
  cache: Value,
  scale?: number,
  mask: Mask = "causal",
  options: Pick<NodeOf<"paged_attention">, "softcap" | "sinks" | "relativeBias" | "imageRows"> = {},
): Value {
  const { softcap, sinks, relativeBias, imageRows } = options;
  const causal = attentionOver(q, cache, scale);
  const { heads, valueDim } = causal;
  const { before, after } = reachOf(mask);
  if (after > 0 || relativeBias) expectTokenRows("paged_attention", q);
  const reaches = typeof mask === "string" || (isCount(before) && isCount(after));
  expectShape(reaches, `The mask ${JSON.stringify(mask)} does not reach a whole number of keys, with the row's own.`);
  expectShape(softcap === undefined || (softcap > 0 && softcap < Infinity), `A softcap of ${softcap} is not positive.`);
  const fitsImages = imageRows === undefined || (isCount(imageRows - 1) && after === 0);
  expectShape(fitsImages, `imageRows is ${imageRows}; expected a whole number, with a mask that sees no later key.`);
  const distances = relativeBias ? relativeBias.columns / heads : 1;
  expectShape(
    distances % 2 === 1,
    `${relativeBias?.name} does not have an odd number of values for each of ${heads} heads.`,
  );
  const bias = relativeBias && { relativeBias: vector(relativeBias, heads * distances) };
  const operation = { ...causal, mask, ...(softcap && { softcap }), ...(imageRows && { imageRows }), ...bias };
  return q.graph.append({ ...operation, ...(sinks && { sinks: vector(sinks, heads) }) }, [q, cache], heads * valueDim);
}

/** Keeps the rows whose result is wanted, so that a prompt pays for the head only once. */
export function outputRows(x: Value): Value {
  expectTokenRows("copy", x);
  return x.graph.append({ op: "copy" }, [x], x.width, "outputs");
}

/** Makes one row of a text's rows. A graph that pools takes each text whole, in one step. */
export function pool(x: Value, by: NodeOf<"pool">["by"], { fromSecondPart = false } = {}): Value {
  expectTokenRows("pool", x);
  return x.graph.append({ op: "pool", by, fromSecondPart }, [x], x.width, "outputs");
}

/** Makes one row of every `count`, as a vision tower does of its patches. Each input then passes whole, in one step. */
export function mergeRows(x: Value, by: NodeOf<"merge">["by"], count: number): Value {
  expectTokenRows("merge", x);
  expectShape(isCount(count - 1), `merge takes ${count} rows at a time; expected a whole number.`);
  return x.graph.append({ op: "merge", by, count }, [x], by === "concat" ? count * x.width : x.width, "outputs");
}

function choose(op: "sample" | "argmax", logits: Value): Value {
  expectShape(logits.rows === "outputs", `${op} needs output rows; ${logits.name} has a row for every token.`);
  return logits.graph.append({ op }, [logits], 1);
}

export function sample(logits: Value): Value {
  return choose("sample", logits);
}

export function argmax(logits: Value): Value {
  return choose("argmax", logits);
}
