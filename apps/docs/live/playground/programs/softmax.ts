import { defineProgram, wgsl } from "@plumbline/ir";

// WGSL lets exp and division be a little off,
// so backends may differ in the last places.
export const program = defineProgram("softmax", { workgroupSize: 8 }, (k) => {
  const x = k.buffer("x", "f32", "read");
  const y = k.buffer("y", "f32", "read_write");
  const odds = k.workgroup("odds", "f32", 8);
  odds.store(k.localIndex, wgsl.exp(x.at(k.localIndex)));
  k.barrier();
  const total = k.var("total", wgsl.f32(0));
  k.for("i", { below: 8 }, (i) => total.addAssign(odds.at(i)));
  y.store(k.localIndex, odds.at(k.localIndex).div(total));
});

export const inputs = [Float32Array.of(0.1, 1.3, -2, 4.5, 0.7, 3, -1, 2.2), new Float32Array(8)];
