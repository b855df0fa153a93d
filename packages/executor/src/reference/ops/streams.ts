// The ops of hyper-connections, whose rows are several streams side by side.
import type { NodeOf } from "@plumbline/ir";
import { type Bounded, bounded, DIVISION, reach, roundings, slice, TINY } from "../bounded.js";
import { dot, type Scalar, sigmoid, sigmoidOf } from "../math.js";
import { type ReferenceOp, rowByRow } from "../op.js";
import { normErrors } from "./rms-norm.js";

function groupedRmsNorm({ size, epsilon }: NodeOf<"grouped_rms_norm">, x: Float32Array, w: Float32Array): Float32Array {
  const out = new Float32Array(x.length);
  for (let start = 0; start < x.length; start += size) {
    const run = x.subarray(start, start + size);
    const root = Math.sqrt(dot(run, run) / size + epsilon);
    for (let i = start; i < start + size; i++) out[i] = (x[i] / root) * w[i];
  }
  return out;
}

export const groupedRmsNormOp: ReferenceOp<"grouped_rms_norm"> = {
  compute: rowByRow((node, [x], { weights }) => groupedRmsNorm(node, x, weights(node.weight, 0))),
  bound: rowByRow((node, [x], { weights }) => {
    const w = weights(node.weight, 0);
    const errors = new Float64Array(node.width);
    for (let start = 0; start < node.width; start += node.size) {
      const run = slice(x, start, node.size);
      errors.set(normErrors(run.values, run.errors, w.subarray(start, start + node.size), node.epsilon), start);
    }
    return bounded(groupedRmsNorm(node, x.values, w), (i) => errors[i]);
  }),
};

/** The error of share·x[i], when `steps` more roundings follow it. */
function productError(share: Scalar, x: Bounded, i: number, steps: number): number {
  const most = (share.value + share.error) * reach(x, i);
  return most - share.value * Math.abs(x.values[i]) + roundings(steps + 2) * most + TINY;
}

function shareOf({ values, errors }: Bounded, i: number): Scalar {
  return sigmoidOf(values[i], errors[i]);
}

function overStreams({ width, streams }: NodeOf<"stream_mix">, column: number, term: (i: number) => number): number {
  let sum = 0;
  for (let stream = 0; stream < streams; stream++) sum += term(stream * width + column);
  return sum;
}

function mix(node: NodeOf<"stream_mix">, x: Float32Array, gates: Float32Array): Float32Array {
  return new Float32Array(node.width).map((_, column) => overStreams(node, column, (i) => sigmoid(gates[i]) * x[i]));
}

export const streamMixOp: ReferenceOp<"stream_mix"> = {
  compute: rowByRow((node, [x, gates]) => mix(node, x, gates)),
  bound: rowByRow((node, [x, gates]) =>
    bounded(mix(node, x.values, gates.values), (column) =>
      overStreams(node, column, (i) => productError(shareOf(gates, i), x, i, node.streams)),
    ),
  ),
};

function added(x: Float32Array, result: Float32Array, gates: Float32Array): Float32Array {
  const size = result.length;
  return x.map((value, i) => value + 2 * sigmoid(gates[Math.floor(i / size)]) * result[i % size]);
}

export const streamAddOp: ReferenceOp<"stream_add"> = {
  compute: rowByRow((_, [x, result, gates]) => added(x, result, gates)),
  bound: rowByRow((_, [x, result, gates]) => {
    const size = result.values.length;
    return bounded(added(x.values, result.values, gates.values), (i) => {
      const own = 2 * productError(shareOf(gates, Math.floor(i / size)), result, i % size, 1);
      return own + x.errors[i] + roundings(2) * reach(x, i);
    });
  }),
};

/** It never falls as x rises. */
function signedRoot(x: number): number {
  return Math.sign(x) * Math.sqrt(Math.max(Math.abs(x), 1e-6));
}

function gated(keys: Float32Array, queries: Float32Array, value: Float32Array): Float32Array {
  const size = value.length;
  const out = new Float32Array(keys.length);
  for (let start = 0; start < keys.length; start += size) {
    const agreement = dot(keys.subarray(start, start + size), queries.subarray(start)) / Math.sqrt(size);
    const share = sigmoid(signedRoot(agreement));
    for (let i = 0; i < size; i++) out[start + i] = share * value[i];
  }
  return out;
}

function gateOf(key: Bounded, query: Bounded): Scalar {
  const size = key.values.length;
  let magnitude = 0;
  let most = 0;
  for (let i = 0; i < size; i++) {
    magnitude += Math.abs(key.values[i] * query.values[i]);
    most += reach(key, i) * reach(query, i);
  }
  const agreement = dot(key.values, query.values) / Math.sqrt(size);
  const doubt = (most - magnitude + roundings(size + DIVISION + 2) * most) / Math.sqrt(size) + size * TINY;
  const root = signedRoot(agreement);
  const moved = Math.max(signedRoot(agreement + doubt) - root, root - signedRoot(agreement - doubt));
  // A square root counts as five roundings in WGSL.
  return sigmoidOf(root, moved + roundings(6) * (Math.abs(root) + moved));
}

export const streamGateOp: ReferenceOp<"stream_gate"> = {
  compute: rowByRow((_, [keys, queries, value]) => gated(keys, queries, value)),
  bound: rowByRow(({ streams }, [keys, queries, value]) => {
    const size = value.values.length;
    const shares = Array.from({ length: streams }, (_, stream) =>
      gateOf(slice(keys, stream * size, size), slice(queries, stream * size, size)),
    );
    return bounded(gated(keys.values, queries.values, value.values), (i) =>
      productError(shares[Math.floor(i / size)], value, i % size, 0),
    );
  }),
};
