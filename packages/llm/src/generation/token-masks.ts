import type { Matcher } from "../grammar/matcher.js";
import type { Branch, TokenTree } from "./token-tree.js";

/** Steps of the matcher that a mask may take after those of the first byte. It is made while a step of the model runs. */
const MOST_STEPS = 96;
const MOST_KEPT = 128;
const BYTES = Array.from({ length: 256 }, (_, byte) => Uint8Array.of(byte));

/** Has every token that is allowed, in the form of `Span.allowed`. */
export interface TokenMask {
  readonly bits: Uint32Array;
  /** Whether it has no others. */
  readonly isExact: boolean;
}

/** Which tokens may come next. */
export interface Rule {
  readonly matcher: Matcher;
  /** Whether it takes a token that the matcher has gone past. */
  accepts(token: number, next: Matcher): boolean;
  /** End and control tokens, which the tree cannot judge, and whether each is allowed. */
  readonly specials: readonly (readonly [token: number, isAllowed: boolean])[];
}

/** A mask's tokens, under a name that is much shorter. */
interface Selection {
  readonly key: string;
  readonly isExact: boolean;
  tokens(): (readonly number[])[];
}

/** Breadth first, until the steps run out. A branch that is left then counts whole. */
function walk(tree: TokenTree, { matcher, accepts }: Rule): Selection {
  const reached: Branch[] = [];
  const open: Branch[] = [];
  const queue: [Branch, Matcher][] = [[tree.root, matcher]];
  let steps = 0;
  for (const [branch, place] of queue) {
    if (steps >= MOST_STEPS) {
      open.push(branch);
      continue;
    }
    const children = tree.childrenOf(branch);
    for (const byte of place.nextBytes ?? children.keys()) {
      const child = children.get(byte);
      if (!child) continue;
      if (branch !== tree.root) steps++;
      const next = place.after(BYTES[byte]);
      if (next && child.ending.length > 0 && accepts(child.ending[0], next)) reached.push(child);
      if (next && child.longer.length > 0) queue.push([child, next]);
    }
  }
  return {
    key: `${reached.map(({ id }) => id)}+${open.map(({ id }) => id)}`,
    isExact: open.length === 0,
    tokens: () => [...reached.map(({ ending }) => ending), ...open.map(({ longer }) => longer)],
  };
}

const kept = new WeakMap<TokenTree, Map<string, Uint32Array>>();

/** A place in a grammar has no identity, so masks are kept by what they select. */
export function maskOf(tree: TokenTree, rule: Rule): TokenMask {
  const { room } = rule.matcher;
  const selection: Selection = room
    ? { key: String(Math.min(room, tree.longest)), isExact: false, tokens: () => [tree.fitting(room)] }
    : walk(tree, rule);
  const masks = kept.get(tree) ?? new Map<string, Uint32Array>();
  const key = `${selection.key} ${rule.specials}`;
  let bits = masks.get(key);
  if (!bits) {
    bits = new Uint32Array(Math.ceil(tree.size / 32));
    for (const tokens of selection.tokens()) for (const token of tokens) bits[token >> 5] |= 1 << token;
    for (const [token, isAllowed] of rule.specials)
      bits[token >> 5] = (bits[token >> 5] & ~(1 << token)) | (Number(isAllowed) << token);
  }
  // The least recently used goes.
  masks.delete(key);
  kept.set(tree, masks.set(key, bits));
  if (masks.size > MOST_KEPT) masks.delete(masks.keys().next().value as string);
  return { bits, isExact: selection.isExact };
}
