import { type Program, printWgsl, requiredFeatures } from "@plumbline/ir";

export interface TestDevice {
  readonly subgroupSize: number;
  /** The M, N and K of the device's first matrix configuration with these components. */
  matrixSize(component: string, result: string): { M: number; N: number; K: number } | undefined;
  supports(program: Program): boolean;
  run(program: Program, inputs: readonly ArrayBufferView[]): Promise<Uint8Array[]>;
  destroy(): void;
}

interface MatrixInfo {
  subgroupMatrixConfigs?: Iterable<{
    componentType: string;
    resultComponentType: string;
    M: number;
    N: number;
    K: number;
  }>;
}

const FEATURES = ["shader-f16", "subgroups", "chromium-experimental-subgroup-matrix"];
const USAGE = { mapRead: 1, copySource: 4, copyTarget: 8, uniform: 64, storage: 128 };

/** Dawn can crash if this is collected before its devices. */
let gpu: GPU;

async function run(device: GPUDevice, program: Program, inputs: readonly ArrayBufferView[]): Promise<Uint8Array[]> {
  device.pushErrorScope("validation");
  const module = device.createShaderModule({ code: printWgsl(program) });
  const pipeline = device.createComputePipeline({ layout: "auto", compute: { module } });
  const bound = program.buffers
    .filter(({ access }) => access !== "workgroup")
    .map(({ access, binding = 0 }, i) => {
      const usage = USAGE.copySource | USAGE.copyTarget | (access === "uniform" ? USAGE.uniform : USAGE.storage);
      const buffer = device.createBuffer({ size: inputs[i].byteLength, usage });
      device.queue.writeBuffer(buffer, 0, inputs[i].buffer, inputs[i].byteOffset, inputs[i].byteLength);
      return { access, binding, buffer };
    });
  const entries = bound.map(({ binding, buffer }) => ({ binding, resource: { buffer } }));
  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
  pass.dispatchWorkgroups(...program.workgroups);
  pass.end();
  const copies = bound
    .filter(({ access }) => access === "read_write")
    .map(({ buffer }) => {
      const copy = device.createBuffer({ size: buffer.size, usage: USAGE.mapRead | USAGE.copyTarget });
      encoder.copyBufferToBuffer(buffer, 0, copy, 0, buffer.size);
      return copy;
    });
  device.queue.submit([encoder.finish()]);
  const error = await device.popErrorScope();
  if (error) throw new Error(error.message);
  await Promise.all(copies.map((copy) => copy.mapAsync(USAGE.mapRead)));
  return copies.map((copy) => new Uint8Array(copy.getMappedRange().slice(0)));
}

export async function openDevice(): Promise<TestDevice> {
  gpu ??= (await import("webgpu")).create(["enable-dawn-features=allow_unsafe_apis"]);
  const adapter = (await gpu.requestAdapter()) as GPUAdapter;
  const features = FEATURES.filter((feature) => adapter.features.has(feature)) as GPUFeatureName[];
  const matrices = [...((adapter.info as MatrixInfo).subgroupMatrixConfigs ?? [])];
  const device = await adapter.requestDevice({ requiredFeatures: features });
  return {
    subgroupSize: adapter.info.subgroupMaxSize ?? 32,
    matrixSize: (component, result) =>
      matrices.find((config) => config.componentType === component && config.resultComponentType === result),
    supports: (program) => requiredFeatures(program).every((feature) => device.features.has(feature)),
    run: (program, inputs) => run(device, program, inputs),
    destroy: () => device.destroy(),
  };
}
