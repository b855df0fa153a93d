import { isOp, type Node, type NodeOf } from "@plumbline/ir";
import { type Format, type Pipeline, stepValue } from "@plumbline/vocab";
import { emulatedProducts, isEmulated } from "../../backend/emulation.js";
import { hasIntegerLevels } from "../../backend/weight-bytes.js";
import type { Group, PlannedNode } from "../../plan/plan.js";
import type { Capabilities } from "../device.js";
import { BLOCK, partsOf, TILE_ROWS } from "../packing.js";
import type { Io } from "../site.js";
import { inputRun, vectorOf } from "./activations.js";
import { type F32, gelu, relu2, silu, type U32 } from "./arithmetic.js";
import { declared, PRODUCTS } from "./pipelines.js";

export type Product = NodeOf<(typeof PRODUCTS)[number]> & PlannedNode;

/** One stored value: a product, or a gate's and an up's together. */
export interface Job {
  readonly products: readonly Product[];
  readonly output: string;
}

/** A group around one to four products of the same activations: a prologue, weight readers and an epilogue. */
export interface Projection {
  /** The input that the prologue, or else the products, read. */
  readonly source: string;
  readonly columns: number;
  /** How the activations are kept. */
  readonly act: Format;
  readonly gathers: boolean;
  readonly norm?: NodeOf<"rms_norm" | "final_norm">;
  readonly jobs: readonly Job[];
  readonly epilogue?: NodeOf<"silu_mul" | "gelu_mul" | "gelu" | "relu2" | "residual_add">;
  readonly quantizes: boolean;
  /** For experts: the first product, which says how rows are routed. */
  readonly routed?: NodeOf<"expert_gate_up" | "expert_down">;
}

/** The values that a product gives for a row, or for one route of a row. */
export function runLength(product: Product): number {
  return "used" in product ? product.width / product.used : product.width;
}

/** Whether each node reads the one before it. */
export function isChain(nodes: readonly Node[]): boolean {
  return nodes.every((node, index) => index === 0 || node.inputs[0] === nodes[index - 1].name);
}

/** Reads a group that a product rule matched. Undefined if its nodes are wired in some other way. */
export function projectionOf({ nodes, outputs }: Group, capabilities: Capabilities): Projection | undefined {
  const products = nodes.filter((node) => isOp(node, ...PRODUCTS));
  const [first] = products;
  const prologue = nodes.slice(0, nodes.indexOf(first));
  const after = nodes.slice(prologue.length + products.length);
  const epilogue = after.find((node) => isOp(node, "silu_mul", "gelu_mul", "gelu", "relu2", "residual_add"));
  const jobs = epilogue
    ? [{ products, output: after[after.length - 1].name }]
    : products.map((product) => ({ products: [product], output: product.name }));
  const source = nodes[0].inputs[0];
  const act = stepValue(first.pipeline, "act")?.format as Format;

  const consumed = epilogue?.inputs.filter((name) => products.some((product) => product.name === name));
  const wired =
    isChain([...prologue, first]) &&
    isChain(after) &&
    products.every((product) => product.inputs.join() === first.inputs.join()) &&
    (!consumed || consumed.join() === products.map(({ name }) => name).join()) &&
    outputs.join() === jobs.map(({ output }) => output).join();
  const whole = products.length === 1 || products.every(({ weight }) => partsOf(weight, capabilities).length === 1);
  const routed = isOp(first, "expert_gate_up", "expert_down") ? first : undefined;
  const quantizes = after.some((node) => isOp(node, "act_quant"));
  // An expert must start on a tile, and a block of its results must be its own.
  const aligned = !routed || runLength(first) % (quantizes ? BLOCK : TILE_ROWS) === 0;
  if (!wired || !whole || !aligned) return undefined;
  return {
    routed,
    source,
    columns: first.weight.columns,
    act: isEmulated(act) ? "f32" : act,
    gathers: prologue.some((node) => node.op === "copy"),
    norm: prologue.find((node) => isOp(node, "rms_norm", "final_norm")),
    jobs,
    epilogue,
    quantizes,
  };
}

/** What a kernel declares that multiplies int8 activations by integer weights, or f32 ones by any. */
export function declareIntegerOrFloat(node: Node): Pipeline[] {
  if (!isOp(node, ...PRODUCTS)) return declared(node, ["int8/g32"]);
  return [...declared(node, hasIntegerLevels(node.weight) ? ["int8/g32", "f32"] : ["f32"]), ...emulatedProducts(node)];
}

/**
 * Issues the loads that the epilogue needs for one output value, and returns what finishes it from the products'
 * sums. A caller with work to do between the two hides their latency.
 */
export function prepareEpilogue(
  io: Io,
  { epilogue }: Projection,
  job: Job,
  row: U32,
  column: U32,
): (sums: F32[]) => F32 {
  const { k } = io;
  const [{ name, width }] = job.products;
  const biases = job.products.map((node) =>
    "bias" in node && node.bias ? k.let("bias", vectorOf(io, node.bias).at(column)) : undefined,
  );
  const addend = epilogue?.op === "residual_add" ? epilogue.inputs.find((input) => input !== name) : undefined;
  const residual = addend && k.let("residual", inputRun(io, addend, row, width).at(column));
  return (sums) => {
    const [first, second] = sums.map((sum, index) => k.let("product", biases[index] ? sum.add(biases[index]) : sum));
    if (residual) return first.add(residual);
    if (epilogue?.op === "silu_mul") return silu(k, first).mul(second);
    if (epilogue?.op === "gelu_mul") return gelu(k, first, "tanh").mul(second);
    if (epilogue?.op === "relu2") return relu2(first);
    return epilogue?.op === "gelu" ? gelu(k, first, epilogue.form) : first;
  };
}

export function storeResult(io: Io, job: Job, row: U32, column: U32, value: F32): void {
  const { buffer, start } = io.output(job.output, "f32");
  buffer.store(row.mul(runLength(job.products[0])).add(column.add(start)), value);
}
