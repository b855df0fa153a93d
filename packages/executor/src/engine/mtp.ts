// Drafts with a model's own multi-token prediction (MTP) head.
import { MTP } from "@plumbline/ir/internal";
import type { Sampling, Step, StepResult } from "../backend/backend.js";
import { MTP_SEGMENT } from "../plan/plan.js";
import type { Sequence, Sequences } from "./sequences.js";

/** Runs a step for these sequences. It gives nothing if the runner has failed, or has been replaced. */
export type RunStep = (step: Step, sequences: Sequence[]) => Promise<StepResult | undefined>;

/** A stream that is between two steps. */
export interface HeadRequest {
  readonly sequence: Sequence;
  readonly sampling: Sampling;
  readonly length: number;
  /** The model's last hidden state, from which the stream's last token was drawn. */
  readonly hidden: Float32Array;
}

/**
 * Each step gives every stream one more draft, from its last token and the hidden state before that. The rows that
 * these leave in the head's KV cache are written over by the step that checks them.
 */
export async function draftWithHead(
  requests: readonly HeadRequest[],
  sequences: Sequences,
  run: RunStep,
): Promise<Map<Sequence, number[]>> {
  const streams = requests
    .filter(({ sequence, length }) => sequences.reserve(sequence, 1 + length))
    .map((request) => ({ ...request, drafts: [] as number[] }));
  for (let index = 0; ; index++) {
    // One that has been aborted meanwhile has given up its pages.
    const live = streams.filter(
      ({ sequence, length }) => index < length && sequences.running.get(sequence.job) === sequence,
    );
    if (live.length === 0) break;
    const width = live[0].hidden.length;
    const previous = new Float32Array(live.length * width);
    const spans = live.map(({ sequence, sampling, hidden, drafts }, row) => {
      const { job, fed, slot } = sequence;
      const { ropePositions } = job.inputs.within(fed + index, 1);
      previous.set(hidden, row * width);
      // The same position and seed give the same noise, so a draft and the model agree nearly as often as they can.
      const own = { sequence: slot, position: fed + index, tokens: [drafts.at(-1) ?? job.tokens[fed]] };
      return { ...own, outputs: 1, sampling, ropePositions, ...sequences.tablesOf(sequence) };
    });
    const read = live.some(({ length }) => index + 1 < length) ? [MTP.next] : [];
    const step = { spans, read, given: { [MTP.previous]: previous }, segment: MTP_SEGMENT };
    const result = await run(
      step,
      live.map(({ sequence }) => sequence),
    );
    if (!result) break;
    for (const [row, stream] of live.entries()) {
      stream.drafts.push(result.tokens[row]);
      stream.hidden = result.values[MTP.next]?.subarray(row * width, (row + 1) * width);
    }
  }
  return new Map(streams.map(({ sequence, drafts }) => [sequence, drafts]));
}
