import type { WeightFormat } from "@plumbline/ir";
import type { BlockFormat, CarrierFormat } from "@plumbline/vocab";

/** A byte's place in an instance's memory. */
export type Address = number;

export type Product = (
  y: Address,
  yStride: number,
  x: Address,
  rows: number,
  tile: Address,
  columns: number,
  outputs: number,
  scratch: Address,
) => void;

export type IntegerFormat = BlockFormat | Exclude<CarrierFormat, `fp8${string}`>;

type PerFormat = Record<`f32_times_${WeightFormat}` | `int8_times_${IntegerFormat}`, Product> &
  Record<`expand_${WeightFormat}`, (to: Address, tile: Address, columns: number) => void>;

/** The functions of assembly/index.ts, which documents them. */
export interface Exports extends PerFormat {
  relaxedSimdWorks(signed: number, unsigned: number): number;
  takeNonFinite(): number;
  interleave(
    to: Address,
    recordBytes: number,
    from: Address,
    rows: number,
    records: number,
    runs: number,
    runBytes: number,
    items: number,
    itemBytes: number,
  ): void;
  pickRow(to: Address, tile: Address, row: number, columns: number): void;
  clear(to: Address, bytes: number): void;
  copy(to: Address, from: Address, bytes: number): void;
  quantizeRow(to: Address, from: Address, width: number): void;
  emulateRun(
    y: Address,
    x: Address,
    length: number,
    group: number,
    scaleKind: number,
    calibrated: Address,
    mantissaBits: number,
    smallestNormal: number,
    largest: number,
  ): void;
  rmsNorm(y: Address, x: Address, count: number, weight: Address, width: number, epsilon: number): void;
  layerNorm(y: Address, x: Address, weight: Address, bias: Address, width: number, epsilon: number): void;
  add(y: Address, a: Address, b: Address, count: number): void;
  siluMul(y: Address, gate: Address, up: Address, count: number): void;
  erfGelu(y: Address, x: Address, count: number): void;
  geluMul(y: Address, gate: Address, up: Address, count: number): void;
  scaleValues(y: Address, x: Address, bytes: number, factor: number): void;
  gelu(y: Address, x: Address, count: number): void;
  rope(y: Address, x: Address, count: number, headDim: number, turns: Address, rotated: number, adjacent: number): void;
  writeCache(head: Address, position: number, key: Address, value: Address, headDim: number, format: number): void;
  attend(
    states: Address,
    q: Address,
    qStride: number,
    rows: number,
    group: number,
    headDim: number,
    scale: number,
    position: number,
    window: number,
    firstKey: number,
    endKey: number,
    pages: Address,
    head: Address,
    pageBytes: number,
    format: number,
    scratch: Address,
  ): void;
  finishAttention(y: Address, states: Address, parts: number, group: number, headDim: number): void;
  topK(
    routes: Address,
    logits: Address,
    bias: Address,
    experts: number,
    used: number,
    softmax: number,
    renormalize: number,
    scale: number,
    scratch: Address,
  ): void;
  blend(
    y: Address,
    results: Address,
    stride: number,
    weights: Address,
    used: number,
    shared: Address,
    gate: Address,
    count: number,
  ): void;
  mul(y: Address, a: Address, b: Address, count: number): void;
  relu2(y: Address, x: Address, count: number): void;
  sigmoidGateMul(y: Address, x: Address, gate: Address, count: number): void;
  l2Norm(y: Address, x: Address, count: number, width: number, epsilon: number): void;
  gatedRmsNorm(
    y: Address,
    x: Address,
    z: Address,
    weight: Address,
    width: number,
    epsilon: number,
    gateFirst: number,
  ): void;
  gdnGates(y: Address, ba: Address, rates: Address, bias: Address, heads: number): void;
  scanGates(
    y: Address,
    dt: Address,
    stride: number,
    rows: number,
    rate: Address,
    bias: Address,
    least: number,
    most: number,
  ): void;
  convolve(
    y: Address,
    x: Address,
    stride: number,
    rows: number,
    count: number,
    window: Address,
    past: number,
    taps: Address,
    bias: Address,
    silu: number,
  ): void;
  recur(
    y: Address,
    yStride: number,
    state: Address,
    rows: number,
    q: Address,
    k: Address,
    v: Address,
    stride: number,
    gates: Address,
    gatesStride: number,
    toDecay: number,
    keyDim: number,
    valueDim: number,
    corrects: number,
    scale: number,
    skips: Address,
  ): void;
  nextContender(
    x: Address,
    first: number,
    count: number,
    key: number,
    highest: number,
    temperature: number,
    floor: number,
    best: number,
  ): number;
  massAbove(x: Address, count: number, highest: number, temperature: number, threshold: number): number;
  widenState(to: Address, from: Address, columns: number, height: number, scaled: number, format: number): void;
  narrowState(to: Address, from: Address, columns: number, height: number, scaled: number, format: number): void;
  checkFinite(x: Address, count: number): void;
  argmax(x: Address, count: number): number;
}

export const WASM_PAGE_BYTES = 65536;

export function wasmPages(bytes: number): number {
  return Math.ceil(bytes / WASM_PAGE_BYTES);
}

/** A page that cannot send shared memory to a worker can still make it, so one build of the kernels serves both. */
export function createMemory(bytes: number, maxBytes: number): WebAssembly.Memory {
  return new WebAssembly.Memory({ initial: wasmPages(bytes), maximum: wasmPages(maxBytes), shared: true });
}

export async function instantiate(module: WebAssembly.Module, memory: WebAssembly.Memory): Promise<Exports> {
  const instance = await WebAssembly.instantiate(module, { env: { memory } });
  return instance.exports as unknown as Exports;
}
