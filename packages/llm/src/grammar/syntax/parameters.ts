import type { Parameters } from "../terms.js";
import { ObjectCursor, type Opening } from "../values/containers.js";
import type { Shape } from "../values/shapes.js";
import { StringCursor } from "../values/strings.js";
import { bare, type Done } from "./strings.js";
import { END, literal, mapThreads, type Next, output, space, stepAll, type Thread, threadsOf } from "./threads.js";
import type { ValueSyntax } from "./values.js";

/** The readings of `next`, for as long as `rivals`, which read the same text, have not come to their end. */
function yielding(next: Next, rivals: readonly Thread[]): Next {
  if (rivals.length === 0) return next;
  if (rivals.includes(END)) return undefined;
  return mapThreads(next, (thread) => ({
    step: (code) => yielding(thread.step(code), stepAll(rivals, code)),
    admits: (low, high) => thread.admits?.(low, high) ?? false,
  }));
}

/** Reads an object that is written as a call's parameters, and puts it out as JSON. */
export class ParameterSyntax {
  readonly #values: ValueSyntax;
  readonly #marks: Required<Omit<Parameters, "afterKeyOfString">> & Parameters;
  readonly #notInKeys: readonly string[];

  constructor(values: ValueSyntax, parameters: Parameters) {
    const {
      open = "",
      beforeKey = "",
      afterKey,
      afterKeyOfString,
      afterValue = "",
      separator = "",
      close,
    } = parameters;
    this.#values = values;
    this.#marks = { open, beforeKey, afterKey, afterKeyOfString, afterValue, separator, close };
    const unmarked = beforeKey === "" ? [separator, close, ..."\"' "] : [];
    this.#notInKeys = [afterKey, afterKeyOfString ?? "", "\n", ...unmarked].filter((marker) => marker !== "");
  }

  object(shapes: readonly Shape[], done: Done): Next {
    const cursor = ObjectCursor.open(shapes);
    return cursor && literal(this.#marks.open, () => output("{", this.#rest(cursor, done, true)));
  }

  #rest(cursor: ObjectCursor, done: Done, isFirst = false): Next {
    const { beforeKey, separator, close } = this.#marks;
    const { shapes, fill } = cursor.nextKey();
    const [keys, outcome] = [StringCursor.open(shapes), cursor.end()];
    const afterKey: Done = (key) =>
      output(
        ": ",
        this.#value(fill(key), (after) => this.#rest(after, done)),
      );
    const parameter =
      keys &&
      literal(beforeKey, () =>
        output(isFirst ? '"' : ', "', bare(keys, { avoid: this.#notInKeys, trimmed: true, done: afterKey })),
      );
    return space([
      outcome && literal(close, () => output("}", done(outcome))),
      parameter && (isFirst || separator === "" ? parameter : literal(separator, () => space(parameter))),
    ]);
  }

  #value({ shapes, fill }: Opening<ObjectCursor>, rest: (after: ObjectCursor) => Next): Next {
    const { afterKey, afterKeyOfString, afterValue, separator, close } = this.#marks;
    const end: Done = (outcome) => literal(afterValue, () => rest(fill(outcome)));
    const spelt = (among: readonly Shape[], done: Done): Next => {
      const padded: Done = (outcome) => (afterValue === "" ? done(outcome) : space(done(outcome)));
      const value = this.#values.value(among, padded, separator === "" ? undefined : { separator, close });
      return value && literal(afterKey, () => space(value));
    };
    if (afterKeyOfString === undefined) return spelt(shapes, end);

    const others = shapes.filter(({ type }) => type !== "string" && type !== "word");
    const text = StringCursor.open(shapes);
    if (!text) return spelt(others, end);
    const asString = literal(afterKeyOfString, () => output('"', bare(text, { avoid: [afterValue], done: end })));
    const asOther = threadsOf(spelt(others, () => literal(afterValue, () => END)));
    return [spelt(others, end), yielding(asString, asOther)];
  }
}
