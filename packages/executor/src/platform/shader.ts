export interface Shader {
  readonly label: string;
  readonly code: string;
}

export type Compile = (shader: Shader) => Promise<GPUComputePipeline>;

/** Runs work on a device, and rejects with any error that the device reports for it. */
export type Guard = <T>(work: () => Promise<T>) => Promise<T>;

export function pipelineFrom(device: GPUDevice, source: GPUShaderModuleDescriptor): Promise<GPUComputePipeline> {
  const module = device.createShaderModule(source);
  return device.createComputePipelineAsync({ label: source.label, layout: "auto", compute: { module } });
}
