import { programOp } from "@plumbline/executor";
import { interpret, type Program, type ProgramInput } from "@plumbline/ir";
import { ConformError } from "../errors.js";
import { DEFAULT_TIMEOUT_MS } from "./deadline.js";
import { copyInputs, expectLength, expectWithinCap, outputBuffers, outputLengths, sum } from "./sizes.js";

export interface RawOutputs {
  /** The read-write buffers, in order. */
  readonly outputs: readonly Uint8Array[];
  /** How many bytes the backend got from its device, before it cut them into outputs. */
  readonly byteLength: number;
}

/** What a third party writes. */
export interface BackendDefinition {
  readonly name: string;
  /**
   * Gets a valid program, and its own copy of one input for each buffer that is not workgroup memory. If it lacks
   * a feature that the program needs, it throws an error whose `code` is `"unsupported"`.
   */
  runWithByteLength(program: Program, inputs: Uint8Array<ArrayBuffer>[]): RawOutputs | Promise<RawOutputs>;
}

/** A backend whose every run is held to the exact output size and the cap. */
export interface ProgramBackend {
  readonly name: string;
  runWithByteLength(program: Program, inputs: readonly ProgramInput[]): Promise<RawOutputs>;
  run(program: Program, inputs: readonly ProgramInput[]): Promise<readonly Uint8Array[]>;
}

export function withByteLength(outputs: readonly Uint8Array[]): RawOutputs {
  return { outputs, byteLength: sum(outputs.map((output) => output.byteLength)) };
}

function expectExactSize(backend: string, program: Program, raw: RawOutputs, lengths: readonly number[]): void {
  const hasBytes = Array.isArray(raw?.outputs) && raw.outputs.every((output) => output instanceof Uint8Array);
  if (!hasBytes || !Number.isInteger(raw.byteLength)) {
    const problem = `${backend} answered with something other than { outputs, byteLength }.`;
    throw new ConformError("bad-backend", problem, "return a list of Uint8Array, and the number of bytes read.");
  }
  expectWithinCap(`${backend} gave`, raw.byteLength);
  if (lengths.length === 0) return;
  expectLength(`The output of ${program.name} on ${backend}`, raw.byteLength, sum(lengths));
  if (raw.outputs.length !== lengths.length) {
    const problem = `${backend} gave ${raw.outputs.length} outputs for ${program.name}; expected ${lengths.length}.`;
    throw new ConformError("output-size", problem, "return the read-write buffers, in order.");
  }
  for (const [index, { name }] of outputBuffers(program).entries()) {
    expectLength(`The buffer ${name} of ${program.name} on ${backend}`, raw.outputs[index].length, lengths[index]);
  }
}

class CheckedBackend implements ProgramBackend {
  readonly name: string;
  readonly #definition: BackendDefinition;

  constructor(definition: BackendDefinition) {
    this.name = definition.name;
    this.#definition = definition;
  }

  async runWithByteLength(program: Program, inputs: readonly ProgramInput[]): Promise<RawOutputs> {
    const lengths = outputLengths(program, inputs);
    const raw = await this.#definition.runWithByteLength(program, copyInputs(program, inputs));
    expectExactSize(this.name, program, raw, lengths);
    return raw;
  }

  async run(program: Program, inputs: readonly ProgramInput[]): Promise<readonly Uint8Array[]> {
    return (await this.runWithByteLength(program, inputs)).outputs;
  }
}

/** Gives a definition `run` and the size checks, without registering it. */
export function defineBackend(definition: BackendDefinition): ProgramBackend {
  if (definition instanceof CheckedBackend) return definition;
  if (!definition?.name || typeof definition.name !== "string" || typeof definition.runWithByteLength !== "function") {
    const problem = "The backend lacks a name or a runWithByteLength method; expected both.";
    throw new ConformError("bad-backend", problem, "pass { name, runWithByteLength }; await webGpuBackend() first.");
  }
  return new CheckedBackend(definition);
}

export const referenceBackend: ProgramBackend = defineBackend({
  name: "reference",
  runWithByteLength: (program, inputs) => withByteLength(interpret(program, inputs).outputs),
});

/** What an executor falls back to. */
export const wasmBackend: ProgramBackend = defineBackend({
  name: "wasm",
  async runWithByteLength(program, inputs) {
    return withByteLength(await programOp(program).cpu(inputs, { signal: AbortSignal.timeout(DEFAULT_TIMEOUT_MS) }));
  },
});
