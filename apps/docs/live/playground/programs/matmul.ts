import { defineProgram, wgsl } from "@plumbline/ir";

// Four rows of 4-bit codes, eight to a word, times a vector.
export const program = defineProgram("matmul", { workgroupSize: 4 }, (k) => {
  const codes = k.buffer("codes", "u32", "read");
  const x = k.buffer("x", "f32", "read");
  const y = k.buffer("y", "f32", "read_write");
  const word = k.let("word", codes.at(k.localIndex));
  const sum = k.var("sum", wgsl.f32(0));
  k.for("i", { below: 8 }, (i) => {
    const level = wgsl.f32(word.shr(i.mul(4)).and(15)).sub(8);
    sum.addAssign(level.mul(x.at(i)));
  });
  y.store(k.localIndex, sum);
});

export const inputs = [
  Uint32Array.of(0x99999999, 0xfedcba98, 0x01234567, 0x8888888f),
  Float32Array.of(1, 2, 3, 4, 5, 6, 7, 8),
  new Float32Array(4),
];
