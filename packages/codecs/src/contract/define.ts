import { untilAborted } from "@plumbline/vocab/internal";
import { CodecError } from "../errors.js";
import { type Answer, after } from "./answer.js";
import { badState, checkDependencies, checkEnds, savedStateOf, unboundSlot } from "./checks.js";
import type { CallOptions, Codec, CodecDefinition, Context, SavedState, Slots } from "./codec.js";
import { checkPosition, type OtherThan, type Position, type Stored } from "./storage.js";

/** Keeps the contract around a definition, so that the definition holds only its arithmetic. */
export class DefinedCodec<In extends Position, Out extends Position, State, Declared extends Slots>
  implements Codec<In, Out>
{
  readonly name: string;
  readonly input: In;
  readonly output: Out;
  readonly slots: Slots;
  readonly training: Codec["training"];
  readonly #definition: CodecDefinition<In, Out, State, Declared>;
  #trained?: State;
  #dependencies: Readonly<Record<string, unknown>> = {};

  constructor(definition: CodecDefinition<In, Out, State, Declared>) {
    checkEnds(definition.name, definition.input, definition.output);
    this.name = definition.name;
    this.input = definition.input;
    this.output = definition.output;
    this.slots = definition.slots ?? {};
    if (!definition.training) this.training = "none";
    else this.training = definition.training.initial === undefined ? "required" : "optional";
    this.#definition = definition;
  }

  encode(input: Stored[In], options: CallOptions = {}): Answer<Stored[Out]> {
    checkPosition(this.name, this.input, input);
    const context = { ...this.#contextFor(options), state: this.state() };
    return this.#deliver(this.#definition.encode(input, context), this.output, options);
  }

  decode(encoded: Stored[Out], options: CallOptions = {}): Answer<Stored[In]> {
    checkPosition(this.name, this.output, encoded);
    const context = { ...this.#contextFor(options), state: this.state() };
    return this.#deliver(this.#definition.decode(encoded, context), this.input, options);
  }

  train(samples: Stored[In], options: CallOptions = {}): Answer<void> {
    checkPosition(this.name, this.input, samples);
    const fitted = this.#definition.training?.fit(samples, this.#contextFor(options));
    return after(untilAborted(fitted, options.signal), (state) => {
      this.#trained = state;
    });
  }

  save(): SavedState {
    const state = this.#trained === undefined ? null : this.#definition.training?.save(this.#trained);
    return { version: this.#definition.training?.version ?? 1, codec: this.name, state };
  }

  restore(saved: SavedState): this {
    const data = savedStateOf(this.name, saved, this.#definition.training?.version);
    const state = data === null ? undefined : this.#definition.training?.restore(data, saved.version);
    if (data !== null && state === undefined) throw badState(this.name, "state of another shape");
    this.#trained = state;
    return this;
  }

  bind(dependencies: Readonly<Record<string, unknown>>): this {
    checkDependencies(this.name, this.slots, dependencies);
    this.#dependencies = { ...dependencies };
    return this;
  }

  protected state(): State {
    if (this.#trained !== undefined) return this.#trained;
    if (this.training !== "required") return this.#definition.training?.initial as State;
    const problem = "found no training; this codec needs some before it is used.";
    throw new CodecError(this.name, "untrained", problem, "await train(samples), or restore a saved state.");
  }

  #contextFor({ signal }: CallOptions): Context<Declared> {
    signal?.throwIfAborted();
    const dependency = (name: string): unknown => {
      const found = Object.hasOwn(this.slots, name)
        ? (this.#dependencies[name] ?? this.slots[name].fallback)
        : undefined;
      if (found === undefined) throw unboundSlot(this.name, this.slots, name);
      return found;
    };
    // An unbound slot fails now, not in the middle of the work.
    for (const name of Object.keys(this.slots)) dependency(name);
    return { signal, dependency } as Context<Declared>;
  }

  #deliver<Value>(answer: Answer<Value>, position: Position, { signal }: CallOptions): Answer<Value> {
    return after(untilAborted(answer, signal), (value) => {
      checkPosition(this.name, position, value);
      return value;
    });
  }
}

/** Makes a codec of one's own. Its input and output must be different positions. */
export function defineCodec<
  In extends Position,
  Out extends Position,
  State = undefined,
  Declared extends Slots = Slots,
>(
  definition: CodecDefinition<In, Out, State, Declared> & { readonly output: NoInfer<OtherThan<In>> },
): Codec<NoInfer<In>, NoInfer<Out>> {
  return new DefinedCodec<In, Out, State, Declared>(definition);
}
