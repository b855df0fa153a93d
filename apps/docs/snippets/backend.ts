import { checkProgram, registerBackend } from "@plumbline/conform";
import { defineProgram, interpret } from "@plumbline/ir";

// This backend is the interpreter with small subgroups. Yours would compile the program and run it.
registerBackend({
  name: "subgroups-of-4",
  runWithByteLength(program, inputs) {
    const { outputs } = interpret(program, inputs, { subgroupSize: 4 });
    return { outputs, byteLength: outputs.reduce((sum, output) => sum + output.byteLength, 0) };
  },
});

const square = defineProgram("square", { workgroupSize: 4 }, (k) => {
  const x = k.buffer("x", "f32", "read_write");
  x.store(k.localIndex, x.at(k.localIndex).mul(x.at(k.localIndex)));
});
console.log(await checkProgram(square, [Float32Array.of(1, 2, 3, 4)]));
