import { CodecError } from "../errors.js";
import type { SavedState, Slots } from "./codec.js";
import { allPositions, type Position, typeNameOf } from "./storage.js";

export function checkEnds(codec: string, input: Position, output: Position): void {
  for (const position of [input, output]) {
    if (allPositions().includes(position)) continue;
    const problem = `found the position ${JSON.stringify(position)}; expected one of ${allPositions().join(", ")}.`;
    throw new CodecError(codec, "bad-definition", problem, "use one of those.");
  }
  if (input !== output) return;
  const problem = `found ${input} as both input and output; expected two different positions.`;
  throw new CodecError(codec, "bad-definition", problem, "use a plain function for work within one position.");
}

export function unboundSlot(codec: string, slots: Slots, name: string): CodecError {
  if (!Object.hasOwn(slots, name)) {
    const problem = `found no slot named ${JSON.stringify(name)}; its slots are [${Object.keys(slots).join(", ")}].`;
    return new CodecError(codec, "unbound-slot", problem, "use only the slots that the codec declares.");
  }
  const problem = `found nothing bound to the slot ${name}; expected the role "${slots[name].role}".`;
  return new CodecError(codec, "unbound-slot", problem, `call bind({ ${name}: … }) first.`);
}

export function checkDependencies(codec: string, slots: Slots, dependencies: Readonly<Record<string, unknown>>): void {
  for (const name of new Set([...Object.keys(dependencies), ...Object.keys(slots)])) {
    const dependency = dependencies[name];
    if (dependency === undefined || !Object.hasOwn(slots, name)) throw unboundSlot(codec, slots, name);
    if (slots[name].fits(dependency)) continue;
    const found = `found a value of type ${typeNameOf(dependency)} for the slot ${name}`;
    const problem = `${found}; expected the role "${slots[name].role}".`;
    throw new CodecError(codec, "wrong-role", problem, "bind an object of that role.");
  }
}

export function badState(codec: string, found: string): CodecError {
  const problem = `found ${found}; expected what this codec's save() returns.`;
  return new CodecError(
    codec,
    "bad-state",
    problem,
    "restore into a codec of the same name and options, or train again.",
  );
}

/** The state inside `saved`, if that is this codec's. */
export function savedStateOf(codec: string, saved: SavedState, newest = 1): unknown {
  const isKnown = Number.isInteger(saved?.version) && saved.version >= 1 && saved.version <= newest;
  if (!isKnown) throw badState(codec, `saved state of version ${saved?.version}`);
  if (saved.codec !== codec) throw badState(codec, `the saved state of ${JSON.stringify(saved.codec)}`);
  return saved.state;
}
