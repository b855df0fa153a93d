import { checkProgram, registerBackend, webGpuBackend, withEveryBackend } from "@plumbline/conform";
import { inspectGpu } from "@plumbline/executor";
import * as ir from "@plumbline/ir";
import { type BufferDeclaration, loadedType, scalarOf } from "@plumbline/ir/internal";
import { expose } from "comlink";
import { evaluate, type Problem, problemIn, type Source } from "./evaluate.js";

export interface Outcome {
  readonly wgsl: string;
  /** What the backends' results come to, and whether that is good. */
  readonly verdict: { readonly ok: boolean; readonly text: string };
  readonly backends: readonly string[];
  /** The first values of each output, with one from each backend. */
  readonly rows: readonly { readonly place: string; readonly values: string[] }[];
}

const SHOWN_VALUES = 16;

const gpuReady = inspectGpu().then(async ({ adapter }) => adapter && registerBackend(await webGpuBackend()));

/** Elements that are not 32 bits wide are shown as the words that hold them. */
function valuesOf({ element }: BufferDeclaration, bytes: Uint8Array): string[] {
  const { buffer } = bytes.slice(0, 4 * Math.min(SHOWN_VALUES, bytes.length >> 2));
  const scalar = scalarOf(loadedType(element));
  if (scalar === "f32") return Array.from(new Float32Array(buffer), (value) => String(Number(value.toPrecision(9))));
  return Array.from(scalar === "i32" ? new Int32Array(buffer) : new Uint32Array(buffer), String);
}

async function judge({ program, inputs }: Source): Promise<Outcome["verdict"]> {
  const { hazards } = ir.interpret(program, inputs);
  if (hazards.length > 0) return { ok: false, text: hazards.map(({ message }) => message).join("\n") };
  const text = (await gpuReady)
    ? "No hazards, and the CPU and WebGPU are within the bound of the reference."
    : "No hazards, and the CPU is within the bound of the reference. There is no WebGPU here.";
  try {
    const unchecked = (await checkProgram(program, inputs)).find(({ status }) => status !== "passed");
    return unchecked ? { ok: false, text: `${unchecked.backend}: ${unchecked.reason}` } : { ok: true, text };
  } catch (error) {
    return { ok: false, text: (error as Error).message };
  }
}

async function outcomeOf(source: Source): Promise<Outcome> {
  const { program, inputs } = source;
  const verdict = await judge(source);
  const written = program.buffers.filter(({ access }) => access === "read_write");
  const rows = new Map<string, string[]>();
  const backends: string[] = [];
  await gpuReady;
  await withEveryBackend(program, inputs, (name, { outputs }) => {
    if (outputs) backends.push(name);
    for (const [index, bytes] of outputs?.entries() ?? []) {
      for (const [at, value] of valuesOf(written[index], bytes).entries()) {
        const place = `${written[index].name}[${at}]`;
        rows.set(place, [...(rows.get(place) ?? []), value]);
      }
    }
  });
  return {
    wgsl: ir.printWgsl(program),
    verdict,
    backends,
    rows: [...rows].map(([place, values]) => ({ place, values })),
  };
}

const api = {
  async run(text: string): Promise<Outcome | Problem> {
    const source = await evaluate(text);
    return "problem" in source ? source : outcomeOf(source).catch((error) => problemIn(text, error));
  },
};

export type PlaygroundApi = typeof api;
expose(api);
