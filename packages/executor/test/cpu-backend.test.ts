import { execFile } from "node:child_process";
import { promisify } from "node:util";
import * as ir from "@plumbline/ir";
import { policyNamed } from "@plumbline/vocab";
import { describe, expect, it, vi } from "vitest";
import { threads } from "#platform";
import { type Backend, LAST_SAMPLED, type Runner, type StepResult, type WeightReader } from "../src/backend/backend.js";
import { cpuBackend } from "../src/cpu/backend.js";
import { MAX_BANK_BYTES, mapMemory } from "../src/cpu/memory-map.js";
import { chooseBuild } from "../src/cpu/module.js";
import type { Plan } from "../src/plan/plan.js";
import { planGraph } from "../src/plan/planner.js";
import { referenceBackend } from "../src/reference/backend.js";
import { cpuOn, LIMITS, load, Rig, spanOf, valuesAfter } from "./support/cpu-rig.js";
import { compilingAs } from "./support/quad-dot.js";
import { GREEDY, randomTokens, tinyModel } from "./support/tiny-model.js";

const model = tinyModel({ format: "q4_0", layers: 3, qkNorm: true, bias: true });

function planOn(backend: Backend, graph = model.graph): Plan {
  return planGraph(graph, backend, policyNamed("fast"), LIMITS);
}

/** Prompts, then steps that feed each sequence its own last token, all under way at once. */
function converse(runner: Runner, promptLength = 90, sampling = GREEDY): Promise<StepResult[]> {
  const span = (tokens: number[], position: number, sequence: number): ReturnType<typeof spanOf> => {
    return { ...spanOf(tokens, position, sequence), outputs: 1, sampling };
  };
  const end = 3 * promptLength;
  const steps = [
    ...[0, 1].map((piece) => [span(randomTokens(promptLength, piece), piece * promptLength, 0)]),
    [span(randomTokens(7), 0, 1), span(randomTokens(promptLength, 2), 2 * promptLength, 0)],
    [span([LAST_SAMPLED], 7, 1)],
    ...[0, 1, 2].map((index) => [span([LAST_SAMPLED], end + index, 0), span([LAST_SAMPLED], 8 + index, 1)]),
  ];
  return Promise.all(steps.map((spans) => runner.step({ spans, read: ["logits"] })));
}

/** A backend whose last worker runs `fault` when it is given a request of this type. */
function faulty(type: string, fault: string): Backend {
  let started = 0;
  const trap = `const serve = port.onmessage;
    port.onmessage = (event) => { if (event.data.request.type === "${type}") { ${fault} } else serve(event); };`;
  return cpuOn({ start: (script, events) => threads.start(++started === 2 ? `${script};${trap}` : script, events) });
}

describe("the CPU backend", () => {
  it("samples the reference's tokens, greedily and at a temperature", async () => {
    const cpu = await load(cpuBackend({ threads: 2 }), model);
    const reference = await load(referenceBackend, model);
    for (const sampling of [GREEDY, { temperature: 1.5, topK: 40, topP: 0.9, minP: 0.01, seed: 5 }]) {
      const tokensOf = async (runner: Runner): Promise<Int32Array[]> =>
        (await converse(runner, 5, sampling)).map(({ tokens }) => tokens);
      expect(await tokensOf(cpu)).toEqual(await tokensOf(reference));
    }
  });

  it("runs a layer as five groups, and the last for the wanted rows alone, but for its keys and values", () => {
    const [tokens, outputs] = planOn(cpuBackend()).stages.map(({ groups }) => groups.map(({ kernel }) => kernel));
    const layer = ["project", "attention", "project", "project", "project"];
    expect(tokens.slice(1, 11)).toEqual([...layer, ...layer]);
    expect(tokens.slice(11).filter((kernel) => kernel !== "rows")).toEqual(["project"]);
    expect(outputs.filter((kernel) => kernel !== "rows")).toEqual([...layer, "project", "sample"]);
  });

  it("takes relaxed SIMD on this engine", async () => {
    expect(await chooseBuild(threads)).not.toBe("plain");
  });

  it.each([
    ["vpdpbusd", "quads"],
    ["sdot", "quads"],
    ["pmaddubsw", "relaxed"],
    ["smull", "quads"],
  ])("on an engine that multiplies four bytes with %s, takes the %s build", async (way, build) => {
    expect(await chooseBuild({ ...threads, compileRelaxed: compilingAs(way) })).toBe(build);
  });

  it.each<[string, () => Backend]>([
    ["on five threads", () => cpuOn({}, { threads: 5 })],
    ["unfused", () => ({ ...cpuOn(), rules: [] })],
    ["in several memories", () => cpuOn({ bankBytes: 1 })],
    ["when a thread never joins in", () => faulty("run", "")],
  ])("gives the same bits %s", async (_, backend) => {
    const expected = await converse(await load(cpuOn({}, { threads: 1 }), model, "fast"));
    expect(await converse(await load(backend(), model, "fast"))).toEqual(expected);
  });

  it("runs on one thread without shared memory, and names the headers", async () => {
    const onNotice = vi.fn();
    const start = vi.fn(threads.start);
    const alone = await load(cpuOn({ sharesMemory: () => false, start }, { threads: 4, onNotice }), model, "fast");
    expect(start).toHaveBeenCalledOnce();
    expect(onNotice.mock.calls).toEqual([
      [expect.stringMatching(/Cross-Origin-Opener-Policy.*Cross-Origin-Embedder-Policy/)],
    ]);
    expect(await converse(alone)).toEqual(await converse(await load(cpuOn(), model, "fast")));
  });

  it("starts a new memory when the next layer would not fit", () => {
    const plan = planOn(cpuBackend());
    const [whole] = mapMemory(plan, 2, MAX_BANK_BYTES).banks;
    const capacity = whole.pagesAt + (LIMITS.pages * whole.pageBytes[0]) / 2;
    const { banks } = mapMemory(plan, 2, capacity);
    expect(banks.length).toBeGreaterThan(1);
    for (const { pagesAt, pageBytes } of banks)
      expect(pagesAt + LIMITS.pages * (pageBytes[0] ?? 0)).toBeLessThan(capacity);
  });

  it("reads and keeps a tied table once, across memories too", async () => {
    const rig = new Rig();
    const table = rig.weight([1, 0, 0, 2], 2);
    const x = rig.embed(table);
    const mixed = ir.add(x, ir.linear(x, { weight: rig.weight([1, 1, 1, 1], 2) }, "o"));
    const { graph, read } = rig.finish(ir.lmHead(ir.outputRows(mixed), { weight: table }).named("y"));
    const counted = vi.fn(read);
    const runner = await load(cpuOn({ bankBytes: 1 }), { graph, read: counted });
    expect(counted).toHaveBeenCalledTimes(2);
    expect([...(await valuesAfter(runner, spanOf([0, 1]))).y]).toEqual([2, 2, 2, 8]);
  });

  it("reads a large weight in chunks, and counts them", async () => {
    const rig = new Rig();
    const values = Float32Array.from({ length: 1201 * 1000 }, (_, index) => index);
    const { graph, read } = rig.finish(rig.input(values, 1000).named("y"));
    const onProgress = vi.fn();
    const backend = cpuOn();
    const runner = await backend.load(planOn(backend, graph), read, { onProgress });
    const { y } = await valuesAfter(runner, spanOf([511, 512, 1200]));
    await runner.dispose();
    expect([y[999], y[1000], y[2999]]).toEqual([511_999, 512_000, 1_200_999]);
    expect(onProgress).toHaveBeenCalledTimes(5);
    expect(onProgress).toHaveBeenLastCalledWith(values.byteLength, values.byteLength);
  });

  it.each([0, 1.5, 1000])("refuses %d threads", (count) => {
    expect(() => cpuBackend({ threads: count })).toThrow(/from 1 to 256/);
  });
});

describe("the CPU backend's workers", () => {
  it.each(["throw new Error('broken')", "process.exit(3)"])("give a typed error when one does %s", async (fault) => {
    await expect(load(faulty("store", fault), model)).rejects.toMatchObject({ code: "cpu-failed" });
    // The other worker can finish steps alone until the crash is heard of.
    const runner = await load(faulty("run", fault), model);
    await vi.waitFor(() => expect(converse(runner)).rejects.toMatchObject({ code: "cpu-failed" }), 30_000);
  });

  it("reject the steps under way when they are disposed of", async () => {
    const runner = await load(cpuOn(), model);
    const underWay = expect(converse(runner)).rejects.toMatchObject({ code: "disposed" });
    await runner.dispose();
    await underWay;
    await expect(converse(runner)).rejects.toMatchObject({ code: "disposed" });
  });

  it("are stopped when a load fails or is aborted", async () => {
    let running = 0;
    const backend = cpuOn({
      start(script, events) {
        const thread = threads.start(script, events);
        running++;
        return { ...thread, stop: () => thread.stop().finally(() => running--) };
      },
    });
    const controller = new AbortController();
    const neverAnswers: WeightReader = () => {
      controller.abort(new Error("no longer wanted"));
      return new Promise(() => {});
    };
    await expect(backend.load(planOn(backend), neverAnswers, controller)).rejects.toThrow("no longer wanted");
    await expect(backend.load(planOn(backend), () => Promise.reject(new Error("unread")))).rejects.toThrow("unread");
    await expect(backend.load(planOn(backend), async () => new Uint8Array(3))).rejects.toThrow(/as 3 bytes/);
    expect(running).toBe(0);
  });

  it("hold the process open while they work, and not once they are idle", async () => {
    const script = `
      import { policyNamed } from "@plumbline/vocab";
      import { cpuBackend } from "./src/cpu/backend.ts";
      import { planGraph } from "./src/plan/planner.ts";
      import { tinyModel } from "./test/support/tiny-model.ts";
      const { graph, read } = tinyModel();
      const backend = cpuBackend({ threads: 2 });
      const runner = await backend.load(planGraph(graph, backend, policyNamed("fast"), ${JSON.stringify(LIMITS)}), read);
      const { tokens } = await runner.step({ spans: [${JSON.stringify(spanOf([1, 2, 3]))}], read: [] });
      console.log(tokens.length);`;
    const flags = ["--conditions=plumbline-source", "--import=tsx", "--input-type=module", "--eval", script];
    const options = { cwd: new URL("..", import.meta.url), timeout: 60_000 };
    expect((await promisify(execFile)(process.execPath, flags, options)).stdout).toBe("3\n");
  });
});
