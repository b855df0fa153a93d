/// <reference types="@webgpu/types" />
import { dispatch, pipelineOf } from "../compute/shader.js";
import { copyView, type Product, type View, viewAt } from "./kernels.js";

/** With these, each buffer is within WebGPU's default limits, and each submission is short. */
export const GPU_SIDE = 4096;
const GPU_DEPTH = 2048;
/** A workgroup has 8 by 8 invocations, and each of those has 4 by 4 values of the result. */
const TILE = 32;

const SHADER = `
@group(0) @binding(0) var<storage, read> shape: vec4f;
@group(0) @binding(1) var<storage, read> a: array<vec4f>;
@group(0) @binding(2) var<storage, read> b: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> result: array<vec4f>;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let size = vec4u(shape);
  if (id.x >= size.x || id.y >= size.y) { return; }
  var sums = mat4x4f();
  for (var line = 0u; line < size.z; line++) {
    let left = a[line * size.y + id.y];
    let right = b[line * size.x + id.x];
    sums += mat4x4f(left.x * right, left.y * right, left.z * right, left.w * right);
  }
  for (var row = 0u; row < 4u; row++) { result[(4u * id.y + row) * size.x + id.x] = sums[row]; }
}`;

function gathered(view: View, lines: number, width: number): Float32Array {
  const values = new Float32Array(lines * width);
  copyView({ values, stride: width }, view, lines, width);
  return values;
}

/** aᵀ·b, in f32. It leaves `to` alone, since an attempt that has been given up may still end. */
export async function productOnGpu(context: { readonly device: unknown }, product: Product): Promise<Float32Array> {
  const device = context.device as GPUDevice;
  const { a, b, depth, rows, columns } = product;
  const pipeline = await pipelineOf(device, SHADER);
  const sums = new Float32Array(rows * columns);
  const add = (output: ArrayBuffer): void => {
    const part = new Float32Array(output);
    for (let index = 0; index < sums.length; index++) sums[index] += part[index];
  };
  for (let line = 0; line < depth; line += GPU_DEPTH) {
    const lines = Math.min(GPU_DEPTH, depth - line);
    const inputs = [
      Float32Array.of(columns / 4, rows / 4, lines, 0),
      gathered(viewAt(a, line, 0), lines, rows),
      gathered(viewAt(b, line, 0), lines, columns),
    ];
    await dispatch(device, pipeline, [Math.ceil(columns / TILE), Math.ceil(rows / TILE)], inputs, sums.byteLength, add);
  }
  return sums;
}
