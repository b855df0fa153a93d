import { pipelineOf } from "@plumbline/vocab";
import { LAST_SAMPLED, type Sampling } from "../../backend/backend.js";
import { chooseToken } from "../../backend/sampler.js";
import { adjustLogits, applyMask } from "../../backend/steering.js";
import type { Group } from "../../plan/plan.js";
import { cell, type Site } from "../context/site.js";
import type { Phase } from "../context/team.js";
import type { Address } from "../wasm.js";
import { drawToken } from "./draw.js";
import type { CpuKernel } from "./kernel.js";

export const sample: CpuKernel = {
  id: "sample",
  ops: ["sample", "argmax"],
  declare: ({ op }) => [pipelineOf(op, { ...(op === "sample" && { softmax: "f32" }), compare: "f32", output: "i32" })],
};

export function bindSample({ nodes: [node] }: Group, site: Site): Phase[] {
  const { wasm, bank, lastSampled } = site;
  const tokens = site.place(node.name);
  const logits = site.place(node.inputs[0]);
  const { width } = site.node(node.inputs[0]);
  const choose = (at: Address, sampling: Sampling, position: number): number => {
    if (node.op === "argmax" || sampling.temperature === 0) return wasm.argmax(at, width);
    if (sampling.topK > 0) return chooseToken(bank.floats(at, width), sampling, position);
    return drawToken(wasm, at, bank.floats(at, width), sampling, position);
  };
  const phase: Phase = {
    items: (batch) => batch.outputs.length,
    run(batch, first, end) {
      for (let row = first; row < end; row++) {
        const { span, position } = batch.outputs[row];
        const at = cell(logits, row);
        wasm.checkFinite(at, width);
        const back = span.position + span.tokens.length - 1 - position;
        const last = span.tokens[0] === LAST_SAMPLED ? lastSampled[span.sequence] : span.tokens[span.tokens.length - 1];
        const allowed = back === 0 ? span.allowed : undefined;
        const values = bank.floats(at, width);
        // The logits that are read back stay as the model gave them.
        const given = node.op === "sample" && (span.penalties || span.biases || allowed) && values.slice();
        if (given) adjustLogits(values, span, last, back);
        if (given && allowed) applyMask(values, allowed);
        const token = choose(at, span.sampling, position);
        if (given) values.set(given);
        bank.integers(cell(tokens, row), 1)[0] = token;
        if (back === 0) lastSampled[span.sequence] = token;
      }
    },
  };
  return [phase];
}
