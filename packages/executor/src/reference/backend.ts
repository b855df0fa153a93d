import { decodeValues } from "@plumbline/codecs";
import { hasTrait, type Node, weightsOf } from "@plumbline/ir";
import { type Format, type Pipeline, requiredPipelines } from "@plumbline/vocab";
import { BASE_OPS, CACHE_FORMATS, STATE_FORMATS } from "@plumbline/vocab/internal";
import type { Backend, LoadOptions, Runner, WeightReader } from "../backend/backend.js";
import { readsCache } from "../backend/cache-format.js";
import { emulatedMatmuls } from "../backend/emulation.js";
import { stateName } from "../backend/recurrence.js";
import { hasIntegerLevels, storedBytes } from "../backend/weight-bytes.js";
import { factsOf } from "../plan/facts.js";
import { nodesOf, type Plan } from "../plan/plan.js";
import type { Kernel } from "../plan/target.js";
import { ReferenceRunner } from "./runner.js";

/**
 * The reference defines what a required pipeline means, so it alone declares those: each that `rounding.ts` can follow.
 * The first is the one that the CPU backend would take.
 */
function declare(node: Node): Pipeline[] {
  const isInteger = hasTrait(node, "matmul") && hasIntegerLevels(node.weight);
  const activations: Format[] = isInteger ? ["int8/g32", "f32", "f16"] : ["int13/g128", "f32", "int8/g32", "f16"];
  // A list that has `int15/g32` gives a head no `int8/g32`.
  const lists = node.op === "lm_head" && isInteger ? [["int15/g32" as const], activations] : [activations];
  const cached = node.op === "kv_write" || readsCache(node);
  const caches = cached ? CACHE_FORMATS : ["f32"];
  const states = stateName(node) ? STATE_FORMATS : (["f32"] as const);
  const policies = lists.flatMap((activations) =>
    caches.flatMap((cache) => states.map((state) => ({ activations, cache, state }))),
  );
  return policies.flatMap((policy) => requiredPipelines(policy, node.op, factsOf(node)));
}

const kernel: Kernel = {
  id: "reference",
  ops: BASE_OPS,
  declare: (node) => [...declare(node), ...(hasTrait(node, "matmul") ? emulatedMatmuls(node) : [])],
};

/** Weights stay as stored and are decoded on each use: slow, but a model takes no more memory than its file. */
async function load(plan: Plan, read: WeightReader, { signal, onProgress }: LoadOptions = {}): Promise<Runner> {
  const weights = weightsOf(nodesOf(plan));
  const total = weights.reduce((sum, weight) => sum + storedBytes(weight), 0);
  const stored = new Map<string, Uint8Array>();
  let loaded = 0;
  for (const weight of weights) {
    signal?.throwIfAborted();
    stored.set(weight.name, await read(weight, 0, weight.rows));
    loaded += storedBytes(weight);
    onProgress?.(loaded, total);
  }
  return new ReferenceRunner(plan, ({ name, format, rows }, row) => {
    const bytes = stored.get(name) as Uint8Array;
    const rowBytes = bytes.length / rows;
    return decodeValues(format, bytes.subarray(row * rowBytes, (row + 1) * rowBytes));
  });
}

/** Plain loops in f64 that round where a node's pipeline says: what the other backends are held against. */
export const referenceBackend: Backend = {
  name: "reference",
  kernels: [kernel],
  rules: [],
  stepRows: { tokens: 32, outputs: 32 },
  activationBytes: (_format, rows, width) => rows * width * Float32Array.BYTES_PER_ELEMENT,
  load,
};
