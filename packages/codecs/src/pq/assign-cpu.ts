import { wasmBytes } from "../generated/nearest.js";
import { type Assignment, batchesOf, type Codebooks } from "./codebooks.js";

interface Exports {
  readonly memory: WebAssembly.Memory;
  readonly WIDTH: WebAssembly.Global;
  assign(
    count: number,
    dimensions: number,
    points: number,
    pointStride: number,
    centroids: number,
    centroidCount: number,
    codes: number,
    codeStride: number,
  ): void;
}

const BATCH_VALUES = 65536;
const PAGE_BYTES = 65536;

let wasm: Exports | undefined;

const arranged = new WeakMap<Codebooks, Float32Array>();

/** By subspace, then dimension, then centroid, padded with centroids that are infinitely far away. */
function byDimension(codebooks: Codebooks, padded: number): Float32Array {
  const known = arranged.get(codebooks);
  if (known) return known;
  const { subspaces, width, centroids, values } = codebooks;
  const rows = new Float32Array(subspaces * width * padded).fill(Infinity);
  for (let subspace = 0, from = 0; subspace < subspaces; subspace++) {
    for (let centroid = 0; centroid < centroids; centroid++) {
      for (let row = subspace * width; row < (subspace + 1) * width; row++)
        rows[row * padded + centroid] = values[from++];
    }
  }
  arranged.set(codebooks, rows);
  return rows;
}

export function assignOnCpu(assignment: Assignment): Uint8Array {
  wasm ??= new WebAssembly.Instance(new WebAssembly.Module(wasmBytes())).exports as unknown as Exports;
  const { memory, assign, WIDTH } = wasm;
  const { subspaces, width, centroids } = assignment.codebooks;
  const padded = Math.ceil(centroids / WIDTH.value) * WIDTH.value;
  const rows = byDimension(assignment.codebooks, padded);
  const codes = new Uint8Array(assignment.vectors.length / width);

  // The memory holds the centroids, a batch of vectors and its codes, in that order.
  for (const batch of batchesOf(assignment, codes, BATCH_VALUES)) {
    const vectorsAt = rows.byteLength;
    const codesAt = vectorsAt + batch.vectors.byteLength;
    memory.grow(Math.max(0, Math.ceil((codesAt + batch.codes.length - memory.buffer.byteLength) / PAGE_BYTES)));
    new Float32Array(memory.buffer).set(rows);
    new Float32Array(memory.buffer, vectorsAt).set(batch.vectors);
    const count = batch.codes.length / subspaces;
    for (let subspace = 0; subspace < subspaces; subspace++) {
      const byte = 4 * subspace * width;
      assign(
        count,
        width,
        vectorsAt + byte,
        4 * subspaces * width,
        byte * padded,
        padded,
        codesAt + subspace,
        subspaces,
      );
    }
    batch.codes.set(new Uint8Array(memory.buffer, codesAt, batch.codes.length));
  }
  return codes;
}
