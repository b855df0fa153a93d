// A worker's entry. scripts/generate.ts bundles it into a string, so that users' bundlers need not know about it.

import { interpret, type Program, requiredFeatures } from "@plumbline/ir";
import {
  compileWasm,
  dispatchTable,
  elementBytes,
  instantiateWasm,
  WASM_BASE,
  type WasmProgram,
} from "@plumbline/ir/internal";
import { ceilDiv, roundUp } from "../base/counting.js";
import { allocating } from "../workers/out-of-memory.js";
import { serveRequests } from "../workers/serve.js";
import type { Chain, Pass } from "./chain.js";
import type { Answers, Job, Request } from "./protocol.js";

const PAGE_BYTES = 65_536;
const MAX_PAGES = 65_536;
/** A cache line, so that no two threads' scratch memories share one. */
const ALIGNMENT = 64;
/** Enough that the threads end together, and few enough that claiming one costs nothing. */
const PIECES = 1024;
const MOST_KEPT = 64;

/** A kept module has had time to be optimized. The least recently used comes first. */
const modules = new Map<string, WasmProgram>();
let memory: WebAssembly.Memory | undefined;
let loaded: Omit<Chain, "contents"> & { jobs: (Job | undefined)[]; bytesOf(name: string): Uint8Array };

async function compile(program: Program, isShared: boolean): Promise<WasmProgram | undefined> {
  const key = JSON.stringify(program);
  const hasMatrices = requiredFeatures(program).some((feature) => feature.includes("matrix"));
  const compiled = hasMatrices ? undefined : (modules.get(key) ?? (await compileWasm(program, isShared)));
  modules.delete(key);
  if (compiled) modules.set(key, compiled);
  if (modules.size > MOST_KEPT) modules.delete(modules.keys().next().value as string);
  return compiled;
}

function memoryOf(bytes: number, shared: boolean): WebAssembly.Memory {
  const pages = ceilDiv(bytes, PAGE_BYTES);
  return allocating(() => {
    memory ??= new WebAssembly.Memory({ initial: pages, ...(shared && { shared, maximum: MAX_PAGES }) });
    const missing = pages - memory.buffer.byteLength / PAGE_BYTES;
    if (missing > 0) memory.grow(missing);
    return memory;
  });
}

async function load({ contents, ...rest }: Chain, threads: number): Promise<Answers["load"]> {
  const isShared = threads > 1;
  const compiled = await Promise.all(rest.passes.map(({ program }) => compile(program, isShared)));
  let end = roundUp(WASM_BASE, ALIGNMENT);
  const writes: [address: number, bytes: Uint8Array][] = [];
  const place = (bytes: Uint8Array): number => {
    const address = end;
    writes.push([address, bytes]);
    end = roundUp(end + bytes.length, ALIGNMENT);
    return address;
  };
  const words = (values: readonly number[]): number => place(new Uint8Array(Uint32Array.from(values).buffer));
  const extents = new Map(
    [...contents].map(([name, bytes]) => [name, { address: place(bytes), length: bytes.length }]),
  );
  const extentOf = (name: string) => extents.get(name) as { address: number; length: number };

  const tables = rest.passes.map(({ workgroups, bound }) => {
    const buffers = bound.map(({ name, declaration: { element } }) => {
      const { address, length } = extentOf(name);
      return { address, elements: length / elementBytes(element) };
    });
    return { table: words(dispatchTable(workgroups, buffers)), counter: words([0]) };
  });
  const jobs = compiled.map((each, index): Job | undefined => {
    const [x, y, z] = rest.passes[index].workgroups;
    return each && { compiled: each, tasks: [ceilDiv(x, each.abreast), y, z], ...tables[index], scratch: end };
  });
  const whole = memoryOf(end + threads * Math.max(0, ...compiled.map((each) => (each ? strideOf(each) : 0))), isShared);
  for (const [address, bytes] of writes) new Uint8Array(whole.buffer).set(bytes, address);
  const bytesOf = (name: string) => new Uint8Array(whole.buffer, extentOf(name).address, extentOf(name).length);
  loaded = { ...rest, jobs, bytesOf };
  return isShared ? { memory: whole, jobs } : undefined;
}

function strideOf({ scratchBytes }: WasmProgram): number {
  return roundUp(scratchBytes, ALIGNMENT);
}

async function work(job: Job, whole: WebAssembly.Memory, thread: number): Promise<undefined> {
  const runTask = await instantiateWasm(job.compiled, whole);
  const [width, height, depth] = job.tasks;
  const total = width * height * depth;
  const size = ceilDiv(total, PIECES);
  const claimed = new Uint32Array(whole.buffer, job.counter, 1);
  const scratch = job.scratch + thread * strideOf(job.compiled);
  for (let first = size * Atomics.add(claimed, 0, 1); first < total; first = size * Atomics.add(claimed, 0, 1)) {
    for (let task = first; task < Math.min(total, first + size); task++) {
      const row = Math.floor(task / width);
      runTask(job.table, scratch, task - row * width, row % height, Math.floor(row / height));
    }
  }
}

function interpretPass({ program, workgroups, bound }: Pass): undefined {
  const inputs = bound.map(({ name }) => loaded.bytesOf(name));
  const { outputs } = interpret(program, inputs, { workgroups, maxSteps: Number.POSITIVE_INFINITY });
  const written = inputs.filter((_, index) => bound[index].declaration.access === "read_write");
  for (const [index, bytes] of written.entries()) bytes.set(outputs[index]);
}

serveRequests<Request, Answers>(async (request, answer) => {
  switch (request.type) {
    case "load":
      return answer(await load(request.chain, request.threads));
    case "run": {
      const job = loaded.jobs[request.pass];
      return answer(
        job ? await work(job, memory as WebAssembly.Memory, 0) : interpretPass(loaded.passes[request.pass]),
      );
    }
    case "help":
      return answer(await work(request.job, request.memory, request.thread));
    case "read": {
      const outputs = loaded.outputs.map((name) => loaded.bytesOf(name).slice());
      return answer(
        outputs,
        outputs.map(({ buffer }) => buffer),
      );
    }
  }
});
