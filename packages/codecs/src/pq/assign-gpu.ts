/// <reference types="@webgpu/types" />
import { type Assignment, batchesOf, type Shape } from "./codebooks.js";

const WORKGROUP = 64;
/** Well within the default limits on a binding and on workgroups, even at one value a code. */
const BATCH_VALUES = 2 ** 21;

// Spelt out, since Dawn in Node defines no global for them.
const USAGE = { mapRead: 0x1, copySource: 0x4, copyTarget: 0x8, storage: 0x80 };
const MAP_READ = 0x1;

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

async function assignBatch(
  device: GPUDevice,
  pipeline: GPUComputePipeline,
  inputs: readonly Float32Array[],
  codes: Uint8Array,
): Promise<void> {
  const uploads = inputs.map((values) =>
    device.createBuffer({ size: values.byteLength, usage: USAGE.storage | USAGE.copyTarget }),
  );
  const size = 4 * codes.length;
  const output = device.createBuffer({ size, usage: USAGE.storage | USAGE.copySource });
  const readBack = device.createBuffer({ size, usage: USAGE.mapRead | USAGE.copyTarget });
  try {
    for (const [index, values] of inputs.entries())
      device.queue.writeBuffer(uploads[index], 0, values as Float32Array<ArrayBuffer>);
    const entries = [...uploads, output].map((buffer, binding) => ({ binding, resource: { buffer } }));
    const commands = device.createCommandEncoder();
    const pass = commands.beginComputePass();
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
    pass.dispatchWorkgroups(Math.ceil(codes.length / WORKGROUP));
    pass.end();
    commands.copyBufferToBuffer(output, 0, readBack, 0, size);
    device.queue.submit([commands.finish()]);
    await readBack.mapAsync(MAP_READ);
    codes.set(new Uint32Array(readBack.getMappedRange()));
  } finally {
    for (const buffer of [...uploads, output, readBack]) buffer.destroy();
  }
}

export async function assignOnGpu(context: { readonly device: unknown }, assignment: Assignment): Promise<Uint8Array> {
  const device = context.device as GPUDevice;
  const { vectors, codebooks } = assignment;
  const module = device.createShaderModule({ code: shaderFor(codebooks) });
  const pipeline = await device.createComputePipelineAsync({ layout: "auto", compute: { module } });
  const codes = new Uint8Array(vectors.length / codebooks.width);
  for (const batch of batchesOf(assignment, codes, BATCH_VALUES)) {
    await assignBatch(device, pipeline, [batch.vectors, codebooks.values], batch.codes);
  }
  return codes;
}
