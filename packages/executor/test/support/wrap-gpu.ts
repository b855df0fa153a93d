import { nativeGpu } from "#platform";

/** The machine's WebGPU, with each device handed to `tamper` before anyone uses it. */
export async function wrapGpu(tamper: (device: GPUDevice) => void): Promise<GPU> {
  const gpu = (await nativeGpu()) as GPU;
  const requestAdapter: GPU["requestAdapter"] = async (options) => {
    const adapter = (await gpu.requestAdapter(options)) as GPUAdapter;
    const requestDevice = adapter.requestDevice.bind(adapter);
    return replaced(adapter, "requestDevice", async (descriptor) => {
      const device = await requestDevice(descriptor);
      tamper(device);
      return device;
    });
  };
  return { requestAdapter } as GPU;
}

export function replaced<T extends object, Key extends keyof T>(object: T, key: Key, value: T[Key]): T {
  return Object.defineProperty(object, key, { value, configurable: true });
}
