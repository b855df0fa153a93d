import {
  type BackendDefinition,
  backendRegistry,
  fuzzPrograms,
  openSubject,
  type ProgramResult,
  replayCase,
  replayProgram,
  type SavedProgram,
  webGpuBackend,
} from "@plumbline/conform";
import { interpret, printWgsl, wgsl } from "@plumbline/ir";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { describeGpu } from "../../../../test/support/gpu.js";
import { RandomPrograms } from "../../src/programs/fuzz/fuzz.js";
import { miscompiling, tampering } from "./backends.js";

const [reference] = backendRegistry();
const honest = tampering("honest", () => ({}));

async function resultsOn(backend: BackendDefinition, runs: number): Promise<ProgramResult[]> {
  const results = [];
  for await (const result of fuzzPrograms({ backends: [backend], runs })) results.push(result);
  return results;
}

async function firstFailure(
  backend: BackendDefinition,
  suite: string,
): Promise<ProgramResult & { saved: SavedProgram }> {
  for await (const result of fuzzPrograms({ backends: [backend], runs: 100 })) {
    if (result.counterexample && result.id.startsWith(suite)) {
      return { ...result, saved: JSON.parse(JSON.stringify(result.counterexample)) };
    }
  }
  throw new Error(`${backend.name} was not caught.`);
}

test("random programs are valid and race-free, and use every kind of statement", () => {
  const cases = fc.sample(new RandomPrograms(), 40);
  expect(cases.flatMap(({ program, inputs }) => interpret(program, inputs).hazards)).toEqual([]);
  const text = cases.map(({ program }) => printWgsl(program)).join("\n");
  const parts = ["if (", "else", "for (", "while (", "break", "return", "workgroupBarrier", "atomicAdd", "atomicLoad"];
  for (const part of [...parts, "var<uniform>", "vec3", "select(", "fma(", "bitcast"]) expect(text).toContain(part);
});

test("the reference obeys every law", async () => {
  const results = await resultsOn(reference, 5);
  expect(results.length).toBeGreaterThan(30);
  expect(results.filter(({ status, checked }) => status !== "passed" || checked === 0)).toEqual([]);
});

describe("a wrong backend", () => {
  test.for([
    [miscompiling("exp", (call) => wgsl[call.type as "f32"]({ node: call }).mul(1.0001).node), "exp("],
    [
      miscompiling("dot4I8Packed", (call) => wgsl.i32({ node: { ...call, fn: "dot4U8Packed", type: "u32" } }).node),
      "dot4I8Packed(",
    ],
    [miscompiling("atomicMax" as never, (call) => ({ ...call, fn: "atomicOr" }) as never), "atomicMax("],
  ] as const)("is caught, shrunk and replayed: %#", async ([backend, culprit]) => {
    const { saved, reason } = await firstFailure(backend, "program.random");
    const text = printWgsl(saved.program);
    expect(text).toContain(culprit);
    expect(text.split(";").length).toBeLessThan(14);
    expect(await replayProgram(backend, saved)).toMatchObject({ status: "failed", reason });
    expect(await replayProgram(honest, saved)).toMatchObject({ status: "passed" });
    expect(await replayProgram(reference, saved)).toMatchObject({ status: "unsupported" });
  });

  test("breaks a law on one row of operands, which replays through a subject", async () => {
    const backend = miscompiling("ceil", (call) => ({ ...call, fn: "round" }));
    const { saved, reason } = await firstFailure(backend, "program.law");
    expect(reason).toMatch(/^The law "floor mirrors ceil" is broken: left\[0\]/);
    expect(saved.inputs.map(({ length }) => length)).toEqual([3, 1, 3, 1]);
    expect(await replayProgram(backend, saved)).toMatchObject({ status: "failed", reason });
    expect(await replayCase(await openSubject({ backend: "reference" }), saved)).toMatchObject({ status: "passed" });

    for (const damage of [{ version: 2 }, { inputs: [[-1]] }, { law: "none" }, { program: null }, { inputs: [[1]] }]) {
      await expect(replayProgram(honest, { ...saved, ...damage })).rejects.toThrow(/Fix: /);
    }
  });
});

describeGpu("WebGPU", () => {
  test("obeys every law, and agrees with the reference on random programs", async () => {
    const results = await resultsOn(await webGpuBackend(), 20);
    expect(results.filter(({ status, checked }) => status !== "passed" || checked === 0)).toEqual([]);
    expect(results.filter(({ id }) => id.startsWith("program.random"))).toHaveLength(20);
  });
});
