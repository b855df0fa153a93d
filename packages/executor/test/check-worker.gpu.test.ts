import * as ir from "@plumbline/ir";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { threads } from "#platform";
import { describeGpu } from "../../../test/support/gpu.js";
import { randomBlocks } from "../../conform/src/cases/blocks.js";
import { Random } from "../../conform/src/cases/random.js";
import { dataOf } from "../src/gpu/check/trial-data.js";
import { Rig } from "./support/cpu-rig.js";
import { generate, miscompiling } from "./support/tampering.js";
import { tinyModel } from "./support/tiny-model.js";
import { wrapGpu } from "./support/wrap-gpu.js";

// To the check, every model is large. Its upload still has no workers.
vi.mock("../src/gpu/repack/packers.js", async (original) => {
  const packers = await original();
  return { ...packers, workersFor: () => 2, openPackers: () => packers.openPackers(0) };
});
vi.mock("../src/gpu/check/trial-data.js", { spy: true });

const REQUEST = { prompts: [[1, 2]], maxTokens: 2, fallback: false };

function inCodebook() {
  const rig = new Rig();
  const stored = () => rig.stored("iq2_xs", 64, 256, randomBlocks(new Random("iq2_xs"), "iq2_xs", 64 * 256, 1));
  const logits = ir.lmHead(ir.outputRows(rig.embed(stored())), { weight: stored() }).named("logits");
  return rig.finish(logits, ir.sample(logits).named("token"));
}

const wrongExp = () => miscompiling(/attention_short/, (code) => code.replaceAll(/\bexp\(/g, "exp2("));

describeGpu("the load-time check of a large model", () => {
  const { start } = threads;
  let running = 0;
  /** Each worker runs this script in place of its own, if there is one. */
  const watchWorkers = (script, onStart = () => {}) =>
    vi.spyOn(threads, "start").mockImplementation((own, events) => {
      const thread = start(script ?? own, events);
      running++;
      onStart();
      return { ...thread, stop: () => thread.stop().then(() => running--) };
    });
  beforeEach(() => void vi.mocked(dataOf).mockClear());
  afterEach(() => {
    vi.restoreAllMocks();
    expect(running).toBe(0);
  });

  test.each([
    ["a recurrent layer", () => tinyModel({ layers: 1, recurrent: true })],
    ["a codebook", inCodebook],
  ])("has workers compute what to expect of %s", async (_, model) => {
    const started = watchWorkers();
    const outcome = await generate(model(), { ...REQUEST, gpu: await wrapGpu(() => {}) });
    expect(outcome).toMatchObject({ backend: "gpu", notices: [] });
    expect(started).toHaveBeenCalledTimes(2);
    expect(dataOf).not.toHaveBeenCalled();
  });

  test.each([
    ["answer", undefined, 0],
    ["fail", "throw new Error('no')", 2],
  ])("finds a wrong kernel when its workers %s", async (_, script, timesHere) => {
    watchWorkers(script);
    const { notices } = await generate(tinyModel({ layers: 1 }), { ...REQUEST, gpu: await wrongExp() });
    expect(notices).toEqual([expect.stringContaining("runs the attention_row kernel wrongly")]);
    expect(dataOf).toHaveBeenCalledTimes(timesHere);
  });

  test("stops its workers when the load is aborted", async () => {
    const abort = new AbortController();
    watchWorkers("port.onmessage = () => {}", () => setTimeout(() => abort.abort(new Error("enough"))));
    const run = { ...REQUEST, gpu: await wrapGpu(() => {}), signal: abort.signal };
    await expect(generate(tinyModel({ layers: 0 }), run)).rejects.toThrow("enough");
  });
});
