import { type Expr, wgsl } from "@plumbline/ir";
import { declaring } from "../../backend/declare.js";
import { ceilDiv } from "../../base/counting.js";
import type { GpuKernel, Io } from "../site.js";
import { isNonFinite } from "./arithmetic.js";
import { reduce } from "./loops.js";
import { pick } from "./sample.js";
import { better, CHUNK, noDraw, orderedKey, Sampler, THREADS } from "./sampler.js";

/** Leaves each chunk's greatest logit where `pick` looks for its best draw. A NaN fails the step, so it cannot win. */
function scan(io: Io): void {
  const sampler = new Sampler(io, "read_write");
  const { k, scratch, logits } = sampler;
  const chunk = k.workgroupId.x;
  const best = noDraw(k);
  for (const { token, logit } of sampler.ownOf(chunk)) {
    io.flagNonFinite(isNonFinite(logit));
    const entry = k.let("entry", wgsl.vec2u(orderedKey(k, logit), token));
    k.if(token.lt(logits.length), () => best.set(better(best, entry)));
  }
  const winner = reduce(io, "winner", THREADS, best as Expr<"vec2u">, better);
  k.if(k.localIndex.eq(0), () => {
    scratch.store(sampler.summary(chunk, 0), winner.x);
    scratch.store(sampler.summary(chunk, 1), winner.y);
  });
}

/** The greedy choice alone: two short programs in place of the sampler's seven. */
export const argmaxKernel: GpuKernel = {
  id: "argmax",
  ops: ["argmax"],
  declare: declaring({ argmax: { compare: "f32", output: "i32" } }),
  launches(site) {
    const chunks = ceilDiv(site.stage.slots[site.group.inputs[0]].width, CHUNK);
    return [
      site.launch("argmax_scan", THREADS, (step) => [chunks, step.outputs, 1], scan),
      site.launch("sample_pick", THREADS, (step) => [1, step.outputs, 1], pick),
    ];
  },
};
