import { defineProgram } from "@plumbline/ir";

// This lacks a barrier, yet may well work on your GPU.
// The interpreter finds the race all the same.
export const program = defineProgram("reverse", { workgroupSize: 8 }, (k) => {
  const x = k.buffer("x", "u32", "read_write");
  const staged = k.workgroup("staged", "u32", 8);
  staged.store(k.localIndex, x.at(k.localIndex));
  // k.barrier();
  x.store(k.localIndex, staged.at(k.localIndex.xor(7)));
});

export const inputs = [Uint32Array.of(1, 2, 3, 4, 5, 6, 7, 8)];
