import type { Node } from "@plumbline/ir";
import { forElementwise } from "@plumbline/ir/internal";
import { type BaseOp, baseOf } from "@plumbline/vocab/internal";
import type { ReferenceOp } from "../op.js";
import { actQuantOp } from "./act-quant.js";
import { argmaxOp } from "./argmax.js";
import { attentionOp } from "./attention.js";
import { blendOp } from "./blend.js";
import { clampOp } from "./clamp.js";
import { conv1dOp } from "./conv1d.js";
import { elementwiseOp } from "./elementwise.js";
import { embedOp } from "./embed.js";
import { expertMatmulOp } from "./expert-matmul.js";
import { gatedRmsNormOp } from "./gated-rms-norm.js";
import { gdnGatesOp } from "./gdn-gates.js";
import { indexScoresOp, indexSelectOp } from "./indexer.js";
import { kvWriteOp } from "./kv-write.js";
import { l2NormOp } from "./l2-norm.js";
import { layerNormOp } from "./layer-norm.js";
import { matmulOp } from "./matmul.js";
import { mergeOp } from "./merge.js";
import { concatOp, copyOp, receiveOp, repeatOp, splitOp } from "./moves.js";
import { poolOp } from "./pool.js";
import { gdnRecurrenceOp, ssmUpdateOp } from "./recurrence.js";
import { rmsNormOp } from "./rms-norm.js";
import { ropeOp } from "./rope.js";
import { sampleOp } from "./sample.js";
import { scaleOp } from "./scale.js";
import { stateSnapshotOp } from "./state.js";
import { groupedRmsNormOp, streamAddOp, streamGateOp, streamMixOp } from "./streams.js";
import { topKOp } from "./top-k.js";

/** A new op does not compile until it has an entry. */
const REFERENCE_OPS: { readonly [Op in BaseOp]: ReferenceOp<Op> } = {
  ...forElementwise(elementwiseOp),
  embed: embedOp,
  linear: matmulOp,
  lm_head: matmulOp,
  router: matmulOp,
  top_k: topKOp,
  expert_gate_up: expertMatmulOp,
  expert_down: expertMatmulOp,
  blend: blendOp,
  act_quant: actQuantOp,
  rms_norm: rmsNormOp,
  final_norm: rmsNormOp,
  qk_norm: rmsNormOp,
  layer_norm: layerNormOp,
  l2_norm: l2NormOp,
  gated_rms_norm: gatedRmsNormOp,
  scale: scaleOp,
  clamp: clampOp,
  rope: ropeOp,
  kv_write: kvWriteOp,
  paged_attention: attentionOp,
  state_snapshot: stateSnapshotOp,
  conv1d_update: conv1dOp,
  gdn_gates: gdnGatesOp,
  gdn_recurrence: gdnRecurrenceOp,
  ssm_update: ssmUpdateOp,
  split: splitOp,
  concat: concatOp,
  repeat: repeatOp,
  grouped_rms_norm: groupedRmsNormOp,
  stream_mix: streamMixOp,
  stream_add: streamAddOp,
  stream_gate: streamGateOp,
  index_scores: indexScoresOp,
  index_select: indexSelectOp,
  copy: copyOp,
  pool: poolOp,
  merge: mergeOp,
  receive: receiveOp,
  sample: sampleOp,
  argmax: argmaxOp,
};

export function referenceOf({ op }: Node): ReferenceOp<BaseOp> {
  return REFERENCE_OPS[baseOf(op)] as ReferenceOp<BaseOp>;
}
