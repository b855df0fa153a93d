import { selectShapes } from "../../src/cases/index.js";
import { DEVICES } from "../support/run.js";
import { type Use, usesOf } from "./mutants.js";

/** The shapes whose kernels are mutated, the cheapest first. A mutant must be caught by these cases alone. */
const FILTERS = {
  portable: [
    "non_finite.rows",
    "non_finite.fused",
    "non_finite.logits",
    "non_finite.cache",
    "embed.formats",
    "embed.widths",
    "embed.positions",
    "embed.split",
    "gelu:width=45",
    "silu_mul:width=45",
    "residual_add:width=45",
    "rms_norm:width=45",
    "layer_norm",
    "copy",
    "pool",
    "embed.part",
    "qk_norm",
    "rope",
    "sample.edges:by=top_p;topK=3;keeps=true",
    "sample.edges:by=top_p;topK=3;keeps=false",
    "sample.edges:by=top_p;topK=0",
    "sample.edges:by=min_p",
    "sample.feedback",
    "sample.penalties:vocabulary=67",
    "sample.steering:vocabulary=67;setting=top_5;logits=ties",
    "sample.steering:vocabulary=2051;setting=warm;logits=spread",
    "sample.steering:vocabulary=2051;setting=greedy;logits=ties",
    "sample.steering:vocabulary=2051;setting=top_p;logits=negative",
    "sample.settings",
    "fusion",
    "linear.odd:columns=45",
    "linear.decode",
    "linear.faint",
    "linear.formats:format=q4_k",
    "linear.formats:format=q3_k",
    "linear.formats:format=nvfp4",
    "paged_attention.faint",
    "paged_attention.rivals",
    "paged_attention.fused:prepare=norm_rope",
    "paged_attention.quantized",
    "paged_attention.heads:heads=3x1x10",
    "paged_attention.fresh:fill=normal",
    "paged_attention.positions:fill=outliers",
    "paged_attention.long:batch=8400+1",
    "paged_attention.window:window=5",
    "paged_attention.window:window=600;batch=800+1",
    "paged_attention.cache:fill=outliers",
    "paged_attention.pools:pool=40",
    "paged_attention.reach:reach=5-1",
    "paged_attention.softcap:softcap=0.5;numerics=exact;fill=normal",
    "paged_attention.sinks:sinks=2;numerics=exact;fill=normal",
    "paged_attention.bias:radius=20;mask=bidirectional;numerics=exact",
    "non_finite.codes",
    "top_k",
    "blend",
    "ep_reduce",
    "experts.held",
    "experts.gated",
    "experts.split",
    "state_snapshot",
    "conv1d_update:width=257;taps=4",
    "conv1d_update.narrow:taps=7",
    "gdn_gates",
    "l2_norm",
    "gated_rms_norm",
    "gdn_recurrence:heads=3x1x10x37",
    "gdn_recurrence.narrow",
    "ssm_update:heads=3x3x7x37",
    "ssm_update:heads=4x2x24x16",
    "ssm_update.narrow",
    "non_finite.state",
  ],
  matrix: [
    "linear.odd:columns=45",
    "linear.faint:format=q4_0",
    "fusion.products:numerics=fast",
    "linear.edges:width=65;numerics=fast",
  ],
  compact: ["rms_norm:width=45", "fusion.products:chain=gated", "paged_attention.quantized"],
};

export async function catalogue(): Promise<Use[]> {
  const uses: Use[] = [];
  for (const [device, filters] of Object.entries(FILTERS)) {
    for (const shape of filters.flatMap((filter) => selectShapes([filter]))) {
      uses.push(...(await usesOf(DEVICES[device as keyof typeof FILTERS], shape)));
    }
  }
  return uses;
}
