import { hasTrait, isOp, type Node, type NodeOf, wgsl } from "@plumbline/ir";
import type { ElementwiseOp, OpWith } from "@plumbline/ir/internal";
import { type Format, stepValue } from "@plumbline/vocab";
import { isEmulated } from "../../backend/emulation.js";
import type { Group, PlannedNode } from "../../plan/plan.js";
import type { Capabilities } from "../device.js";
import { BLOCK, partsOf, TILE_ROWS } from "../packing.js";
import type { Io } from "../site.js";
import { inputRun, storeValue, vectorOf } from "./activations.js";
import { type F32, type U32, wordAt } from "./arithmetic.js";
import { applyFormula } from "./formulas.js";

const { bitcast, select, u32 } = wgsl;

export type Matmul = NodeOf<OpWith<"matmul">> &
  PlannedNode & {
    /** If it stands for several whose matrices lie end to end: those. */
    readonly stack?: readonly Matmul[];
  };

/** One stored value: a matmul, or a gate's and an up's together. */
export interface Job {
  readonly matmuls: readonly Matmul[];
  readonly output: string;
}

export interface PostNorm {
  readonly norm: NodeOf<"rms_norm">;
  readonly residual: string;
  /** What multiplies the sum. */
  readonly scale?: NodeOf<"scale">;
  /** The result's name, if it is read again and so must be stored. */
  readonly output?: string;
}

/** A group around one to four matmuls of the same activations: a prologue, weight readers and an epilogue. */
export interface Projection {
  /** The input that the prologue, or else the matmuls, read. */
  readonly source: string;
  readonly columns: number;
  /** How the activations are kept. */
  readonly act: Format;
  readonly gathers: boolean;
  /** In a model with post-norms, before any `norm`: the source is normalized, and added to the residual stream. */
  readonly postNorm?: PostNorm;
  readonly norm?: NodeOf<"rms_norm" | "final_norm">;
  /** Where a router reads the norm's result as it is: its conversion for the experts, which is stored. */
  readonly converted?: string;
  readonly jobs: readonly Job[];
  /** After the experts' last matmul, or LoRA's: what sums a row's routes. The epilogue follows it. */
  readonly blend?: NodeOf<"blend">;
  readonly epilogue?: NodeOf<ElementwiseOp>;
  /** The epilogue's other operand, where that is one run of a wider input's columns. */
  readonly slice?: NodeOf<"split">;
  readonly quantizes: boolean;
  /** For experts: the first matmul, which says how rows are routed. */
  readonly routed?: NodeOf<OpWith<"routed">>;
  /** What makes those routes, if the group is to. */
  readonly choice?: NodeOf<"top_k">;
}

/** A workgroup's rows. For experts a row is a route, and all of them go to one expert. */
export interface Rows {
  /** At least 1. It may pass the tile's size. */
  readonly count: U32;
  /** Which run of the input, and of the output, belongs to a row of the tile; past `count`, the last row's. */
  input(row: U32): U32;
  output(row: U32): U32;
  readonly expert?: U32;
}

/** The values that a matmul gives for a row, or for one route of a row. */
export function runLength(matmul: Matmul): number {
  return hasTrait(matmul, "routed") ? matmul.width / matmul.used : matmul.width;
}

/** What a `residual_add` adds to a node's result, if that is one of its operands and only one. */
export function addendOf({ op, inputs }: Node, { name }: Node): string | undefined {
  return op === "residual_add" && inputs.includes(name) ? inputs.find((input) => input !== name) : undefined;
}

/** Whether each node reads the one before it: as its first operand, or as either term of a sum. */
export function isChain(nodes: readonly Node[]): boolean {
  return nodes
    .slice(1)
    .every((node, index) =>
      node.op === "residual_add" ? addendOf(node, nodes[index]) : node.inputs[0] === nodes[index].name,
    );
}

function postNormOf([norm, sum, next]: readonly Node[], outputs: readonly string[]): PostNorm | undefined {
  const residual = sum && addendOf(sum, norm);
  if (!residual || norm.op !== "rms_norm") return undefined;
  const scale = next?.op === "scale" ? next : undefined;
  return { norm, residual, scale, output: outputs.find((name) => name === (scale ?? sum).name) };
}

/** Reads a group that a matmul rule matched. Undefined if its nodes are wired in some other way. */
export function projectionOf({ nodes, outputs }: Group, capabilities: Capabilities): Projection | undefined {
  const matmuls = nodes.filter((node) => hasTrait(node, "matmul"));
  const [first] = matmuls;
  const choice = nodes.find((node) => isOp(node, "top_k"));
  const prologue = nodes.slice(choice ? 1 : 0, nodes.indexOf(first));
  const slice = nodes.find((node) => isOp(node, "split"));
  const after = nodes.slice(nodes.indexOf(first) + matmuls.length).filter((node) => node !== slice);
  const epilogue = after.find((node) => hasTrait(node, "elementwise"));
  const blend = after.find((node) => isOp(node, "blend"));
  const jobs =
    epilogue || blend
      ? [{ matmuls, output: after[after.length - 1].name }]
      : matmuls.map((matmul) => ({ matmuls: [matmul], output: matmul.name }));
  const postNorm = postNormOf(prologue, outputs);
  const converted = prologue.find(({ op, inputs }) => op === "act_quant:int8/g32" && inputs[0] === first.inputs[0]);
  const source = (prologue[0] ?? first).inputs[0];
  const act = stepValue(first.pipeline, "act")?.format as Format;

  const isWhole = ({ weight }: Matmul): boolean => partsOf(weight, capabilities).length === 1;
  const consumed = epilogue?.inputs.filter((name) => matmuls.some((matmul) => matmul.name === name));
  const wired =
    isChain([...prologue.filter((node) => node !== converted), first]) &&
    isChain(after) &&
    (!slice ||
      (slice.width === slice.size &&
        epilogue?.inputs[1] === slice.name &&
        !nodes.some(({ name }) => name === slice.inputs[0]))) &&
    !epilogue?.inputs.includes(postNorm?.output as string) &&
    matmuls.every((matmul) => matmul.inputs.join() === first.inputs.join()) &&
    (!blend || (isWhole(first) && isChain([first, blend]) && blend.inputs[1] === first.inputs[1])) &&
    (!consumed || blend || consumed.join() === matmuls.map(({ name }) => name).join()) &&
    (!choice || first.inputs[1] === choice.name) &&
    (!converted || (prologue.length === 2 && act === "f32")) &&
    outputs.filter((name) => ![postNorm?.output, converted?.name, choice?.name].includes(name)).join() ===
      jobs.map(({ output }) => output).join();
  const whole = matmuls.length === 1 || matmuls.every(isWhole);
  const routed = hasTrait(first, "routed") ? first : undefined;
  const quantizes = after.some((node) => isOp(node, "act_quant"));
  // An expert must start on a tile, and a block of its results must be its own.
  const aligned = !routed || runLength(first) % (quantizes ? BLOCK : TILE_ROWS) === 0;
  if (!wired || !whole || !aligned) return undefined;
  return {
    routed,
    choice,
    source,
    columns: first.weight.columns,
    act: isEmulated(act) ? "f32" : act,
    gathers: prologue.some((node) => node.op === "copy"),
    postNorm,
    norm: prologue.slice(postNorm ? 1 : 0).findLast((node) => isOp(node, "rms_norm", "final_norm")),
    converted: converted?.name,
    jobs,
    blend,
    epilogue,
    slice,
    quantizes,
  };
}

/**
 * Issues the loads that the epilogue needs for one output value, and returns what finishes it from the matmuls'
 * sums. A caller with work to do between the two hides their latency.
 */
export function prepareEpilogue(
  io: Io,
  { epilogue, slice }: Pick<Projection, "epilogue" | "slice">,
  job: Job,
  row: U32,
  column: U32,
  expert?: U32,
): (sums: F32[]) => F32 {
  const { k } = io;
  const [{ width }] = job.matmuls;
  const weightRow = expert ? expert.mul(runLength(job.matmuls[0])).add(column) : column;
  const biases = job.matmuls.map(({ bias }) => bias && k.let("bias", vectorOf(io, bias).at(weightRow)));
  const operands = (epilogue?.inputs ?? [job.matmuls[0].name]).map((name) => {
    const index = job.matmuls.findIndex((node) => node.name === name);
    if (index >= 0) return index;
    if (name !== slice?.name) return k.let("residual", inputRun(io, name, row, width).at(column));
    const { buffer, start } = io.slice(slice);
    return k.let("sliced", wordAt(buffer, k.let("word", row.mul(slice.stride).add(column.add(start)))));
  });
  return (sums) => {
    const results = sums.map((sum, index) => k.let("result", biases[index] ? sum.add(biases[index]) : sum));
    const values = operands.map((operand) => (typeof operand === "number" ? results[operand] : operand));
    return epilogue ? applyFormula(k, epilogue, values) : values[0];
  };
}

/** Stores a column of a stack's result in the output that it belongs to. */
function storeStacked(io: Io, stack: readonly Matmul[], row: U32, column: U32, value: F32): void {
  const outputs = stack.map(({ name }) => io.output<"f32" | "u32">(name, "f32"));
  let [firstColumn, place] = [0, u32(0)];
  for (const [index, { width }] of stack.entries()) {
    const own = row.mul(width).add(outputs[index].start).add(column.sub(firstColumn));
    place = index === 0 ? own : select(place, own, column.ge(firstColumn));
    firstColumn += width;
  }
  const [{ buffer }] = outputs;
  buffer.store(place, bitcast(buffer.element, value));
}

export function storeResult(io: Io, job: Job, row: U32, column: U32, value: F32): void {
  const [matmul] = job.matmuls;
  if (matmul.stack) storeStacked(io, matmul.stack, row, column, value);
  else storeValue(io, job.output, row, runLength(matmul), column, value);
}
