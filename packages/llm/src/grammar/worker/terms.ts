/** Part of a grammar over bytes: a text as it stands, one thing after another, a choice, or one byte of a range. */
export type Term = string | readonly Term[] | Choice | ByteRange;

/** Its alternatives can be filled in later, which is how a grammar refers to itself. */
export interface Choice {
  readonly alternatives: Term[];
}

export interface ByteRange {
  readonly min: number;
  readonly max: number;
}

export function choice(...alternatives: Term[]): Choice {
  return { alternatives };
}

/** Matches nothing at all. */
export const NEVER: Term = choice();

export function optional(term: Term): Term {
  return choice("", term);
}

/** One of these ASCII ranges, each written as its first and last character. */
export function ascii(...ranges: string[]): Term {
  return choice(...ranges.map((range) => ({ min: range.charCodeAt(0), max: range.charCodeAt(1) })));
}

/** From `least` to `most` of a term. Counting in pairs keeps the grammar's size to the logarithm of the counts. */
export function repeat(term: Term, least = 0, most = Number.POSITIVE_INFINITY): Term {
  if (most < least) return NEVER;
  if (most === 0) return "";
  const pair = choice([term, term]);
  if (least > 0) {
    const half = Math.floor(least / 2);
    return [least % 2 === 1 ? term : "", repeat(pair, half, half), repeat(term, 0, most - least)];
  }
  if (most > Number.MAX_SAFE_INTEGER) {
    const any = choice("");
    any.alternatives.push([term, any]);
    return any;
  }
  if (most % 2 === 0) return optional([term, repeat(term, 0, most - 1)]);
  return [repeat(pair, 0, (most - 1) / 2), optional(term)];
}

/** From `least` to `most` items, with a separator between each two. */
export function separated(item: Term, separator: Term, least = 0, most = Number.POSITIVE_INFINITY): Term {
  const some = [item, repeat([separator, item], Math.max(0, least - 1), most - 1)];
  return least > 0 ? some : optional(some);
}

/** What may stand between the parts of a value. It is bounded, or a small model could fill its answer with it. */
export const SPACE: Term = choice("", " ", ["\n", repeat(choice(" ", "\t"), 0, 24)]);
