import type { BackendDefinition, RawOutputs } from "@plumbline/conform";
import { defineProgram, interpret, type Program } from "@plumbline/ir";
import type { BuiltinName, Expression } from "@plumbline/ir/internal";

export const doubling: Program = defineProgram("doubling", { workgroupSize: 4 }, (k) => {
  const x = k.buffer("x", "u32", "read");
  k.buffer("out", "u32", "read_write").store(k.localIndex, x.at(k.localIndex).mul(2));
});

export const doublingInputs: Uint32Array[] = [Uint32Array.of(1, 2, 3, 4), new Uint32Array(4)];

/** The interpreter, with its answer changed. */
export function tampering(
  name: string,
  change: (outputs: Uint8Array<ArrayBuffer>[]) => Partial<RawOutputs>,
): BackendDefinition {
  return {
    name,
    runWithByteLength(program, inputs) {
      const { outputs } = interpret(program, inputs);
      return { outputs, byteLength: outputs.reduce((sum, { length }) => sum + length, 0), ...change(outputs) };
    },
  };
}

type Call = Extract<Expression, { kind: "call" }>;

/** The interpreter behind a compiler that gets one builtin wrong. */
export function miscompiling(fn: BuiltinName, wrong: (call: Call) => Expression): BackendDefinition {
  const right = tampering(`wrong ${fn}`, () => ({}));
  return {
    name: right.name,
    runWithByteLength(program, inputs) {
      const compiled = JSON.parse(JSON.stringify(program), (_, node) => (node?.fn === fn ? wrong(node) : node));
      return right.runWithByteLength(compiled, inputs);
    },
  };
}
