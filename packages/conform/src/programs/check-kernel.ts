// Checks for other people's kernels, which throw on failure and so suit any test runner.
import type { ComputeOp } from "@plumbline/executor";
import { runShaders } from "@plumbline/executor/backends";
import type { Triple } from "@plumbline/ir/internal";
import { bytesOf } from "@plumbline/ir/internal";
import { ConformError } from "../errors.js";
import { type Bound, boundOf, compareValues, EXACT, type Tolerance } from "./compare.js";
import { expectWithinCap, sum } from "./sizes.js";
import { attempt, contextOf, type DeviceOptions } from "./webgpu.js";

export interface KernelOutput {
  /** Its type is the buffer's. Integers are compared exactly. */
  readonly expected: Float32Array | Uint32Array | Int32Array;
  /** By default one ULP, which is what WGSL allows a single addition or multiplication. */
  readonly tolerance?: Tolerance;
  /** For a kernel that reads or accumulates into it. Otherwise it starts as garbage, and all of it must be written. */
  readonly initial?: ArrayBufferView | ArrayBuffer;
}

export interface KernelCheck extends DeviceOptions {
  /** A module with one compute entry point. */
  readonly wgsl: string;
  readonly workgroups: number | Triple;
  /** Bindings 0, 1, … of group 0: the contents of a storage or uniform buffer, or an output. */
  readonly buffers: readonly (ArrayBufferView | ArrayBuffer | KernelOutput)[];
}

const GUARD_WORDS = 256;
/** Unlikely as an integer, and a NaN as a float. */
const GARBAGE = 0x7fc5_a3c9;

function isOutput(buffer: KernelCheck["buffers"][number]): buffer is KernelOutput {
  return "expected" in buffer;
}

function badArgument(problem: string, fix: string): ConformError {
  return new ConformError("bad-argument", problem, fix);
}

function mismatch(problem: string): ConformError {
  return new ConformError("mismatch", problem, "correct the kernel, or pass the tolerance that its arithmetic needs.");
}

function bindingName(wgsl: string, binding: number): string {
  const declaration = new RegExp(String.raw`@binding\(\s*${binding}\s*\)[^;]*?\bvar\s*<[^>]*>\s*(\w+)`);
  return declaration.exec(wgsl)?.[1] ?? `binding${binding}`;
}

/** They vary, so that a kernel that copies one over another is caught, and are finite, so that adding to one shows. */
function guardWord(index: number): number {
  return 0x2b5a_c300 + index;
}

/** WebGPU hides a store past a binding, so the guard words must lie inside it: unless the kernel asks for its length. */
function startingWords(wgsl: string, name: string, { expected, initial }: KernelOutput): Uint32Array {
  if (![Float32Array, Uint32Array, Int32Array].some((type) => expected instanceof type) || expected.length === 0) {
    throw badArgument(
      `The expected value of ${name} is empty, or not a Float32Array, Uint32Array or Int32Array.`,
      "pass one of those.",
    );
  }
  if (initial && initial.byteLength !== expected.byteLength) {
    throw badArgument(
      `${name} starts with ${initial.byteLength} bytes; expected ${expected.byteLength}.`,
      "give both one length.",
    );
  }
  const asksLength = new RegExp(String.raw`arrayLength\s*\(\s*&\s*${name}\b`).test(wgsl);
  const words = new Uint32Array(expected.length + (asksLength ? 0 : GUARD_WORDS)).fill(GARBAGE);
  for (let i = expected.length; i < words.length; i++) words[i] = guardWord(i - expected.length);
  if (initial) bytesOf(words).set(bytesOf(initial));
  return words;
}

function expectOutput(
  name: string,
  { expected, tolerance = { ulps: 1 }, initial }: KernelOutput,
  bytes: ArrayBuffer,
): void {
  const words = new Uint32Array(bytes);
  const overrun = words.subarray(expected.length).findIndex((word, index) => word !== guardWord(index));
  if (overrun >= 0) {
    const problem = `The kernel wrote word ${expected.length + overrun} of ${name}, which has ${expected.length}.`;
    throw new ConformError("overrun", problem, "let invocations past the end return before they store.");
  }
  const isFloat = expected instanceof Float32Array;
  const { failure } = compareValues({
    actual: isFloat ? new Float32Array(bytes) : expected instanceof Int32Array ? new Int32Array(bytes) : words,
    expected,
    bound: isFloat ? boundOf(tolerance, expected) : EXACT,
    place: (index) => `${name}[${index}]${!initial && words[index] === GARBAGE ? ", which was never written," : ""}`,
  });
  if (failure) throw mismatch(failure);
}

/** Runs WGSL once, and throws unless every output is as expected and nothing was written past one. */
export async function checkKernel({ wgsl, workgroups, buffers, ...options }: KernelCheck): Promise<void> {
  const outputs = buffers.filter(isOutput);
  if (outputs.length === 0)
    throw badArgument("No buffer is an output; expected at least one.", "pass { expected } for it.");
  expectWithinCap("The kernel would give", sum(outputs.map(({ expected }) => expected.byteLength)));
  const code = wgsl.replace(/\/\/.*|\/\*[\s\S]*?\*\//g, "");
  const bound = buffers.map((buffer, binding) => {
    const name = bindingName(code, binding);
    const contents = isOutput(buffer) ? startingWords(code, name, buffer) : buffer;
    return { name, binding, bytes: bytesOf(contents), isOutput: isOutput(buffer) };
  });

  const context = await contextOf(options);
  const counts: Triple = typeof workgroups === "number" ? [workgroups, 1, 1] : workgroups;
  const bindings = bound.map(({ binding }) => ({ binding, buffer: binding }));
  const contents = new Map(bound.map(({ binding, bytes }) => [binding, bytes]));
  const written = bound.flatMap(({ binding, isOutput }) => (isOutput ? binding : []));
  const shader = { source: { code: wgsl }, workgroups: counts, bindings };
  const results = await attempt(context, () => runShaders(context.device, [shader], contents, written));
  for (const [index, { name }] of bound.filter((buffer) => buffer.isOutput).entries()) {
    expectOutput(name, outputs[index], results[index].buffer);
  }
}

export interface OpCheck<Output> extends DeviceOptions {
  /** By default what the op's `cpu` gives. */
  readonly expected?: Output;
  /** For all but integer arrays. By default there is none, since an op's two paths should agree. */
  readonly tolerance?: Tolerance;
}

function isIntegerArray(value: unknown): boolean {
  return ArrayBuffer.isView(value) && !value.constructor.name.startsWith("Float");
}

function isNumbers(value: unknown): value is ArrayLike<number> {
  return ArrayBuffer.isView(value)
    ? "length" in value
    : Array.isArray(value) && value.every((x) => typeof x === "number");
}

/** The first difference between two results: numbers, arrays of them, and lists and objects of those. */
function firstDifference(path: string, actual: unknown, expected: unknown, tolerance?: Tolerance): string | undefined {
  if (actual?.constructor !== expected?.constructor) {
    return `${path} is of type ${actual?.constructor.name}; expected ${expected?.constructor.name}.`;
  }
  if (expected instanceof ArrayBuffer || expected instanceof DataView) {
    return firstDifference(path, bytesOf(actual as ArrayBuffer), bytesOf(expected));
  }
  const isScalar = typeof expected === "number";
  const [found, wanted] = isScalar ? [[actual], [expected]] : [actual, expected];
  if (isNumbers(found) && isNumbers(wanted)) {
    if (found.length !== wanted.length)
      return `${path} has ${found.length} elements; expected exactly ${wanted.length}.`;
    const bound: Bound = tolerance && !isIntegerArray(wanted) ? boundOf(tolerance, wanted) : EXACT;
    return compareValues({
      actual: found,
      expected: wanted,
      bound,
      place: (i) => (isScalar ? path : `${path}[${i}]`),
    }).failure;
  }
  if (typeof expected !== "object" || expected === null) {
    return actual === expected ? undefined : `${path} is ${actual}; expected ${expected}.`;
  }
  if (expected instanceof Map || expected instanceof Set) {
    return firstDifference(path, [...(actual as Set<unknown>)], [...expected], tolerance);
  }
  return Object.keys({ ...expected, ...(actual as object) })
    .map((key) =>
      firstDifference(`${path}.${key}`, Reflect.get(actual as object, key), Reflect.get(expected, key), tolerance),
    )
    .find(Boolean);
}

/** Runs an op's GPU path, with no fallback, and throws unless it agrees with the CPU's. */
export async function checkOp<Input, Output>(
  op: ComputeOp<Input, Output>,
  input: Input,
  options: OpCheck<NoInfer<Output>> = {},
): Promise<void> {
  op.validate?.(input);
  const context = await contextOf(options);
  // A copy, in case both paths answer in one array.
  const expected = structuredClone(options.expected ?? (await op.cpu(input)));
  const actual = structuredClone(await attempt(context, () => op.gpu(context, input)));
  const found = firstDifference("output", actual, expected, options.tolerance);
  if (found) throw mismatch(`The GPU path of ${op.name} differs: ${found}`);
}
