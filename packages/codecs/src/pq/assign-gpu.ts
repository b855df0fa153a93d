/// <reference types="@webgpu/types" />
import { dispatch, pipelineOf } from "../compute/shader.js";
import { type Assignment, batchesOf, type Shape } from "./codebooks.js";

const WORKGROUP = 64;
/** Well within the default limits on a binding and on workgroups, even at one value a code. */
const BATCH_VALUES = 2 ** 21;

/** One invocation for each part of each vector. */
function shaderFor({ subspaces, width, centroids }: Shape): string {
  return `
@group(0) @binding(0) var<storage, read> vectors: array<f32>;
@group(0) @binding(1) var<storage, read> codebooks: array<f32>;
@group(0) @binding(2) var<storage, read_write> codes: array<u32>;

@compute @workgroup_size(${WORKGROUP})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let part = id.x;
  if (part >= arrayLength(&codes)) { return; }
  let first = (part % ${subspaces}u) * ${centroids}u;
  var nearest = 0u;
  var least = 0.0;
  for (var centroid = 0u; centroid < ${centroids}u; centroid++) {
    var squares = 0.0;
    for (var index = 0u; index < ${width}u; index++) {
      let difference = vectors[part * ${width}u + index] - codebooks[(first + centroid) * ${width}u + index];
      squares += difference * difference;
    }
    if (centroid == 0u || squares < least) {
      least = squares;
      nearest = centroid;
    }
  }
  codes[part] = nearest;
}`;
}

export async function assignOnGpu(context: { readonly device: unknown }, assignment: Assignment): Promise<Uint8Array> {
  const device = context.device as GPUDevice;
  const { vectors, codebooks } = assignment;
  const pipeline = await pipelineOf(device, shaderFor(codebooks));
  const codes = new Uint8Array(vectors.length / codebooks.width);
  for (const batch of batchesOf(assignment, codes, BATCH_VALUES)) {
    const { length } = batch.codes;
    const keep = (output: ArrayBuffer): void => batch.codes.set(new Uint32Array(output));
    await dispatch(
      device,
      pipeline,
      [Math.ceil(length / WORKGROUP), 1],
      [batch.vectors, codebooks.values],
      4 * length,
      keep,
    );
  }
  return codes;
}
