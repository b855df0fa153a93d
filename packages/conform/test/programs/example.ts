import { checkKernel } from "@plumbline/conform";
import { test } from "vitest";

test("my kernel takes square roots", async () => {
  const wgsl = `
    @group(0) @binding(0) var<storage> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
      if (id.x < 100) { y[id.x] = sqrt(x[id.x]); }
    }`;
  const x = Float32Array.from({ length: 100 }, (_, i) => i + 0.5);
  await checkKernel({ wgsl, workgroups: 2, buffers: [x, { expected: x.map(Math.sqrt), tolerance: { ulps: 5 } }] });
});
