import type { Answer } from "./answer.js";
import type { Position, Stored } from "./storage.js";

export interface CallOptions {
  /** Ends a call that answers later. An aborted `train` leaves the codec as it was. */
  readonly signal?: AbortSignal;
}

/** Something that a codec depends on. It is typed by its shape, so the codec need not import it. */
export interface Slot<Dependency = unknown> {
  /** What the dependency is, for messages. */
  readonly role: string;
  fits(candidate: unknown): candidate is Dependency;
  /** Serves until the codec is bound. Without one, the codec refuses to work until then. */
  readonly fallback?: Dependency;
}

export type Slots = Readonly<Record<string, Slot>>;

/** A codec's training, ready for `JSON.stringify` or `postMessage`. */
export interface SavedState {
  /** Of that codec's state. It restores every earlier version too. */
  readonly version: number;
  readonly codec: string;
  /** `null` if there has been no training. */
  readonly state: unknown;
}

/** A bridge between two different positions of the storage tree. */
export interface Codec<In extends Position = Position, Out extends Position = Position> {
  readonly name: string;
  readonly input: In;
  readonly output: Out;
  readonly slots: Slots;
  readonly training: "none" | "optional" | "required";

  encode(input: Stored[In], options?: CallOptions): Answer<Stored[Out]>;
  /** A lossy codec gives the nearest that it can. */
  decode(encoded: Stored[Out], options?: CallOptions): Answer<Stored[In]>;
  /** Replaces any earlier training. Does nothing where `training` is `none`. */
  train(samples: Stored[In], options?: CallOptions): Answer<void>;

  save(): SavedState;
  restore(saved: SavedState): this;
  /** Supplies every slot's dependency. One that is missing or does not fit its role is refused here. */
  bind(dependencies: Readonly<Record<string, unknown>>): this;
}

/** What a definition's functions are called with. */
export interface Context<Declared extends Slots = Slots> extends CallOptions {
  dependency<Name extends keyof Declared & string>(
    name: Name,
  ): Declared[Name] extends Slot<infer Dependency> ? Dependency : never;
}

export interface Training<In extends Position, State, Declared extends Slots> {
  /** The state before any training. Without one, the codec refuses to work until it is trained. */
  readonly initial?: State;
  fit(samples: Stored[In], context: Context<Declared>): Answer<State>;
  /** Of what `save` writes: by default 1. */
  readonly version?: number;
  /** To plain JSON data. */
  save(state: State): unknown;
  /** Back again; `undefined` if `saved` is not what `save` writes. */
  restore(saved: unknown, version: number): State | undefined;
}

export interface CodecDefinition<In extends Position, Out extends Position, State, Declared extends Slots> {
  readonly name: string;
  readonly input: In;
  readonly output: Out;
  readonly slots?: Declared;
  readonly training?: Training<In, State, Declared>;
  encode(input: Stored[In], context: Context<Declared> & { readonly state: State }): Answer<Stored[Out]>;
  decode(encoded: Stored[Out], context: Context<Declared> & { readonly state: State }): Answer<Stored[In]>;
}
