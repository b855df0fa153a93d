// Hyper-connections: the residual is several streams side by side, and each block reads a mix of them.
import type { Value } from "./builder.js";
import type { Norm } from "./ops.js";
import { expectAlike, expectShape, headCount, vector } from "./shapes.js";

/** Kernels unroll a sum over the streams. */
const MOST_STREAMS = 16;

function streamCount(x: Value, size: number): number {
  const streams = headCount(x, size);
  expectShape(streams <= MOST_STREAMS, `${x.name} has ${streams} streams; the limit is ${MOST_STREAMS}.`);
  return streams;
}

/** An RMS norm of each run of `size` values, with weights for the whole row. */
export function groupedRmsNorm(x: Value, { weight, epsilon }: Norm, size: number): Value {
  headCount(x, size);
  return x.graph.append({ op: "grouped_rms_norm", weight: vector(weight, x.width), epsilon, size }, [x], x.width);
}

/** The sum of σ(gate)·x over the streams, which have `size` values each. */
export function streamMix(x: Value, gates: Value, size: number): Value {
  expectAlike("stream_mix", x, gates);
  return x.graph.append({ op: "stream_mix", streams: streamCount(x, size) }, [x, gates], size);
}

/** Adds 2·σ(gate)·result to each stream of x. There is one gate for each. */
export function streamAdd(x: Value, result: Value, gates: Value): Value {
  const streams = streamCount(x, result.width);
  const fits = gates.width === streams && [result, gates].every(({ rows }) => rows === x.rows);
  expectShape(fits, `${gates.name} has ${gates.width} values; ${x.name} needs one for each of ${streams} streams.`);
  return x.graph.append({ op: "stream_add", streams }, [x, result, gates], x.width);
}

/** A copy of `value` for each stream, scaled by how well that stream's key and query agree. */
export function streamGate(keys: Value, queries: Value, value: Value): Value {
  expectAlike("stream_gate", keys, queries);
  expectShape(value.rows === keys.rows, `${value.name} has ${value.rows}, and ${keys.name} has ${keys.rows}.`);
  const streams = streamCount(keys, value.width);
  return keys.graph.append({ op: "stream_gate", streams }, [keys, queries, value], keys.width);
}
