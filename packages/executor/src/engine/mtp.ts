// Drafts with a model's own multi-token prediction (MTP) head.
import { MTP } from "@plumbline/ir/internal";
import { LAST_SAMPLED, type Sampling, type Step, type StepResult } from "../backend/backend.js";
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

interface Stream extends HeadRequest {
  readonly drafts: number[];
  hidden: Float32Array;
}

/** The step for each stream's draft number `index`. With no `given`, it goes on from the step before it on the device. */
function stepOf(streams: readonly Stream[], index: number, sequences: Sequences, isChained: boolean): Step {
  const spans = streams.map(({ sequence, sampling, drafts }) => {
    const { job, fed, slot } = sequence;
    const tokens = [index === 0 ? job.tokens[fed] : (drafts[index - 1] ?? LAST_SAMPLED)];
    const { ropePositions } = job.inputs.within(fed + index, 1);
    // The same position and seed give the same noise, so a draft and the model agree nearly as often as they can.
    const own = { sequence: slot, position: fed + index, tokens, outputs: 1, sampling, ropePositions };
    return { ...own, ...sequences.tablesOf(sequence) };
  });
  const step = { spans, read: isChained ? [] : [MTP.next], segment: MTP_SEGMENT };
  if (isChained && index > 0) return step;
  const previous = new Float32Array(streams.length * streams[0].hidden.length);
  for (const [row, { hidden }] of streams.entries()) previous.set(hidden, row * hidden.length);
  return { ...step, given: { [MTP.previous]: previous } };
}

/**
 * Each step gives every stream one more draft, from its last token and the hidden state before that. The rows that
 * these leave in the head's KV cache are written over by the step that checks them. If `isChained`, all the steps are
 * submitted at once.
 */
export async function draftWithHead(
  requests: readonly HeadRequest[],
  sequences: Sequences,
  run: RunStep,
  isChained: boolean,
): Promise<Map<Sequence, number[]>> {
  // Longest first, so that a stream keeps its row when others have finished.
  const streams = requests
    .filter(({ sequence, length }) => sequences.reserve(sequence, 1 + length))
    .map((request): Stream => ({ ...request, drafts: [] }))
    .sort((a, b) => b.length - a.length);
  const steps: Promise<boolean>[] = [];
  for (let index = 0; ; index++) {
    // One that has been aborted meanwhile has given up its pages.
    const live = streams.filter(
      ({ sequence, length }) => index < length && sequences.running.get(sequence.job) === sequence,
    );
    if (live.length === 0) break;
    const own = live.map(({ sequence }) => sequence);
    steps.push(run(stepOf(live, index, sequences, isChained), own).then((result) => take(result, live, index)));
    if (!isChained && !(await steps[index])) break;
  }
  await Promise.all(steps);
  return new Map(streams.map(({ sequence, drafts }) => [sequence, drafts]));
}

/** Says whether there was a result to take. */
function take(result: StepResult | undefined, streams: readonly Stream[], index: number): boolean {
  if (!result || streams[0].drafts.length < index) return false;
  const { length: width } = streams[0].hidden;
  for (const [row, stream] of streams.entries()) {
    stream.drafts.push(result.tokens[row]);
    stream.hidden = result.values[MTP.next]?.subarray(row * width, (row + 1) * width) ?? stream.hidden;
  }
  return true;
}
