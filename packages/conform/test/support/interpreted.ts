import { interpret } from "@plumbline/ir";
import { expect } from "vitest";
import type { Shape } from "../../src/cases/define.js";
import { selectShapes } from "../../src/cases/index.js";
import { interpretedSubject } from "../../src/subjects/subject.js";
import { sampleOf, usesOf } from "../mutation/mutants.js";
import { complaints, DEVICES, resultsOf } from "./run.js";

export type Device = keyof typeof DEVICES;

/** Few cases, which between them dispatch every kernel. */
export const EVERY_KERNEL = [
  "trap.sum:rows=1",
  "trap.product",
  "fusion.converted:norm=layer;rows=5;fill=normal",
  "fusion.norms:chain=feed_forward;numerics=fast;fill=normal",
  "fusion.odd_post_norms:fill=normal",
  "gelu:width=45;rows=3;fill=normal",
  "silu_mul:width=45;rows=3;fill=normal",
  "mul:width=45;rows=3;fill=normal",
  "paged_attention.fused:prepare=norm_rope;batch=520+1;fill=normal",
  "sparse_attention:heads=6x1x10;block=3;kv=f16;batch=29+4",
  "sparse_attention:heads=6x1x10;block=3;kv=f16;batch=3+34",
  "paged_attention.output_rows:position=0;outputs=4",
  "index_scores:kv=f16;batch=30+4,0+2",
  "grouped_rms_norm:size=15;rows=1;fill=normal",
  "stream_gate:size=15;rows=1;fill=normal",
  "top_k:routing=biased;fill=normal",
  "experts.gated:numerics=exact",
  "blend:shared=gated;fill=normal",
  "receive:rows=3",
  "pool:by=mean;width=45;batch=0+70;second=12;fill=normal",
  "clamp:width=45;rows=1;fill=normal",
  "merge:by=concat;width=45;batch=0+4;fill=normal",
  "gdn_gates:fill=normal",
  "gated_rms_norm:size=15;fill=normal",
  "l2_norm:headDim=10;fill=normal",
  "ssm_update:heads=3x3x7x37",
  "state_snapshot:undone=1",
  "act_quant.dynamic:activations=nvfp4/g16;width=77;fill=normal",
  "argmax:vocabulary=67;logits=spread",
  "sample.feedback:setting=all",
  "sample.feedback:setting=warm",
  "sample.steering:vocabulary=67;setting=top_5;logits=ties",
  "sample.penalties:vocabulary=67;penalty=all;setting=greedy",
];

/** The shape with just enough of its cases to dispatch each of its programs. */
export async function thinned(device: Device, shape: Shape): Promise<Shape> {
  const uses = await usesOf(DEVICES[device], shape);
  const cases = new Set<Shape["cases"][number]>();
  for (const use of uses.sort((a, b) => a.cases.size - b.cases.size)) {
    if (![...cases].some((each) => use.cases.has(each))) cases.add(sampleOf(use.cases, 1, device)[0]);
  }
  return { ...uses[0].shape, cases: [...cases] };
}

export async function expectEveryKernelRight(subgroupSize: number): Promise<void> {
  const shapes = await Promise.all(selectShapes(EVERY_KERNEL).map((shape) => thinned("portable", shape)));
  const subject = interpretedSubject(DEVICES.portable, (program, inputs, options) =>
    interpret(program, inputs, { ...options, subgroupSize }),
  );
  expect(complaints(await resultsOf(subject, shapes))).toEqual([]);
}
