import { pipelineOf } from "@plumbline/vocab";
import { chooseToken } from "../../sampler.js";
import { cell } from "../worker/site.js";
import type { Phase } from "../worker/team.js";
import type { CpuKernel } from "./kernel.js";

export const sample: CpuKernel = {
  id: "sample",
  ops: ["sample"],
  declare: () => [pipelineOf("sample", { softmax: "f32", compare: "f32", output: "i32" })],

  bind({ nodes: [node] }, site) {
    const { wasm, bank, lastSampled } = site;
    const tokens = site.place(node.name);
    const logits = site.place(node.inputs[0]);
    const { width } = site.node(node.inputs[0]);
    const phase: Phase = {
      items: (batch) => batch.outputs.length,
      run(batch, first, end) {
        for (let row = first; row < end; row++) {
          const { span, position } = batch.outputs[row];
          const at = cell(logits, row);
          wasm.checkFinite(at, width);
          const greedy = span.sampling.temperature === 0;
          const token = greedy ? wasm.argmax(at, width) : chooseToken(bank.floats(at, width), span.sampling, position);
          bank.integers(cell(tokens, row), 1)[0] = token;
          if (batch.outputs[row + 1]?.span !== span) lastSampled[span.sequence] = token;
        }
      },
    };
    return [phase];
  },
};
