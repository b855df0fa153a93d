import type { Matcher } from "../grammar/matcher.js";
import { isSpace } from "../grammar/syntax/threads.js";
import { type Branch, QUOTE, type Tokens, type TokenTree } from "./token-tree.js";

/** Steps of the matcher that a selection may take after those of the first byte. It is made while the model runs. */
const MOST_STEPS = 96;
/** A number may not start with 0. */
const ANY_DIGIT = 9;
const BYTES = Array.from({ length: 256 }, (_, byte) => Uint8Array.of(byte));

/** Which tokens may come next. */
export interface Rule {
  readonly matcher: Matcher;
  /** How far from a plain spelling a token leads, which the matcher has gone past. */
  detourOf(token: number, next: Matcher): number;
  /** The end and control tokens, which the tree cannot judge, and the detour of each that is allowed. */
  readonly specials: readonly (readonly [token: number, detour: number | undefined])[];
}

/** Branches that all lead to the same place. */
interface Way {
  readonly branches: readonly Branch[];
  readonly place: Matcher;
}

/** Has every token that a rule allows. It is found breadth first, and a branch that is not followed counts whole. */
export class Selection {
  /** Whether it has no others. */
  isExact = true;
  hasDetours: boolean;
  readonly #groups: { readonly tokens: Tokens; readonly detour: number }[] = [];
  #steps = 0;

  constructor(
    private readonly tree: TokenTree,
    private readonly rule: Rule,
  ) {
    this.hasDetours = rule.specials.some(([, detour = 0]) => detour > 0);
    const queue = this.#follow([tree.root], rule.matcher);
    this.#steps = 0;
    for (const { branches, place } of queue) {
      if (this.#steps < MOST_STEPS) queue.push(...this.#follow(branches, place));
      else this.#assumeAll(branches);
    }
  }

  /** Leaves out those that are known to take more than this detour. `bits` is written over. */
  mask(mostDetour: number, bits: Uint32Array = new Uint32Array(this.tree.words)): Uint32Array {
    bits.fill(0);
    for (const { tokens, detour } of this.#groups) {
      if (detour > mostDetour) continue;
      if (tokens instanceof Uint32Array) for (let word = 0; word < bits.length; word++) bits[word] |= tokens[word];
      else for (const token of tokens) bits[token >> 5] |= 1 << token;
    }
    for (const [token, detour] of this.rule.specials) {
      if (detour !== undefined && detour <= mostDetour) bits[token >> 5] |= 1 << token;
      else bits[token >> 5] &= ~(1 << token);
    }
    return bits;
  }

  /** The tokens must be alike in their detour. */
  #reach(tokens: readonly number[], next: Matcher): void {
    if (tokens.length === 0) return;
    const detour = this.rule.detourOf(tokens[0], next);
    this.#groups.push({ tokens, detour });
    this.hasDetours ||= detour > 0;
  }

  #assume(tokens: Tokens): void {
    this.#groups.push({ tokens, detour: 0 });
    this.isExact &&= tokens.length === 0;
  }

  #assumeAll(branches: readonly Branch[]): void {
    for (const branch of branches) this.#assume(this.tree.under(branch));
  }

  /** Takes one step, and gives the ways on from there. */
  #follow(starts: readonly Branch[], place: Matcher): Way[] {
    const { room, run } = place;
    if (room) for (const branch of starts) this.#assume(this.tree.fitting(branch, room));
    const branches = run === undefined ? starts : this.#pastSpace(starts, place, run);
    const ways: Way[] = [];
    for (const byte of room ? [QUOTE] : (place.nextBytes ?? BYTES.keys())) {
      const way = run !== undefined && isSpace(byte) ? undefined : this.#step(branches, place, byte);
      if (way && way.branches.length > 0) ways.push(way);
    }
    // Where any digit will do, a thousand tokens may go on with more, and a model mostly knows which of those will.
    const digits = ways.length < ANY_DIGIT ? [] : ways.filter((way) => way.place.detour === 0);
    if (digits.length < ANY_DIGIT) return ways;
    for (const way of digits) this.#assumeAll(way.branches);
    return ways.filter((way) => !digits.includes(way));
  }

  #pastSpace(starts: readonly Branch[], place: Matcher, run: number): Branch[] {
    const branches: Branch[] = [];
    for (const start of starts) {
      const { ending, exits } = this.tree.pastSpace(start, run);
      this.#reach(ending, place);
      branches.push(...exits);
    }
    return branches;
  }

  #step(starts: readonly Branch[], from: Matcher, byte: number): Way | undefined {
    let place: Matcher | undefined;
    const branches: Branch[] = [];
    for (const start of starts) {
      const child = this.tree.childrenOf(start).get(byte);
      if (!child) continue;
      if (!place) this.#steps++;
      place ??= from.after(BYTES[byte]);
      if (!place) return undefined;
      this.#reach(child.ending, place);
      if (child.longer.length > 0) branches.push(child);
    }
    return place && { branches, place };
  }
}
