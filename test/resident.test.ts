import { statSync } from "node:fs";
import { type BufferRange, PORTABLE, programBackend } from "@plumbline/executor/backends";
import { interpret, type Program } from "@plumbline/ir";
import { openGraph } from "@plumbline/llm";
import { expect, test } from "vitest";
import { planFor } from "../packages/conform/src/run/rig.js";
import { InterpreterDevice } from "../packages/conform/src/subjects/interpreter-device.js";
import { golden } from "./support/goldens.js";

test("on a GPU, even a tiny model in every i-quant takes at most 1.15× its file", async () => {
  const resident = new Set<Uint8Array>();
  class Weighing extends InterpreterDevice {
    override bind(program: Program, ranges: readonly BufferRange<Uint8Array>[]) {
      for (const { name, binding } of program.buffers) {
        if (binding !== undefined && /^(weights|codebook|vectors)/.test(name)) resident.add(ranges[binding].buffer);
      }
      return super.bind(program, ranges);
    }
  }
  const path = golden("models/llama-iq/model.gguf");
  const model = await openGraph(path, { onNotice() {} });
  const backend = programBackend(PORTABLE, () => new Weighing(PORTABLE, interpret));
  await backend.load(planFor(backend, model.graph, { numerics: "fast", limit: 1, fused: true }), model.read);
  await model.close();
  const ratio = [...resident].reduce((sum, { length }) => sum + length, 0) / statSync(path).size;
  expect(ratio).toBeGreaterThan(1);
  expect(ratio).toBeLessThan(1.15);
});
