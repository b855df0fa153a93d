import { canFinish, isFinished } from "./automaton.js";
import { spend } from "./meter.js";
import { hasNumber } from "./ranges.js";
import {
  type ArrayShape,
  canonical,
  type Json,
  type Members,
  type ObjectShape,
  type Outcome,
  outcomeOf,
  type Shape,
  type Slot,
} from "./shapes.js";
import { allowsString, hasString } from "./strings.js";

/** The place for a value: the shapes that it may have, and what follows once it is written. */
export interface Opening<After> {
  readonly shapes: readonly Shape[];
  fill(outcome: Outcome): After;
}

/** One way on: the shapes that the next value may have, and the track that it leads to. */
interface Move<Track> {
  readonly shapes: readonly Shape[];
  track(value: Json): Track;
}

function openingOf<Track, After>(
  moves: readonly Move<Track>[],
  after: (tracks: Track[], value: Json) => After,
): Opening<After> {
  const shapes = moves.length === 1 ? moves[0].shapes : [...new Set(moves.flatMap((move) => move.shapes))];
  spend(moves.length + shapes.length / 8);
  return {
    shapes,
    fill({ value, met }) {
      spend(moves.length);
      const taken = moves.filter((move) => move.shapes.some((shape) => met.has(shape)));
      return after(
        taken.map((move) => move.track(value)),
        value,
      );
    },
  };
}

/** The shapes with these values taken out, less any that have no others. This is how `uniqueItems` looks ahead. */
function without(shapes: readonly Shape[], values: readonly Json[]): readonly Shape[] {
  if (values.length === 0) return shapes;
  spend(values.length / 4);
  const listed = new Set(values);
  return shapes.flatMap((shape): Shape | [] => {
    if (shape.type === "constant" || shape.type === "word") return listed.has(shape.value) ? [] : shape;
    spend(values.length / 8);
    if (shape.type === "string") {
      const rest = { ...shape, except: [...shape.except, ...values.filter((value) => typeof value === "string")] };
      return hasString(rest) ? rest : [];
    }
    if (shape.type === "number") {
      const rest = { ...shape, except: new Set([...shape.except, ...values.map(canonical)]) };
      return hasNumber(rest) ? rest : [];
    }
    if (shape.type === "array") {
      const rest = { ...shape, except: [...shape.except, ...values.filter((value) => Array.isArray(value))] };
      return isOpenArray(firstItem(rest), []) ? rest : [];
    }
    const rest = { ...shape, except: [...shape.except, ...values.filter((value) => value instanceof Map)] };
    return isOpenObject(firstMember(rest), new Set()) ? rest : [];
  });
}

/**
 * A container must differ from its `except`. Those that agree with it so far are its rivals: this sorts them by the
 * value that they have at the next place.
 */
function rivalsBy<Rival>(
  rivals: readonly Rival[],
  pick: (rival: Rival) => Json | undefined,
): Map<string, Group<Rival>> {
  const groups = new Map<string, Group<Rival>>();
  spend(rivals.length / 2);
  for (const rival of rivals) {
    const value = pick(rival);
    if (value === undefined) continue;
    const group = groups.get(canonical(value)) ?? { value, rivals: [] };
    groups.set(canonical(value), group);
    group.rivals.push(rival);
  }
  return groups;
}

interface Group<Rival> {
  readonly value: Json;
  readonly rivals: Rival[];
}

/** A move that leaves out each value after which the container could only end as one of its rivals. */
function moveAmong<Rival, Track>(
  shapes: readonly Shape[],
  groups: ReadonlyMap<string, Group<Rival>>,
  trackWith: (rivals: readonly Rival[]) => Track,
  isOpen: (track: Track, value: Json) => boolean,
): Move<Track> {
  const closed = [...groups.values()].filter(({ value, rivals }) => !isOpen(trackWith(rivals), value));
  return {
    shapes: without(shapes, valuesOf(closed)),
    track: (value) => trackWith((groups.size > 0 && groups.get(canonical(value))?.rivals) || []),
  };
}

function valuesOf(groups: Iterable<Group<unknown>>): Json[] {
  return Array.from(groups, ({ value }) => value);
}

interface ArrayTrack {
  readonly shape: ArrayShape;
  readonly state: number;
  readonly rivals: readonly (readonly Json[])[];
}

function firstItem(shape: ArrayShape): ArrayTrack {
  return { shape, state: 0, rivals: shape.except };
}

function canEndArray({ shape, state, rivals }: ArrayTrack, count: number): boolean {
  return isFinished(shape.lengths, state, count) && rivals.every((rival) => rival.length !== count);
}

function itemMoves({ shape, state, rivals }: ArrayTrack, items: readonly Json[]): Move<ArrayTrack>[] {
  const groups = rivalsBy(rivals, (rival) => rival[items.length]);
  const edges = shape.edges[state].filter(({ to }) => canFinish(shape.lengths, to, items.length + 1));
  const moves = edges.map(({ item, to }) =>
    moveAmong(
      shape.unique ? without(item, items) : item,
      groups,
      (left): ArrayTrack => ({ shape, state: to, rivals: left }),
      (track, value) => isOpenArray(track, [...items, value]),
    ),
  );
  return moves.filter(({ shapes }) => shapes.length > 0);
}

/** Whether it can end as none of its rivals. */
function isOpenArray(track: ArrayTrack, items: readonly Json[]): boolean {
  const { shape, state, rivals } = track;
  if (rivals.length === 0 || canEndArray(track, items.length)) return true;
  const known = [
    ...valuesOf(rivalsBy(rivals, (rival) => rival[items.length]).values()),
    ...(shape.unique ? items : []),
  ];
  const canDifferNow = shape.edges[state].some(
    ({ item, to }) => canFinish(shape.lengths, to, items.length + 1) && without(item, known).length > 0,
  );
  return canDifferNow || itemMoves(track, items).length > 0;
}

/** The start of an array, with the shapes that it can still come to have. */
export class ArrayCursor {
  private constructor(
    private readonly items: readonly Json[],
    private readonly tracks: readonly ArrayTrack[],
  ) {}

  static open(shapes: readonly Shape[]): ArrayCursor | undefined {
    const tracks = shapes.filter((shape) => shape.type === "array").map(firstItem);
    return tracks.length > 0 ? new ArrayCursor([], tracks) : undefined;
  }

  nextItem(): Opening<ArrayCursor> {
    const moves = this.tracks.flatMap((track) => itemMoves(track, this.items));
    return openingOf(moves, (tracks, value) => {
      const kept = distinct(tracks, ({ state }) => state);
      return new ArrayCursor([...this.items, value], kept);
    });
  }

  end(): Outcome | undefined {
    const met = this.tracks.filter((track) => canEndArray(track, this.items.length)).map(({ shape }) => shape);
    return outcomeOf(this.items, met);
  }
}

/** One track for each shape and place. */
function distinct<Track extends { shape: Shape }>(tracks: Track[], placeOf: (track: Track) => unknown): Track[] {
  if (tracks.length === 1) return tracks;
  const seen = new Map<Shape, Set<unknown>>();
  return tracks.filter((track) => {
    const places = seen.get(track.shape) ?? new Set();
    seen.set(track.shape, places);
    return places.size < places.add(placeOf(track)).size;
  });
}

interface ObjectTrack {
  readonly shape: ObjectShape;
  readonly count: number;
  /** The required slots that are still empty. */
  readonly owed: readonly Slot[];
  readonly rivals: readonly Members[];
}

type Keys = Pick<ReadonlySet<string>, "has" | "keys">;

function firstMember(shape: ObjectShape): ObjectTrack {
  spend(shape.slots.length / 16);
  return { shape, count: 0, owed: shape.slots.filter(({ required }) => required), rivals: shape.except };
}

function canEndObject({ shape, count, owed, rivals }: ObjectTrack): boolean {
  return owed.length === 0 && count >= shape.least && rivals.every((rival) => rival.size !== count);
}

/** The slots that the next property may fill, and still leave room for those that are owed. */
function freeSlots({ shape, count, owed }: ObjectTrack, used: Keys): readonly Slot[] {
  spend(shape.slots.length / 8);
  if (count + owed.length >= shape.most) return owed;
  const isFree = ({ key, required }: Slot): boolean => (key.type === "word" ? !used.has(key.value) : !required);
  return [...shape.slots.filter(isFree), ...owed.filter(({ key }) => key.type !== "word")];
}

function keyShapes({ key }: Slot, used: Keys): readonly Shape[] {
  return key.type === "word" ? [key] : without([key], [...used.keys()]);
}

function memberMove(track: ObjectTrack, slot: Slot, key: string, used: Keys): Move<ObjectTrack> {
  const { shape, count, rivals } = track;
  spend(track.owed.length / 16);
  const owed = slot.required ? track.owed.filter((each) => each !== slot) : track.owed;
  return moveAmong(
    slot.value,
    rivalsBy(rivals, (rival) => rival.get(key)),
    (left): ObjectTrack => ({ shape, count: count + 1, owed, rivals: left }),
    (next) => isOpenObject(next, new Set([...used.keys(), key])),
  );
}

/** Whether a property with this key can come next, and the object then end as none of its rivals. */
function canFill(track: ObjectTrack, slot: Slot, key: string, used: Keys): boolean {
  if (track.rivals.length === 0) return true;
  const known = valuesOf(rivalsBy(track.rivals, (rival) => rival.get(key)).values());
  return without(slot.value, known).length > 0 || memberMove(track, slot, key, used).shapes.length > 0;
}

/** Whether it can end as none of its rivals. One key is decided at a time, since their order makes no difference. */
function isOpenObject(track: ObjectTrack, used: Keys): boolean {
  const { owed, rivals } = track;
  if (rivals.length === 0 || canEndObject(track)) return true;
  const slots = freeSlots(track, used);
  const key = rivals.map((rival) => [...rival.keys()].find((each) => !used.has(each))).find((it) => it !== undefined);
  if (key === undefined) return slots.some((slot) => keyShapes(slot, used).length > 0);
  if (slots.some((slot) => allowsString(slot.key, key) && canFill(track, slot, key, used))) return true;
  if (owed.some((slot) => slot.key.type === "word" && slot.key.value === key)) return false;
  return isOpenObject({ ...track, rivals: rivals.filter((rival) => !rival.has(key)) }, new Set([...used.keys(), key]));
}

/** The start of an object, with the shapes that it can still come to have. */
export class ObjectCursor {
  private constructor(
    private readonly members: Members,
    private readonly tracks: readonly ObjectTrack[],
  ) {}

  static open(shapes: readonly Shape[]): ObjectCursor | undefined {
    const tracks = shapes.filter((shape) => shape.type === "object").map(firstMember);
    return tracks.length > 0 ? new ObjectCursor(new Map(), tracks) : undefined;
  }

  nextKey(): Opening<Opening<ObjectCursor>> {
    const { members } = this;
    const moves = this.tracks.flatMap((track) =>
      freeSlots(track, members).map((slot) => ({
        shapes: this.#keysOf(track, slot),
        track: (key: Json) => memberMove(track, slot, key as string, members),
      })),
    );
    return openingOf(moves, (valueMoves, key) =>
      openingOf(
        valueMoves,
        (tracks, value) => new ObjectCursor(new Map(members).set(key as string, value), merged(tracks)),
      ),
    );
  }

  end(): Outcome | undefined {
    const met = this.tracks.filter(canEndObject).map(({ shape }) => shape);
    return outcomeOf(this.members, met);
  }

  #keysOf(track: ObjectTrack, slot: Slot): readonly Shape[] {
    const { members } = this;
    const { key } = slot;
    if (key.type === "word") return canFill(track, slot, key.value, members) ? [key] : [];
    const contested = new Set(track.rivals.flatMap((rival) => [...rival.keys()]));
    const spent = [...contested].filter((each) => !members.has(each) && !canFill(track, slot, each, members));
    return without([key], [...members.keys(), ...spent]);
  }
}

/** One track for each shape: a property fills all the owed slots that it fits. */
function merged(tracks: readonly ObjectTrack[]): ObjectTrack[] {
  const byShape = new Map<Shape, ObjectTrack>();
  for (const track of tracks) {
    const other = byShape.get(track.shape);
    byShape.set(
      track.shape,
      other ? { ...track, owed: track.owed.filter((slot) => other.owed.includes(slot)) } : track,
    );
  }
  return [...byShape.values()];
}
