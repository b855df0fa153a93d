import type { GraphBuilder, Value } from "./builder.js";
import type { RecurrentHeads, Scan, Weight } from "./graph.js";
import type { Norm } from "./ops.js";
import { expectAlike, expectShape, expectTokenRows, headCount, vector } from "./shapes.js";

/** A window must lie within one tile of a prompt's rows. */
const MAX_TAPS = 32;

function state(graph: GraphBuilder, of: "window" | "heads", matrices: number, height: number, columns: number): Value {
  return graph.append({ op: "state_snapshot", of, matrices, height, columns }, [], 0, "tokens");
}

/** The state of one `conv1dUpdate`: each channel's values before the newest. */
export function windowState(graph: GraphBuilder, channels: number, taps: number): Value {
  const fits = Number.isInteger(taps) && taps >= 2 && taps <= MAX_TAPS;
  expectShape(fits, `A convolution has ${taps} taps; expected 2 to ${MAX_TAPS}.`);
  return state(graph, "window", 1, taps - 1, channels);
}

/** The state of one `gdnRecurrence` or `ssmUpdate`. */
export function headsState(graph: GraphBuilder, { heads, keyDim, valueDim }: RecurrentHeads): Value {
  return state(graph, "heads", heads, keyDim, valueDim);
}

function expectState({ name, operation }: Value, ...shape: number[]): void {
  const found = operation.op === "state_snapshot" ? [operation.matrices, operation.height, operation.columns] : [];
  expectShape(found.join() === shape.join(), `${name} is not a state of ${shape.join("×")}.`);
}

function expectRows(op: string, x: Value, width: number): void {
  expectTokenRows(op, x);
  expectShape(x.width === width, `${op} needs ${width} values of ${x.name}, which has ${x.width}.`);
}

/** `taps` is one row, with a value for every channel for each tap in turn. */
export function conv1dUpdate(
  x: Value,
  window: Value,
  { taps, bias, silu = true }: { readonly taps: Weight; readonly bias?: Weight; readonly silu?: boolean },
): Value {
  expectTokenRows("conv1d_update", x);
  expectState(window, 1, taps.columns / x.width - 1, x.width);
  const weights = { taps: vector(taps, taps.columns), ...(bias && { bias: vector(bias, x.width) }) };
  return x.graph.append({ op: "conv1d_update", ...weights, silu }, [x, window], x.width);
}

export function gdnGates(ba: Value, { rates, bias }: Pick<Scan, "rates" | "bias">): Value {
  const heads = ba.width / 2;
  return ba.graph.append({ op: "gdn_gates", rates: vector(rates, heads), bias: vector(bias, heads) }, [ba], ba.width);
}

export function l2Norm(x: Value, heads: number, headDim: number, epsilon: number): Value {
  expectShape(heads * headDim <= x.width, `${x.name} has ${x.width} values; expected ${heads} heads of ${headDim}.`);
  return x.graph.append({ op: "l2_norm", heads, headDim, epsilon }, [x], x.width);
}

/** The width of a recurrence's first operand: every query, key and value. */
export function channelsOf({ heads, keyHeads, keyDim, valueDim }: RecurrentHeads): number {
  return 2 * keyHeads * keyDim + heads * valueDim;
}

function checkedHeads(op: string, x: Value, memory: Value, shape: RecurrentHeads): RecurrentHeads {
  const { heads, keyHeads, keyDim, valueDim } = shape;
  expectRows(op, x, channelsOf(shape));
  expectState(memory, heads, keyDim, valueDim);
  expectShape(heads % keyHeads === 0, `${heads} value heads cannot share ${keyHeads} key heads evenly.`);
  return { heads, keyHeads, keyDim, valueDim };
}

export function gdnRecurrence(qkv: Value, gates: Value, memory: Value, shape: RecurrentHeads): Value {
  const op = "gdn_recurrence";
  const operation = { op, ...checkedHeads(op, qkv, memory, shape) } as const;
  expectRows(op, gates, 2 * shape.heads);
  return qkv.graph.append(operation, [qkv, gates, memory], shape.heads * shape.valueDim);
}

export function ssmUpdate(xbc: Value, dt: Value, memory: Value, scan: RecurrentHeads & Scan): Value {
  const op = "ssm_update";
  const { heads, valueDim, stepLimits } = scan;
  const [rates, bias, skips] = [scan.rates, scan.bias, scan.skips].map((weight) => vector(weight, heads));
  const operation = { op, ...checkedHeads(op, xbc, memory, scan), rates, bias, skips, stepLimits } as const;
  expectRows(op, dt, heads);
  return xbc.graph.append(operation, [xbc, dt, memory], heads * valueDim);
}

export function gatedRmsNorm(
  x: Value,
  z: Value,
  { weight, epsilon, size, gateFirst }: Norm & { readonly size: number; readonly gateFirst: boolean },
): Value {
  expectAlike("gated_rms_norm", x, z);
  headCount(x, size);
  const scales = vector(weight, weight.columns === x.width ? x.width : size);
  return x.graph.append({ op: "gated_rms_norm", weight: scales, epsilon, size, gateFirst }, [x, z], x.width);
}

/** Takes `size` values from `first`: of the whole row, or of each run of `stride`. */
export function split(x: Value, first: number, size: number, stride = x.width): Value {
  const runs = headCount(x, stride);
  const fits = first >= 0 && size > 0 && first + size <= stride;
  expectShape(fits, `split takes ${size} values from ${first}, of runs of ${stride}.`);
  return x.graph.append({ op: "split", first, size, stride }, [x], runs * size);
}

/** With `runs`, it joins each of that many parts of `a` to the same part of `b`: head by head, for example. */
export function concat(a: Value, b: Value, runs = 1): Value {
  expectShape(a.rows === b.rows, `concat needs like rows; ${a.name} has ${a.rows} and ${b.name} has ${b.rows}.`);
  const parts = [a, b].every(({ width }) => width % runs === 0) && Number.isInteger(runs) && runs >= 1;
  expectShape(parts, `concat cannot part ${a.width} and ${b.width} values into ${runs} runs.`);
  return a.graph.append({ op: "concat", seam: a.width / runs, ...(runs > 1 && { runs }) }, [a, b], a.width + b.width);
}

/** Gives each run of `size` values `times` over: by default the whole row. */
export function repeat(x: Value, times: number, size = x.width): Value {
  headCount(x, size);
  expectShape(Number.isInteger(times) && times >= 1, `repeat is to give ${x.name} ${times} times.`);
  return x.graph.append({ op: "repeat", size, times }, [x], x.width * times);
}
