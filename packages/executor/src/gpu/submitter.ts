import type { Call } from "./device.js";

export interface Bound {
  readonly pipeline: GPUComputePipeline;
  readonly group: GPUBindGroup;
}

type Calls = readonly Call<Bound>[];

/** Encoding this many calls takes far longer than one more submission. */
const MANY_CALLS = 64;
/** An idle device gets these shares of many calls early, to work on while the rest are submitted. */
const HEAD_STARTS = [1 / 16, 1 / 4];

export function encodePass(pass: GPUComputePassEncoder, calls: Calls): void {
  for (const { bound, workgroups } of calls) {
    pass.setPipeline(bound.pipeline);
    pass.setBindGroup(0, bound.group);
    // Dawn's bindings charge for each argument: a twentieth of a small model's step.
    if (workgroups[2] !== 1) pass.dispatchWorkgroups(workgroups[0], workgroups[1], workgroups[2]);
    else if (workgroups[1] !== 1) pass.dispatchWorkgroups(workgroups[0], workgroups[1]);
    else pass.dispatchWorkgroups(workgroups[0]);
  }
  pass.end();
}

function areSame(some: Calls, others: Calls): boolean {
  const isSame = ({ bound, workgroups }: Call<Bound>, index: number): boolean =>
    bound === others[index].bound &&
    (workgroups === others[index].workgroups ||
      workgroups.every((count, axis) => count === others[index].workgroups[axis]));
  return some.length === others.length && some.every(isSame);
}

/** The calls of each submission but the last, and then those of the last. */
function piecesOf(calls: Calls, mostAtOnce: number, headStarts: readonly number[]): [Calls[], Calls] {
  const pieces: Calls[] = [];
  let sent = 0;
  const cutAt = (end: number): void => {
    pieces.push(calls.slice(sent, end));
    sent = end;
  };
  for (const share of headStarts) cutAt(Math.min(sent + mostAtOnce, Math.ceil(share * calls.length)));
  while (calls.length - sent > mostAtOnce) cutAt(sent + mostAtOnce);
  return [pieces, calls.slice(sent)];
}

/**
 * Submits calls. Steps that wait for each other, such as those that check drafts or take a mask, mostly have the same calls, so the
 * next one's are encoded while the device works on this one.
 */
export class Submitter {
  #foundIdle = false;
  /** The last many calls, if they found one read-back under way. */
  #oneAhead: Calls = [];
  #ready: { readonly calls: Calls; readonly encoder: GPUCommandEncoder }[] = [];

  constructor(private readonly device: GPUDevice) {}

  #encode(calls: Calls): GPUCommandEncoder {
    const encoder = this.device.createCommandEncoder();
    encodePass(encoder.beginComputePass(), calls);
    return encoder;
  }

  /** `reading` counts the read-backs under way. `copy` adds to the last submission. */
  submit(calls: Calls, mostAtOnce: number, reading: number, copy: (encoder: GPUCommandEncoder) => void): void {
    const isIdle = reading === 0;
    const isLong = calls.length >= MANY_CALLS;
    const [early, last] = piecesOf(calls, mostAtOnce, isIdle && isLong ? HEAD_STARTS : []);
    const pieces = [...early, last];
    let wasReady = true;
    for (const [index, piece] of pieces.entries()) {
      const ready = isLong ? this.#ready[index] : undefined;
      const encoder = ready && areSame(ready.calls, piece) ? ready.encoder : this.#encode(piece);
      wasReady &&= encoder === ready?.encoder;
      if (piece === last) copy(encoder);
      this.device.queue.submit([encoder.finish()]);
    }
    if (!isLong) return;
    // With one step ahead the host has no time to spare, so it does not guess at calls that have just changed.
    const willWait = isIdle ? this.#foundIdle : reading === 1 && (wasReady || areSame(this.#oneAhead, calls));
    this.#ready = willWait ? pieces.map((piece) => ({ calls: piece, encoder: this.#encode(piece) })) : [];
    this.#foundIdle = isIdle;
    this.#oneAhead = reading === 1 ? calls : [];
  }
}
