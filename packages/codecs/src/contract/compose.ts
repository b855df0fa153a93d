import { CodecError } from "../errors.js";
import { type Answer, after } from "./answer.js";
import { badState, checkDependencies, checkEnds, savedStateOf } from "./checks.js";
import type { Codec } from "./codec.js";
import { type Accepting, accepts, type OtherThan, type Position, type Stored } from "./storage.js";

/**
 * `first`, then `second`, whose input must accept what `first` gives. Training, state and dependencies go to the two
 * codecs themselves; `second` is trained on what `first` makes of the samples.
 */
export function compose<
  In extends Position,
  Middle extends Position,
  Next extends Accepting<Middle>,
  Out extends Position,
>(first: Codec<In, Middle>, second: Codec<Next, Out> & { readonly output: NoInfer<OtherThan<In>> }): Codec<In, Out> {
  const name = `${first.name}+${second.name}`;
  if (!accepts(second.input, first.output)) {
    const problem = `${first.name} gives ${first.output}, but ${second.name} takes ${second.input}.`;
    throw new CodecError(name, "wrong-position", problem, "put a codec between them that bridges those positions.");
  }
  checkEnds(name, first.input, second.output);
  const parts = [first, second];
  const trainings = parts.map((part) => part.training);
  const slots = { ...first.slots, ...second.slots };
  // Each codec checks what it is handed, which is what makes these safe.
  const forward = (middle: Stored[Middle]): Stored[Next] => middle as unknown as Stored[Next];
  const backward = (middle: Stored[Next]): Stored[Middle] => middle as unknown as Stored[Middle];

  return {
    name,
    input: first.input,
    output: second.output,
    slots,
    training: (["required", "optional"] as const).find((need) => trainings.includes(need)) ?? "none",

    encode: (input, options) =>
      after(first.encode(input, options), (middle) => second.encode(forward(middle), options)),
    decode: (encoded, options) =>
      after(second.decode(encoded, options), (middle) => first.decode(backward(middle), options)),

    train(samples, options) {
      return allOrNothing(first, () =>
        after(first.train(samples, options), () => {
          if (second.training === "none") return;
          return after(first.encode(samples, options), (middle) => second.train(forward(middle), options));
        }),
      );
    },

    save: () => ({ version: 1, codec: name, state: parts.map((part) => part.save()) }),

    restore(saved) {
      const states = savedStateOf(name, saved);
      if (!Array.isArray(states) || states.length !== parts.length) throw badState(name, "state of another shape");
      allOrNothing(first, () => {
        first.restore(states[0]);
        second.restore(states[1]);
      });
      return this;
    },

    bind(dependencies) {
      checkDependencies(name, slots, dependencies);
      for (const part of parts) {
        part.bind(Object.fromEntries(Object.keys(part.slots).map((slot) => [slot, dependencies[slot]])));
      }
      return this;
    },
  };
}

/** If the work fails once the first codec has changed, puts that back, so that the two still belong together. */
function allOrNothing(first: Codec, work: () => Answer<void>): Answer<void> {
  const before = first.save();
  const undo = (error: unknown): never => {
    first.restore(before);
    throw error;
  };
  try {
    const answer = work();
    return answer instanceof Promise ? answer.catch(undo) : answer;
  } catch (error) {
    return undo(error);
  }
}
