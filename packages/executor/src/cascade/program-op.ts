import {
  type BufferDeclaration,
  elementBytes,
  interpret,
  type Program,
  type ProgramInput,
  printWgsl,
  requiredFeatures,
  type Triple,
  validateProgram,
} from "@plumbline/ir";
import { expectInput } from "../base/checks.js";
import { ExecutorError } from "../base/errors.js";
import { MAP_MODE_READ, USAGE } from "../webgpu/device.js";
import type { ComputeOp } from "./compute-op.js";

/** One for each buffer that is not workgroup memory, in order. */
export type ProgramInputs = readonly ProgramInput[];
/** The read-write buffers, in order. */
export type ProgramOutputs = Uint8Array<ArrayBuffer>[];

export interface DispatchOptions {
  /** By default the program's own. */
  readonly workgroups?: Triple;
}

interface Binding {
  readonly declaration: BufferDeclaration;
  readonly bytes: Uint8Array;
}

/** Pairs buffers with their contents. An empty or absent read-write input counts as one element of zeros. */
function bindingsOf({ name, buffers }: Program, inputs: ProgramInputs): Binding[] {
  const bound = buffers.filter(({ access }) => access !== "workgroup");
  expectInput(inputs.length <= bound.length, `the number of inputs to ${name}`, inputs.length, `${bound.length}`);
  return bound.map((declaration, index) => {
    const input = inputs[index] ?? new ArrayBuffer(0);
    const given = ArrayBuffer.isView(input)
      ? new Uint8Array(input.buffer, input.byteOffset, input.byteLength)
      : new Uint8Array(input);
    const size = elementBytes(declaration.element);
    const bytes = given.length === 0 && declaration.access === "read_write" ? new Uint8Array(size) : given;
    const least = declaration.length ?? 1;
    const fits = bytes.length >= least * size && bytes.length % size === 0;
    expectInput(fits, `the byte length of ${declaration.name}`, bytes.length, `${least} or more elements of ${size}`);
    return { declaration, bytes };
  });
}

function wholeWords(bytes: number): number {
  return 4 * Math.ceil(bytes / 4);
}

/** Compiles and runs a program once. The device's errors go to the caller's error scopes. */
export async function runProgram(
  device: GPUDevice,
  program: Program,
  inputs: ProgramInputs,
  { workgroups = program.workgroups }: DispatchOptions = {},
): Promise<ProgramOutputs> {
  const bindings = bindingsOf(program, inputs);
  const missing = requiredFeatures(program).filter((feature) => !device.features.has(feature));
  if (missing.length > 0) {
    const problem = `${program.name} needs ${missing.join(" and ")}, which this device lacks.`;
    throw new ExecutorError("invalid-input", problem, "run it in the interpreter, or on another device.");
  }
  const buffers = bindings.map(({ declaration: { binding = 0, access }, bytes }) => ({
    binding,
    bytes,
    isOutput: access === "read_write",
  }));
  return runShader(device, { label: program.name, code: printWgsl(program) }, buffers, workgroups);
}

export interface ShaderBuffer {
  /** In group 0. */
  readonly binding: number;
  readonly bytes: Uint8Array;
  readonly isOutput: boolean;
}

/** Runs a WGSL module's one compute entry point, and reads its outputs back. */
export async function runShader(
  device: GPUDevice,
  source: GPUShaderModuleDescriptor,
  buffers: readonly ShaderBuffer[],
  workgroups: Triple,
): Promise<ProgramOutputs> {
  const module = device.createShaderModule(source);
  const pipeline = await device.createComputePipelineAsync({ layout: "auto", compute: { module } });

  const owned: GPUBuffer[] = [];
  const allocate = (bytes: number, usage: number): GPUBuffer => {
    owned.push(device.createBuffer({ size: wholeWords(bytes), usage: usage | USAGE.copyTarget }));
    return owned[owned.length - 1];
  };
  try {
    const resident = buffers.map(({ binding, bytes, isOutput }) => {
      const buffer = allocate(bytes.length, USAGE.copySource | USAGE.uniform | USAGE.storage);
      const padded = new Uint8Array(buffer.size);
      padded.set(bytes);
      device.queue.writeBuffer(buffer, 0, padded);
      return { binding, isOutput, buffer, byteLength: bytes.length };
    });
    const entries = resident.map(({ binding, buffer }) => ({ binding, resource: { buffer } }));

    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    pass.setPipeline(pipeline);
    if (entries.length > 0) {
      pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
    }
    pass.dispatchWorkgroups(...workgroups);
    pass.end();
    const readbacks = resident
      .filter(({ isOutput }) => isOutput)
      .map(({ buffer, byteLength }) => {
        const readback = allocate(byteLength, USAGE.mapRead);
        encoder.copyBufferToBuffer(buffer, 0, readback, 0, buffer.size);
        return { readback, byteLength };
      });
    device.queue.submit([encoder.finish()]);

    await Promise.all(readbacks.map(({ readback }) => readback.mapAsync(MAP_MODE_READ)));
    return readbacks.map(({ readback, byteLength }) => new Uint8Array(readback.getMappedRange().slice(0, byteLength)));
  } finally {
    for (const buffer of owned) buffer.destroy();
  }
}

/** A program as an op whose CPU path is the interpreter. Floats agree to the accuracy that WGSL promises. */
export function programOp(program: Program, options: DispatchOptions = {}): ComputeOp<ProgramInputs, ProgramOutputs> {
  validateProgram(program);
  return {
    name: program.name,
    validate: (inputs) => void bindingsOf(program, inputs),
    gpu: ({ device }, inputs) => runProgram(device, program, inputs, options),
    cpu: (inputs) => interpret(program, inputs, options).outputs,
  };
}
