import { LlmError } from "../../base/errors.js";
import { parseJson } from "../../base/json.js";
import type { JsonSchema } from "../json-schema.js";
import { canFinish, lengthsOf } from "../values/automaton.js";
import { ifAffordable, metered, Overspent } from "../values/meter.js";
import { countNumbers } from "../values/ranges.js";
import type { ArrayShape, ObjectShape, Shape, Union } from "../values/shapes.js";
import { type Case, Cases, TOO_INTRICATE } from "./cases.js";
import { type ArrayDraft, arrayDraft, objectShapes } from "./containers.js";
import { type Formula, keyOf, ofType, TRUE, type Type } from "./formula.js";
import { numberShapes } from "./scalars.js";
import { translate } from "./translate.js";

const MAX_STEPS = 5_000_000;
const MAX_CONTAINER_STEPS = 500_000;
/** The result is copied to the main thread in one piece, which must not hold that for long. */
const MAX_PARTS = 50_000;
const MAX_TABLE_BYTES = 32 * 2 ** 20;
const BYTES_A_PART = 200;
const MAX_COUNTED = 10_000;

export interface Call {
  /** As JSON text. */
  readonly schema: string;
  readonly strict: boolean;
  readonly object: boolean;
}

/** The unions come empty, the root first, with their shapes beside them: a deep structure cannot be posted. */
export interface Compiled {
  readonly unions: readonly Union[];
  readonly shapes: readonly (readonly Shape[])[];
  /** About how much memory it takes. */
  readonly bytes: number;
}

type Draft = Exclude<Shape, ArrayShape> | ArrayDraft;

function refuse(what: string): never {
  const fix = "leave it out and check it on the result, or set `strict: false` to pass over it.";
  throw new LlmError("bad-schema", `The schema cannot be enforced: it has ${what}.`, fix);
}

/** Every union that the root leads to, with the shapes that it has if their parts can be written. */
function draftsOf(root: readonly Formula[], cannotEnforce: (what: string) => void): Map<Union, Draft[]> {
  const cases = new Cases(cannotEnforce);
  const found = new Map<string, [Union, readonly Formula[]]>();
  const unionOf = (given: readonly Formula[]): Union => {
    const formulas = given.filter((formula) => formula !== TRUE);
    const key = keyOf(formulas);
    const entry = found.get(key) ?? [[], formulas];
    found.set(key, entry);
    return entry[0];
  };
  function containers(formulas: readonly Formula[], type: Type, build: (atoms: Case) => Draft[]): Draft[] {
    const each = cases.of(formulas, type);
    const built = ifAffordable(MAX_CONTAINER_STEPS, () => each.flatMap(build));
    if (!built) cannotEnforce(TOO_INTRICATE);
    return built ?? build([]);
  }
  const constants = [null, true, false].map((value) => ({ type: "constant", value }) as const);
  const drafts = new Map<Union, Draft[]>();
  unionOf(root);
  for (const [union, formulas] of found.values()) {
    if (found.size > MAX_PARTS) throw new Overspent();
    drafts.set(union, [
      ...constants.filter(({ value }) => cases.of(formulas, `${value}`).length > 0),
      ...cases.of(formulas, "number").flatMap(numberShapes),
      ...new Set(cases.stringShapes(formulas)),
      ...containers(formulas, "array", (atoms) => [arrayDraft(atoms, unionOf)]),
      ...containers(formulas, "object", (atoms) => objectShapes(atoms, cases, unionOf)),
    ]);
  }
  return drafts;
}

/** Finds out which shapes have a value, so that a model is never let into one that it could not finish. */
class Pruning {
  readonly #drafts: ReadonlyMap<Union, readonly Draft[]>;
  readonly #writable = new Set<Union>();

  constructor(drafts: ReadonlyMap<Union, readonly Draft[]>) {
    this.#drafts = drafts;
    const innermostFirst = [...drafts].reverse();
    for (let before = -1; before < this.#writable.size; ) {
      before = this.#writable.size;
      for (const [union, shapes] of innermostFirst) {
        if (!this.#writable.has(union) && shapes.some((draft) => this.finish(draft))) this.#writable.add(union);
      }
    }
  }

  finish(draft: Draft): Shape | undefined {
    if (draft.type === "draft") return this.#array(draft);
    return draft.type === "object" ? this.#object(draft) : draft;
  }

  #array({ edges: drafted, final, least, most, unique, except }: ArrayDraft): ArrayShape | undefined {
    const edges = drafted.map((ways) => ways.filter(({ item }) => this.#writable.has(item)));
    const successors = edges.map((ways) => ways.map(({ to }) => to));
    const lengths = lengthsOf(successors, final, least, most);
    if (
      unique &&
      this.#countOf(
        edges.flat().map(({ item }) => item),
        least,
      ) < least
    )
      return undefined;
    return canFinish(lengths, 0, 0) ? { type: "array", edges, lengths, unique, except } : undefined;
  }

  /** At least as many as there are values in these unions, or else `enough`. */
  #countOf(unions: readonly Union[], enough: number): number {
    let count = 0;
    for (const draft of new Set(unions.flatMap((union) => this.#drafts.get(union) ?? []))) {
      if (draft.type === "number") count += enough > MAX_COUNTED ? enough : countNumbers(draft, enough);
      else count += draft.type === "word" || draft.type === "constant" ? 1 : enough;
    }
    return count;
  }

  #object(shape: ObjectShape): ObjectShape | undefined {
    const { least, most } = shape;
    const owed = shape.slots.filter(({ required }) => required);
    if (Math.max(least, owed.length) > most || owed.some(({ value }) => !this.#writable.has(value))) return undefined;
    const slots = shape.slots.filter(({ value }) => this.#writable.has(value));
    return slots.length >= least || slots.some(({ key }) => key.type !== "word") ? { ...shape, slots } : undefined;
  }
}

/** Throws if it is too large. */
function bytesOf(shapes: readonly (readonly Shape[])[]): number {
  const parts = new Set<object>(shapes);
  const tables = new Set<ArrayBufferView>();
  const keys = shapes.flat().flatMap((shape) => (shape.type === "object" ? shape.slots.map(({ key }) => key) : []));
  for (const shape of [...shapes.flat(), ...keys]) {
    parts.add(shape);
    if (shape.type === "object") for (const slot of shape.slots) parts.add(slot);
    if (shape.type === "array") for (const edge of shape.edges.flat()) parts.add(edge);
    if (shape.type === "number") for (const bound of [shape.lower, shape.lower?.value]) parts.add(bound ?? shape);
    if (shape.type === "string") tables.add(shape.automaton.next).add(shape.automaton.starts);
    if ("lengths" in shape) tables.add(shape.lengths.excess);
  }
  const tableBytes = [...tables].reduce((sum, { byteLength }) => sum + byteLength, 0);
  if (parts.size > MAX_PARTS || tableBytes > MAX_TABLE_BYTES) throw new Overspent();
  return tableBytes + parts.size * BYTES_A_PART;
}

function compile({ schema, strict, object }: Call): Compiled {
  const root = [object ? ofType("object") : TRUE, translate(parseJson(schema) as JsonSchema)];
  const drafts = draftsOf(root, strict ? refuse : () => {});
  const pruning = new Pruning(drafts);
  const shapes = [...drafts.values()].map((each) => each.flatMap((draft) => pruning.finish(draft) ?? []));
  if (shapes[0].length === 0) {
    const fix =
      "look for bounds that cross, an empty enum, or a required property that refers to itself or is spelt otherwise in `properties`.";
    throw new LlmError("bad-schema", "No value that can be written is valid under the schema.", fix);
  }
  return { unions: [...drafts.keys()], shapes, bytes: bytesOf(shapes) };
}

/** A schema's shapes. Its cost is the schema's to decide, so it runs on a worker. */
export function compileSchema(call: Call): Compiled {
  try {
    return metered(MAX_STEPS, () => compile(call));
  } catch (error) {
    if (!(error instanceof Overspent)) throw error;
    const problem = `Compiled, the schema passes the limit of ${MAX_PARTS} parts, or of ${MAX_STEPS} steps of work.`;
    throw new LlmError("bad-schema", problem, "use fewer alternatives, shorter lists, or simpler patterns.");
  }
}
