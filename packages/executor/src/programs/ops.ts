import type { Program, ProgramInput } from "@plumbline/ir";
import { expectInput } from "../base/checks.js";
import type { ComputeOp } from "../cascade/compute-op.js";
import { type Chain, contentsOf, type Dispatch, passOf } from "./chain.js";
import { runOnGpu } from "./on-gpu.js";

/** One for each buffer that is not workgroup memory, in order. */
export type ProgramInputs = readonly ProgramInput[];
/** The read-write buffers, in order. */
export type ProgramOutputs = Uint8Array<ArrayBuffer>[];

function opOf<Input, Output>(
  name: string,
  chainOf: (input: Input) => Chain,
  outputOf: (outputs: ProgramOutputs) => Output,
): ComputeOp<Input, Output> {
  return {
    name,
    validate: (input) => void chainOf(input),
    gpu: async ({ device }, input) => outputOf(await runOnGpu(device, chainOf(input))),
    async cpu(input, options) {
      const { runOnCpu } = await import("./on-cpu.js");
      return outputOf(await runOnCpu(chainOf(input), options));
    },
  };
}

/** A program as an op, whose CPU path is compiled to WebAssembly. Floats agree to the accuracy that WGSL promises. */
export function programOp(
  program: Program,
  { workgroups }: Pick<Dispatch, "workgroups"> = {},
): ComputeOp<ProgramInputs, ProgramOutputs> {
  const pass = passOf({ program, workgroups });
  const names = pass.bound.map(({ name }) => name);
  const outputs = names.filter((_, index) => pass.bound[index].declaration.access === "read_write");
  const chainOf = (inputs: ProgramInputs): Chain => {
    expectInput(Array.isArray(inputs), `the input to ${program.name}`, typeof inputs, `a list of ${names.join(", ")}`);
    expectInput(
      inputs.length <= names.length,
      `the number of inputs to ${program.name}`,
      inputs.length,
      `${names.length}`,
    );
    return { passes: [pass], contents: contentsOf([pass], (name) => inputs[names.indexOf(name)]), outputs };
  };
  return opOf(program.name, chainOf, (results) => results);
}

/**
 * Programs that run in order over named buffers, as one op. What passes between them stays on the device, and only
 * `outputs` are read back. After a failure the whole chain runs on the CPU. Every buffer needs an input, for its size.
 */
export function chainOp<const Name extends string>(
  dispatches: readonly (Program | Dispatch)[],
  outputs: readonly Name[],
): ComputeOp<Readonly<Record<string, ProgramInput>>, Record<Name, Uint8Array<ArrayBuffer>>> {
  const passes = dispatches.map((each) => passOf("program" in each ? each : { program: each }));
  const names = [...new Set(passes.flatMap(({ bound }) => bound.map(({ name }) => name)))];
  const known = `one of the chain's buffers: ${names.join(", ")}`;
  for (const name of outputs) expectInput(names.includes(name), "an output", name, known);
  const chainOf = (inputs: Readonly<Record<string, ProgramInput>>): Chain => {
    for (const name of Object.keys(inputs)) expectInput(names.includes(name), "an input's name", name, known);
    for (const name of names) expectInput(!!inputs[name], `the input ${name}`, inputs[name], "an array of its size");
    return { passes, contents: contentsOf(passes, (name) => inputs[name]), outputs };
  };
  return opOf(
    passes.map(({ program }) => program.name).join(", "),
    chainOf,
    (results) =>
      Object.fromEntries(outputs.map((name, index) => [name, results[index]])) as Record<Name, Uint8Array<ArrayBuffer>>,
  );
}
