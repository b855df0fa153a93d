import { firstMarker, partialMarker } from "../../text/markers.js";
import type { FreeText, Repeat, Term, Value } from "../terms.js";
import type { Shape } from "../values/shapes.js";
import { ParameterSyntax } from "./parameters.js";
import { literal, type Next, space } from "./threads.js";
import { ValueSyntax } from "./values.js";

/** The compiled schema of each value. */
export type ShapesOf = (value: Value) => readonly Shape[];

function isSequence(term: Term): term is readonly Term[] {
  return Array.isArray(term);
}

export function valuesIn(term: Term, found = new Set<Value>()): Set<Value> {
  if (typeof term === "string") return found;
  if (isSequence(term)) for (const part of term) valuesIn(part, found);
  else if (term.kind === "choice") valuesIn(term.alternatives, found);
  else if (term.kind === "repeat") valuesIn(term.term, found);
  else if (term.kind === "value") found.add(term);
  return found;
}

/** The readings of a term that `rest` follows. Those that meet again are the same object, so they never multiply. */
export function begin(term: Term, rest: Next, shapesOf: ShapesOf): Next {
  if (rest === undefined) return undefined;
  if (typeof term === "string") return literal(term, () => rest);
  if (isSequence(term)) return term.reduceRight((after: Next, part) => begin(part, after, shapesOf), rest);
  switch (term.kind) {
    case "choice": {
      const alternatives = term.alternatives.map((each) => begin(each, rest, shapesOf));
      return alternatives.some((each) => each !== undefined) ? alternatives : undefined;
    }
    case "repeat":
      return repeated(term, rest, shapesOf);
    case "characters": {
      const has = (range: string, code: number): boolean =>
        range.charCodeAt(0) <= code && code <= range.charCodeAt(range.length - 1);
      return { step: (code) => (term.ranges.some((range) => has(range, code)) ? rest : undefined) };
    }
    case "space":
      return space(rest);
    case "text":
      return freeText(term, rest);
    case "value": {
      const { notation = {} } = term;
      const values = new ValueSyntax(notation);
      const shapes = shapesOf(term);
      if (!notation.parameters) return values.value(shapes, () => rest);
      return new ParameterSyntax(values, notation.parameters).object(shapes, () => rest);
    }
  }
}

function repeated({ term, least, most }: Repeat, rest: Next, shapesOf: ShapesOf): Next {
  if (most < least) return undefined;
  const loop = [rest];
  let next: Next = loop;
  if (most === Infinity) loop.push(begin(term, loop, shapesOf));
  else for (let count = least; count < most; count++) next = [rest, begin(term, next, shapesOf)];
  for (let count = 0; count < least; count++) next = begin(term, next, shapesOf);
  return next;
}

function freeText({ avoid, avoidAtStart }: FreeText, rest: Next): Next {
  const places = new Map<string, Next>();

  /** `held` may grow into a marker. `start` is all the text after any white space, while it may grow into one too. */
  function at(held: string, start: string | undefined): Next {
    const key = start === undefined ? `-${held}` : `${start.length}-${start}${held}`;
    const step = (code: number): Next => {
      const character = String.fromCodePoint(code);
      const tail = held + character;
      const opening = start === undefined ? undefined : (start + character).trimStart();
      if (firstMarker(tail, avoid) !== undefined || avoidAtStart.includes(opening as string)) return undefined;
      const isOpen = opening !== undefined && avoidAtStart.some((marker) => marker.startsWith(opening));
      return at(tail.slice(partialMarker(tail, avoid)), isOpen ? opening : undefined);
    };
    if (!places.has(key)) places.set(key, [rest, { step, admits: () => true }]);
    return places.get(key);
  }
  return at("", "");
}
