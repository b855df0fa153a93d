import { printWgsl, requiredFeatures } from "@plumbline/ir";
import type { Triple } from "@plumbline/ir/internal";
import { roundUp } from "../base/counting.js";
import { ExecutorError } from "../base/errors.js";
import { pipelineFrom } from "../platform/shader.js";
import { MAP_MODE_READ, USAGE } from "../webgpu/device.js";
import type { Chain } from "./chain.js";

export interface Shader<Key> {
  /** It has one compute entry point. */
  readonly source: GPUShaderModuleDescriptor;
  readonly workgroups: Triple;
  /** In group 0. */
  readonly bindings: readonly { readonly binding: number; readonly buffer: Key }[];
}

/** Runs shaders in one submission, and reads back only `outputs`. Errors go to the caller's error scopes. */
export async function runShaders<Key>(
  device: GPUDevice,
  shaders: readonly Shader<Key>[],
  contents: ReadonlyMap<Key, Uint8Array>,
  outputs: readonly Key[],
): Promise<Uint8Array<ArrayBuffer>[]> {
  const pipelines = await Promise.all(shaders.map(({ source }) => pipelineFrom(device, source)));
  const owned: GPUBuffer[] = [];
  const allocate = (bytes: number, usage: number): GPUBuffer => {
    owned.push(device.createBuffer({ size: roundUp(bytes, 4), usage: usage | USAGE.copyTarget }));
    return owned[owned.length - 1];
  };
  try {
    const resident = new Map<Key, GPUBuffer>();
    for (const [key, bytes] of contents) {
      const buffer = allocate(bytes.length, USAGE.copySource | USAGE.uniform | USAGE.storage);
      const padded = new Uint8Array(buffer.size);
      padded.set(bytes);
      device.queue.writeBuffer(buffer, 0, padded);
      resident.set(key, buffer);
    }
    const bufferOf = (key: Key): GPUBuffer => resident.get(key) as GPUBuffer;

    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    for (const [index, { bindings, workgroups }] of shaders.entries()) {
      pass.setPipeline(pipelines[index]);
      const entries = bindings.map(({ binding, buffer }) => ({ binding, resource: { buffer: bufferOf(buffer) } }));
      if (entries.length > 0) {
        pass.setBindGroup(0, device.createBindGroup({ layout: pipelines[index].getBindGroupLayout(0), entries }));
      }
      pass.dispatchWorkgroups(...workgroups);
    }
    pass.end();
    const readbacks = outputs.map(bufferOf).map((buffer) => {
      const readback = allocate(buffer.size, USAGE.mapRead);
      encoder.copyBufferToBuffer(buffer, 0, readback, 0, buffer.size);
      return readback;
    });
    device.queue.submit([encoder.finish()]);

    await Promise.all(readbacks.map((readback) => readback.mapAsync(MAP_MODE_READ)));
    return readbacks.map(
      (readback, index) => new Uint8Array(readback.getMappedRange().slice(0, contents.get(outputs[index])?.length)),
    );
  } finally {
    for (const buffer of owned) buffer.destroy();
  }
}

export async function runOnGpu(
  device: GPUDevice,
  { passes, contents, outputs }: Chain,
): Promise<Uint8Array<ArrayBuffer>[]> {
  const shaders = passes.map(({ program, workgroups, bound }) => {
    const missing = requiredFeatures(program).filter((feature) => !device.features.has(feature));
    if (missing.length > 0) {
      const problem = `${program.name} needs ${missing.join(" and ")}, which this device lacks.`;
      throw new ExecutorError("invalid-input", problem, "run it on the CPU, or on another device.");
    }
    const bindings = bound.map(({ declaration: { binding = 0 }, name }) => ({ binding, buffer: name }));
    return { source: { label: program.name, code: printWgsl(program) }, workgroups, bindings };
  });
  return runShaders(device, shaders, contents, outputs);
}
