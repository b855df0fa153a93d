/// <reference types="@webgpu/types" />

// Spelt out, since Dawn in Node defines no global for them.
const USAGE = { mapRead: 0x1, copySource: 0x4, copyTarget: 0x8, storage: 0x80 };
const MAP_READ = 0x1;

export function pipelineOf(device: GPUDevice, code: string): Promise<GPUComputePipeline> {
  return device.createComputePipelineAsync({
    layout: "auto",
    compute: { module: device.createShaderModule({ code }) },
  });
}

/** Runs a shader whose bindings are `inputs` and then an output of `size` bytes, which `use` may read until it returns. */
export async function dispatch(
  device: GPUDevice,
  pipeline: GPUComputePipeline,
  workgroups: readonly [x: number, y: number],
  inputs: readonly Float32Array[],
  size: number,
  use: (output: ArrayBuffer) => void,
): Promise<void> {
  const uploads = inputs.map((values) =>
    device.createBuffer({ size: values.byteLength, usage: USAGE.storage | USAGE.copyTarget }),
  );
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
    pass.dispatchWorkgroups(...workgroups);
    pass.end();
    commands.copyBufferToBuffer(output, 0, readBack, 0, size);
    device.queue.submit([commands.finish()]);
    await readBack.mapAsync(MAP_READ);
    use(readBack.getMappedRange());
  } finally {
    for (const buffer of [...uploads, output, readBack]) buffer.destroy();
  }
}
