export interface Shader {
  readonly label: string;
  readonly code: string;
}

export type Compile = (shader: Shader) => Promise<GPUComputePipeline>;

/** Runs work on a device, and rejects with any error that the device reports for it. */
export type Guard = <T>(work: () => Promise<T>) => Promise<T>;

export function pipelineFrom(device: GPUDevice, { label, code }: Shader): Promise<GPUComputePipeline> {
  const module = device.createShaderModule({ label, code });
  return device.createComputePipelineAsync({ label, layout: "auto", compute: { module } });
}
